"""Fly with a learned load model.

It is a load plug-in like any other, but runs inside the engine's script, on each wing's motion in
that wing's own axes: a detour through Python would cost more than the network.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.edition import edition
from flapenv.arrays import Indices, Mask
from flapenv.control.flying import STRAYED
from flapenv.engine import network as native
from flapenv.engine.batch import Engine
from flapenv.engine.coupling import Correcting
from flapenv.engine.fields import Field, Role
from flapenv.engine.layout import Block
from flapenv.engine.programs import equations
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.engine.stepper import FINISH, MOVE, Stepper
from flapenv.learned.origins import require_same_shape
from surrogates.stepwise.loads import FADED, LoadNetwork

_CONSULT = ("gather_inputs", "run_network")
_SAMPLE = (*MOVE, "rates", *_CONSULT, "hold_outputs", "measure", "rates", *FINISH, "REPEAT")


class LearnedLoads(Correcting):
    def __init__(
        self, engine: Engine, network: LoadNetwork, source: str, body: Stepper | None = None
    ) -> None:
        super().__init__(body)
        form, description = engine.layout.form, network.description
        require_same_shape(description, engine, source)
        if (description.wings, description.joints) != (wing_kinds(form), len(other_joints(form))):
            raise ValueError(f"{source} is damaged: its wings and joints are not its vehicle's")
        if description.residual and description.blade_elements != edition(engine.designs[0]):
            raise ValueError(
                f"{source} corrects the blade elements of another release, which gave "
                f"{engine.designs[0].name!r} other loads: train it again"
            )
        self._engine, self._steady, self._alone = engine, network.steady().numpy(), body is None
        inputs, state = self._steady.shape
        fields = [
            Field("load_inputs", Role.SCRATCH, 2 * inputs),
            Field("load_memory", Role.HIDDEN, 2 * state),
            Field("load_outputs", Role.SCRATCH, 6 * (len(form.wings) + 1)),
            Field("load_score", Role.SCRATCH),
            Field("worst_score", Role.SCRATCH),
            Field("faded_score", Role.PARAMETER),
        ]
        engine.attach(equations("load_model"), fields)
        engine.set("faded_score", FADED)
        self._table = _table(network, engine)

    def forget(self, engine: Engine, mask: Mask) -> None:
        engine.run(("IF_RUNNING", "gather_inputs"))
        envs = np.flatnonzero(mask)
        inputs = engine.get("load_inputs", envs).reshape(len(envs), 2, len(self._steady))
        # Not a matrix product, whose rounding would depend on how many envs start together.
        state = np.einsum("nsi,ij->nsj", inputs, self._steady)
        engine.set("load_memory", state.reshape(len(envs), 2 * state.shape[2]), envs)

    def info(self) -> dict[str, NDArray[np.floating]]:
        """The highest score among the step's samples."""
        return {STRAYED: self._engine.get("worst_score")}

    def advance(self, engine: Engine, samples: int) -> None:
        if self._alone:
            engine.set("network_address", native.address(self._table))
            engine.run(_SAMPLE, samples)
        else:
            super().advance(engine, samples)

    def consult(self, engine: Engine) -> str | None:
        engine.set("network_address", native.address(self._table))
        engine.run(("IF_RUNNING", *_CONSULT))
        return "hold_outputs"

    def save(self) -> Any:
        return self._body.save()

    def restore(self, saved: Any, sources: Indices) -> None:
        self._body.restore(saved, sources)


def _table(network: LoadNetwork, engine: Engine) -> Block:
    """`LoadNetwork.forward`, but for the fading."""
    w = {name: value.double().numpy() for name, value in network.state_dict().items()}
    steps, size = native.Steps(), len(w["transition"])
    inputs, memory = (
        (rows[: len(rows) // 2], rows[len(rows) // 2 :])
        for rows in map(engine.rows_of, ("load_inputs", "load_memory"))
    )
    features = [steps.read(*rows) for rows in zip(inputs, memory, strict=True)]
    places = steps.twin(features, w["axes"][:, :size], w["offset"][:size])
    raw = [steps.sparse(side, w["axes"][:, size:], w["offset"][size:]) for side in features]
    steps.write(steps.peak(*places, *raw), engine.rows_of("load_score"))

    # On the sides' sum and difference, the first layer needs two products and not three.
    first = int(np.argmax(w["shown"][:size] != 0))  # the axes along which nothing varied come first
    own, both = ((w[f"{name}.weight"] * w["shown"]).T[first:size] / 2 for name in ("own", "both"))
    shown = [side[first:] for side in places]
    steps.sum_and_difference(*shown)
    hidden = [
        steps.dense(shown[0], own + network.description.coupled * both, w["own.bias"]),
        steps.dense(shown[1], own),
    ]
    steps.sum_and_difference(*hidden)
    scale = w["scale"][0]
    hidden = steps.twin([*map(steps.silu, hidden)], w["hidden.weight"].T, w["hidden.bias"])
    last = w["last.weight"].T * scale, w["last.bias"] * scale
    outputs = [row for side in steps.twin([*map(steps.silu, hidden)], *last) for row in side]
    gather = np.sign(w["scale"] * scale).reshape(-1, 1) * network.gather.numpy()
    elements = network.elements.numpy() * (not network.description.residual)
    loads = steps.sparse([*outputs, *features[0], *features[1]], np.vstack([gather, -elements]))
    steps.write(loads, engine.rows_of("load_outputs"))
    for side, rows in zip(features, memory, strict=True):
        steps.write(steps.sparse(side, w["transition"]), rows)
    return steps.table()

"""Fly with a learned load model.

It corrects the blade elements as a load plug-in does, but runs inside the engine's schedule, on
each wing's motion in its own axes: a detour through Python would cost more than the network.
"""

import hashlib
from typing import Any, ClassVar

import numpy as np

from flapenv.aero.edition import EDITION
from flapenv.arrays import Floats, Indices, Mask, Reals
from flapenv.engine import network as native
from flapenv.engine.backend import BladeElements
from flapenv.engine.batch import Engine
from flapenv.engine.coupling import ResidualLoads
from flapenv.engine.fields import Field, Role
from flapenv.engine.kernels import equations
from flapenv.engine.schedule import FINISH, MOVE, IfRunning, Repeat, Schedule
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.learned.kinds import Model
from flapenv.learned.novelty import NOVELTY
from flapenv.learned.origins import require_same_shape
from flapenv.learned.surrogate import EnvRequest, Use
from flapenv.vehicles.topology import Topology
from surrogates.stepwise.loads import FADED, LoadNetwork

_CONSULT = Schedule("gather_inputs", "run_network")
# Measured before the accelerations change, so that a recording holds the model's answer itself.
_SAMPLES = Repeat(MOVE, "rates", _CONSULT, "hold_outputs", "measure", "rates", FINISH)
_CONSULT_RUNNING = IfRunning(_CONSULT)
_GATHER_RUNNING = IfRunning("gather_inputs")
_COST = 3 * BladeElements.cost  # from docs/performance.md


def settings(model: Model, request: EnvRequest) -> dict[str, Any]:
    """Refuse an env that the model cannot follow. None of its keywords follow from the model."""
    if request.randomize.wing_damage and not model.network.description.residual:
        raise ValueError("only a residual load model sees wing_damage: leave it out")
    return {}


def load_fields(topology: Topology, inputs: int, memory: int) -> list[Field]:
    """What `equations/load_model.py` works on, for so many inputs and so much memory a side."""
    return [
        Field("load_inputs", Role.SCRATCH, 2 * inputs),
        Field("load_memory", Role.HIDDEN, 2 * memory),
        Field("load_outputs", Role.SCRATCH, 6 * (len(topology.wings) + 1)),
        Field("load_score", Role.SCRATCH),
        NOVELTY,
        Field("faded_score", Role.PARAMETER),
    ]


class LearnedLoads(ResidualLoads):
    """The backend that adds a load model's residuals to the blade elements."""

    refuses: ClassVar = {"aero": "aero= and a load surrogate both supply the loads"}

    def __init__(self, engine: Engine, model: Model, use: Use) -> None:
        super().__init__(use.body)
        _check(model, engine)
        self._engine = engine
        self._alone = use.body is None
        self.differentiable = self._alone
        self.cost = _COST + (use.body.cost if use.body else 0)
        self.load_surrogate = TrainedLoads(model)
        self._starting = model.network.starting().numpy()
        fields = load_fields(engine.layout.topology, *self._starting.shape)
        engine.attach(equations("load_model"), fields)
        engine.set("faded_score", FADED)
        steps = native.Steps()
        self.load_surrogate.lay_out(steps, engine)
        steps.bind(engine, "run_network")

    def forget(self, engine: Engine, mask: Mask) -> None:
        """Give these vehicles the memory with which a flight starts, in air at rest."""
        engine.run(_GATHER_RUNNING)
        envs = np.flatnonzero(mask)
        inputs = engine.get("load_inputs", envs).reshape(len(envs), 2, len(self._starting))
        # Not a matrix product, whose rounding would depend on how many envs start together.
        state = np.einsum("nsi,ij->nsj", inputs, self._starting)
        engine.set("load_memory", state.reshape(len(envs), 2 * state.shape[2]), envs)

    def out_of_range_score(self) -> Reals:
        """The highest among the step's samples."""
        return self._engine.get(NOVELTY.name)

    def schedule(self, engine: Engine, samples: int) -> Schedule | None:
        return _SAMPLES if self._alone else None

    def consult(self, engine: Engine) -> str | None:
        engine.run(_CONSULT_RUNNING)
        return "hold_outputs"

    def save(self) -> Any:
        return self._body.save()

    def restore(self, saved: Any, sources: Indices) -> None:
        self._body.restore(saved, sources)


def _check(model: Model, engine: Engine) -> None:
    """Refuse a model that would give this engine's vehicles wrong loads."""
    topology, description = engine.layout.topology, model.network.description
    require_same_shape(description, engine, model.name)
    if (description.wings, description.joints) != (
        wing_kinds(topology),
        len(other_joints(topology)),
    ):
        raise ValueError(f"{model.name} is damaged: its wings and joints are not its vehicle's")
    if description.residual and description.blade_elements != EDITION:
        raise ValueError(
            f"{model.name} corrects the blade elements of another release, which gave "
            f"{engine.designs[0].name!r} other loads: train it again, on the same recordings"
        )


class TrainedLoads:
    """A load model as trim and the gradients see it. Two are equal if their weights are."""

    def __init__(self, model: Model) -> None:
        self._model = model
        network: LoadNetwork = model.network
        self.network = network
        self.name = model.name
        self.sample_period = network.description.sample_period
        self.starting: Floats = network.starting().double().numpy()
        self._weights = {key: each.double().numpy() for key, each in network.state_dict().items()}
        digest = hashlib.sha256(network.description.model_dump_json().encode())
        for values in self._weights.values():
            digest.update(values.tobytes())
        self._digest = digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainedLoads) and other._digest == self._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def attach(self, engine: Engine) -> LearnedLoads:
        """Give the engine the model's fields, and return what would fly it."""
        return LearnedLoads(engine, self._model, Use())

    def lay_out(self, steps: native.Steps, engine: Engine) -> None:
        """Write `LoadNetwork.forward` as these steps, but for the fading."""
        inputs = _by_side(engine.rows_of("load_inputs"))
        memory = _by_side(engine.rows_of("load_memory"))
        features = [steps.read(*rows) for rows in zip(inputs, memory, strict=True)]
        places = self._place(steps, features, engine.rows_of("load_score"))
        outputs = self._layers(steps, places)
        steps.write(self._loads(steps, outputs, features), engine.rows_of("load_outputs"))
        for side, rows in zip(features, memory, strict=True):
            steps.write(steps.sparse(side, self._weights["transition"]), rows)

    def _place(self, steps: native.Steps, features: list[range], score: range) -> list[range]:
        """Each side's place along the model's axes. The farthest, or an input's, is the score."""
        axes, offset = self._weights["axes"], self._weights["offset"]
        count = self.network.rank
        places = steps.twin(features, axes[:, :count], offset[:count])
        inputs = [steps.sparse(side, axes[:, count:], offset[count:]) for side in features]
        steps.write(steps.peak(*places, *inputs), score)
        return places

    def _layers(self, steps: native.Steps, places: list[range]) -> list[range]:
        """Each side's outputs, at the size of the left side's loads."""
        weights = self._weights
        shown = weights["shown"][: len(places[0])]
        first = int(np.argmax(shown != 0))  # the axes along which nothing varied come first
        own, both = (
            (weights[f"{name}.weight"][:, : len(shown)] * shown).T[first:] / 2
            for name in ("own", "both")
        )
        # On the sides' sum and difference, the first layer needs two products and not three.
        total, difference = (side[first:] for side in places)
        steps.sum_and_difference(total, difference)
        hidden = [
            steps.dense(total, own + self.network.description.coupled * both, weights["own.bias"]),
            steps.dense(difference, own),
        ]
        steps.sum_and_difference(*hidden)
        hidden = [steps.silu(side) for side in hidden]
        hidden = steps.twin(hidden, weights["hidden.weight"].T, weights["hidden.bias"])
        hidden = [steps.silu(side) for side in hidden]
        scale = weights["scale"][0]
        return steps.twin(hidden, weights["last.weight"].T * scale, weights["last.bias"] * scale)

    def _loads(self, steps: native.Steps, outputs: list[range], features: list[range]) -> range:
        """What each part gains over the blade elements."""
        network, scale = self.network, self._weights["scale"]
        gather = np.sign(scale * scale[0]).reshape(-1, 1) * network.gather.numpy()
        elements = network.elements.numpy() * (not network.description.residual)
        rows = [row for part in (*outputs, *features) for row in part]
        return steps.sparse(rows, np.vstack([gather, -elements]))


def _by_side(rows: range) -> tuple[range, range]:
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]

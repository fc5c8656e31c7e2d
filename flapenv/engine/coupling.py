"""Fly with a load plug-in.

Through each sample the engine keeps computing blade elements, added mass included, and holds only
the plug-in's difference from them. Holding the whole load would make light wings unstable.
"""

import copy
import numbers
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.protocol import LoadModel, Loads, Motion, query
from flapenv.aero.rig import root_gaps
from flapenv.arrays import Floats, Indices, Mask
from flapenv.engine.batch import Engine
from flapenv.engine.fields import Field, Role
from flapenv.engine.programs import equations
from flapenv.engine.stepper import Stepper
from flapenv.vehicles.vehicle import Vehicle

_LOADS = [field.name for field in fields(Loads)]


class Correcting(Stepper):
    """Consults something for its loads after each sample. `body` is another engine's step."""

    corrects_loads = True

    def __init__(self, body: Stepper | None) -> None:
        self._body = body or Stepper()

    def start(self, engine: Engine, mask: Mask) -> None:
        self._body.start(engine, mask)
        self.forget(engine, mask)
        self._correct(engine)

    def sample(self, engine: Engine) -> None:
        self._body.sample(engine)
        self._correct(engine)

    def _correct(self, engine: Engine) -> None:
        if held := self.consult(engine):
            # Measured before the accelerations change, so that the log holds the answer itself.
            engine.run(("IF_RUNNING", held, "measure"))
            self._body.accelerate(engine)

    def forget(self, engine: Engine, mask: Mask) -> None:
        raise NotImplementedError

    def consult(self, engine: Engine) -> str | None:
        """The program that sets the residual loads, or None if nobody is running."""
        raise NotImplementedError

    def scene_positions(self, vehicle: int) -> Floats:
        return self._body.scene_positions(vehicle)


def _shape(vehicle: Vehicle) -> dict[str, Any]:
    tree = vehicle.tree
    return {
        "wings": tuple(blade.outline for blade in tree.wings),
        "root_gaps": root_gaps(tree),
        "surfaces": tuple(plate.surface for plate in tree.plates),
    }


class Coupling(Correcting):
    def __init__(self, engine: Engine, model: LoadModel, body: Stepper | None = None) -> None:
        super().__init__(body)
        self.model = model
        self._shape = engine.common(_shape, "wings and surfaces, since a plug-in sees one shape")
        self._wings = wings = len(self._shape["wings"])
        self._frames = wings + len(self._shape["surfaces"]) + 1
        sizes = {"motion": 18 * self._frames + 6 * (wings + 1) + 12, "difference": 6 * (wings + 1)}
        engine.attach(equations("coupling"), [Field(n, Role.SCRATCH, k) for n, k in sizes.items()])

    def forget(self, engine: Engine, mask: Mask) -> None:
        self.model.reset(mask.copy())

    def info(self) -> dict[str, NDArray[np.floating]]:
        return dict(self.model.info()) if hasattr(self.model, "info") else {}

    def consult(self, engine: Engine) -> str | None:
        engine.run(("describe",))
        table, wings = engine.get("motion").astype(float).reshape(engine.size, -1, 3), self._wings
        if not (active := table[:, -1, 1] > 0).any():
            return None
        frames = table[:, : 6 * self._frames].reshape(engine.size, -1, 6, 3)
        frames[:, :, 3] += (table[:, -4] - table[:, -3])[:, None]
        own = table[:, 6 * self._frames : -4].reshape(engine.size, -1, 2, 3)
        wing, plate, body = frames[:, :wings], frames[:, wings:-1], frames[:, -1]
        motion = Motion(
            active=active,
            dt=engine.sample_period,
            density=table[:, -1, 0],
            wind=table[:, -2],
            wing_axes=wing[:, :, :3],
            hinge_position=wing[:, :, 3],
            hinge_velocity=wing[:, :, 4],
            wing_angular_velocity=wing[:, :, 5],
            surface_axes=plate[:, :, :3],
            surface_position=plate[:, :, 3],
            surface_velocity=plate[:, :, 4],
            surface_angular_velocity=plate[:, :, 5],
            body_axes=body[:, :3],
            body_position=body[:, 3],
            body_velocity=body[:, 4],
            body_angular_velocity=body[:, 5],
            blade_element=Loads(*_parts(own.copy())),  # the plug-in may write into what it is given
            **self._shape,
        )
        loads, answer = query(self.model, motion), np.empty_like(own)
        for name, part in zip(_LOADS, _parts(answer), strict=True):
            part[...] = getattr(loads, name)
        engine.set("difference", (answer - own).reshape(engine.size, -1))
        return "hold_difference"

    def save(self) -> Any:
        return copy.deepcopy(self.model), self._body.save()

    def restore(self, saved: Any, sources: Indices) -> None:
        model = copy.deepcopy(saved[0])
        if sources[-1] != len(sources) - 1:  # one vehicle becomes many
            if hasattr(model, "select"):
                model.select(sources)
            elif not all(isinstance(value, numbers.Number | str) for value in vars(model).values()):
                raise ValueError(
                    f"{type(model).__name__} may remember a past, so a snapshot of one env cannot "
                    "fill a batch: give it select(envs), which makes its vehicles those ones"
                )
        self._body.restore(saved[1], sources)
        vars(self.model).clear()
        vars(self.model).update(vars(model))


def _parts(loads: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    return loads[:, :-1, 0], loads[:, :-1, 1], loads[:, -1, 0], loads[:, -1, 1]

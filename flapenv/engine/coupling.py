"""Backends that correct the blade elements' loads, and the one that asks a load plug-in for them.

Through each sample the engine keeps computing blade elements, added mass included, and holds only
the residual: the other loads' difference from them. Holding the whole load would make light wings
unstable.
"""

import copy
import math
import numbers
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar

import numpy as np

from flapenv.aero import ground, protocol
from flapenv.aero.airframe import airframe
from flapenv.aero.protocol import LoadModel, Loads, Motion
from flapenv.arrays import Floats, Indices, Mask, Reals
from flapenv.engine.backend import Backend
from flapenv.engine.batch import Engine
from flapenv.engine.fields import Field, Role
from flapenv.engine.kernels import equations
from flapenv.engine.schedule import ISSUE, SENSE, IfRunning, Repeat, integration

_ISSUE = Repeat(ISSUE)


class ResidualLoads(Backend):
    """A backend that consults something for its loads after each sample.

    Args:
        body: What moves the vehicle under those loads, such as MuJoCo. By default the engine does.
    """

    corrects_loads = True

    def __init__(self, body: Backend | None) -> None:
        self._body = body or Backend()

    def start(self, engine: Engine, mask: Mask) -> None:
        self._body.start(engine, mask)
        self.forget(engine, mask)
        self._correct(engine)

    def sample(self, engine: Engine) -> None:
        self._body.sample(engine)
        self._correct(engine)

    def _correct(self, engine: Engine) -> None:
        hold = self.consult(engine)
        if hold:
            # Measured before the accelerations change, so that the log holds the answer itself.
            engine.run(IfRunning(hold, "measure"))
            self._body.accelerate(engine)

    def forget(self, engine: Engine, mask: Mask) -> None:
        """Drop what is remembered of these vehicles' past."""
        raise NotImplementedError

    def consult(self, engine: Engine) -> str | None:
        """Find the residual loads. Returns the kernel that holds them, or None if nobody flies."""
        raise NotImplementedError

    def scene_positions(self, vehicle: int) -> Floats:
        return self._body.scene_positions(vehicle)


class PlugInAdapter(ResidualLoads):
    """The backend of `aero=`. It describes each sample to a load plug-in, and holds its answer."""

    refuses: ClassVar[Mapping[str, str]] = {
        "randomize.wing_damage": "an aero plug-in cannot see damage to a wing",
        "randomize.parameters": "only the fast engine on its blade elements can follow them",
    }

    def __init__(self, engine: Engine, model: LoadModel, body: Backend | None = None) -> None:
        super().__init__(body)
        self.model = model
        self.cost = self._body.cost + protocol.cost(model)
        self._calls = int(getattr(model, "calls_per_sample", 1))
        if self._calls > 1 and body is not None:
            raise ValueError(
                f"on this vehicle {type(model).__name__} must be asked {self._calls} times in each "
                "sample, which only the fast engine can do: use that, or raise sample_rate as much"
            )
        self._airframe = engine.common(
            airframe, "wings and surfaces, since a plug-in sees one shape"
        )
        self._viscosity = np.array([each.air.kinematic_viscosity for each in engine.vehicles])
        wings = len(self._airframe.wings)
        parts = wings + len(self._airframe.surfaces) + 1  # and the body
        sizes = {
            "part_axes": 9 * parts,
            "part_arm": 3 * parts,
            "part_velocity": 3 * parts,
            "part_spin": 3 * parts,
            "blade_force": 3 * (wings + 1),  # and the tail's
            "blade_moment": 3 * (wings + 1),
            "difference": 6 * (wings + 1),  # each one's force, and then its moment
            "entrained_gain": 6 * wings,  # of the added mass's momentum, since the last call
            "entrained_rate": 6 * wings,  # the mean of its rates, then and now
        }
        kept = {"last_entrained": 6 * wings, "last_entrained_rate": 6 * wings, "last_wind": 3}
        scratch = [Field(name, Role.SCRATCH, size) for name, size in sizes.items()]
        hidden = [Field(name, Role.HIDDEN, size) for name, size in kept.items()]
        engine.attach(equations("coupling"), scratch + hidden)

    def sample(self, engine: Engine) -> None:
        if self._calls == 1:
            return super().sample(engine)
        # The plug-in is also consulted between physics steps, so that its loads lag less.
        steps = math.ceil(engine.get("substeps").max() / self._calls)
        if (engine.get("substeps") != steps * self._calls).any():
            engine.set_substeps(steps * self._calls)
        engine.run(_ISSUE)
        for _ in range(self._calls - 1):
            engine.run(integration(steps), "rates")
            hold = self.consult(engine)
            if hold:
                engine.run(IfRunning(hold, "rates"))
        engine.run(integration(steps), "tick", "wind", SENSE)
        self._correct(engine)

    def forget(self, engine: Engine, mask: Mask) -> None:
        self.model.reset(mask.copy())

    def info(self) -> dict[str, Reals]:
        return dict(self.model.info()) if hasattr(self.model, "info") else {}

    def consult(self, engine: Engine) -> str | None:
        active = engine.get("running") > 0
        if not active.any():
            return None
        engine.run("describe")
        force = _vectors(engine, "blade_force")
        moment = _vectors(engine, "blade_moment")
        # The plug-in may write into what it is given.
        blade_element = _loads(force.copy(), moment.copy())
        loads = protocol.query(self.model, self._motion(engine, active, blade_element))

        difference = np.empty((2, *force.shape))
        parts = _loads(*difference)
        for field in fields(Loads):
            getattr(parts, field.name)[...] = getattr(loads, field.name)
        difference -= (force, moment)
        failed = active & ~np.isfinite(difference).all(axis=(0, 2, 3))
        if failed.any():
            difference[:, failed] = 0
            engine.diverge(failed)
        engine.set("difference", np.moveaxis(difference, 0, 2).reshape(engine.size, -1))
        return "hold_difference"

    def _motion(self, engine: Engine, active: Mask, blade_element: Loads) -> Motion:
        axes = _vectors(engine, "part_axes").reshape(engine.size, -1, 3, 3)
        origin = _vectors(engine, "position") - _vectors(engine, "position_carry")
        position = _vectors(engine, "part_arm") + origin
        velocity = _vectors(engine, "part_velocity")
        spin = _vectors(engine, "part_spin")
        wings = slice(len(self._airframe.wings))
        surfaces = slice(wings.stop, -1)
        floor = float(engine.get("floor")[0])
        dt = engine.sample_period / self._calls
        missed = _vectors(engine, "entrained_rate") - _vectors(engine, "entrained_gain") / dt
        on_tail = np.zeros((engine.size, 3))
        return Motion(
            active=active,
            dt=dt,
            density=engine.get("density").astype(float),
            kinematic_viscosity=self._viscosity,
            wind=engine.get("wind").astype(float),
            floor=floor if floor > -ground.FAR else -math.inf,
            wing_axes=axes[:, wings],
            hinge_position=position[:, wings],
            hinge_velocity=velocity[:, wings],
            wing_angular_velocity=spin[:, wings],
            surface_axes=axes[:, surfaces],
            surface_position=position[:, surfaces],
            surface_velocity=velocity[:, surfaces],
            surface_angular_velocity=spin[:, surfaces],
            body_axes=axes[:, -1],
            body_position=position[:, -1],
            body_velocity=velocity[:, -1],
            body_angular_velocity=spin[:, -1],
            blade_element=blade_element,
            missed_mean=Loads(missed[:, 0::2], missed[:, 1::2], on_tail, on_tail),
            **self._airframe._asdict(),
        )

    def save(self) -> tuple[LoadModel, Any]:
        return copy.deepcopy(self.model), self._body.save()

    def restore(self, saved: tuple[LoadModel, Any], sources: Indices) -> None:
        """From here on a copy of the saved plug-in flies. The user's own object is left alone."""
        model, body = copy.deepcopy(saved[0]), saved[1]
        if sources[-1] != len(sources) - 1:  # one vehicle becomes many
            if hasattr(model, "select"):
                model.select(sources)
            elif not all(isinstance(value, numbers.Number | str) for value in vars(model).values()):
                raise ValueError(
                    f"{type(model).__name__} may remember a past, so a snapshot of one env cannot "
                    "fill a batch: give it select(envs), which makes its vehicles those ones"
                )
        self._body.restore(body, sources)
        self.model = model


def _vectors(engine: Engine, name: str) -> Floats:
    """A field as (vehicles, vectors, 3)."""
    return engine.get(name).astype(float).reshape(engine.size, -1, 3)


def _loads(force: Floats, moment: Floats) -> Loads:
    """Views of (vehicles, wings + 1, 3) arrays, whose last vectors are the tail's."""
    return Loads(force[:, :-1], moment[:, :-1], force[:, -1], moment[:, -1])

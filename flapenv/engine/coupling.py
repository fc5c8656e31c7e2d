"""Fly with a load plug-in.

Through each sample the engine keeps computing blade elements, added mass included, and holds only
the plug-in's difference from them. Holding the whole load would make light wings unstable.
"""

from dataclasses import fields

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.protocol import LoadModel, Loads, Motion, query
from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import Engine, Stepper
from flapenv.engine.frames import wing_to_world, world_to_wing
from flapenv.engine.layout import LANES, WINGS, Block, get, put
from flapenv.engine.memory import Mask
from flapenv.jit import inline, kernel, pointer
from flapenv.vectors import Vec, add, apply, apply_transposed, cross, mirror, sub, transpose

Floats = NDArray[np.float64]
# Each vehicle's three-vectors lie in one table, and `Motion` holds views of it.
AXES, HINGE, HINGE_VELOCITY, WING_SPIN, BODY_AXES = 0, 6, 8, 10, 12
POSITION, VELOCITY, SPIN, WIND, FORCE, MOMENT, TAIL, DENSITY, VECTORS = (
    15,
    16,
    17,
    18,
    19,
    21,
    23,
    25,
    26,
)
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3))  # b x a = a @ (_CROSS @ b); np.cross is slow
_LOADS = [field.name for field in fields(Loads)]


class Coupling(Stepper):
    corrects_loads = True

    def __init__(self, engine: Engine, model: LoadModel, body: Stepper | None = None) -> None:
        """`body` is another engine's rigid-body step."""
        self.model, self._body = model, body or Stepper()
        first = engine.vehicles[0]
        self._shape = {
            "wings": (first.wing,) * 2,
            "root_gaps": (first.wing.hinge[1],) * 2,
            "surfaces": first.surfaces,
            "dt": engine.sample_period,
        }
        frames = np.zeros((len(first.surfaces), 4, 3))  # each one's axes and arm, in body axes
        for frame, surface in zip(frames, first.surfaces, strict=True):
            span = (0, 1, 0) if surface.orientation == "horizontal" else (0, 0, -1)
            frame[:] = np.cross(span, surface.normal), span, surface.normal, surface.position
        self._surface_frames = frames
        if any((v.wing, v.surfaces) != (first.wing, first.surfaces) for v in engine.designs):
            raise ValueError("a plug-in sees one shape: every env needs the same wing and surfaces")

    def start(self, engine: Engine, mask: Mask) -> None:
        self._body.start(engine, mask)
        self.model.reset(mask.copy())
        self._consult(engine)

    def sample(self, engine: Engine) -> None:
        self._body.sample(engine)
        self._consult(engine)

    def info(self) -> dict[str, NDArray[np.floating]]:
        return dict(self.model.info()) if hasattr(self.model, "info") else {}

    def scene_positions(self, vehicle: int) -> Floats:
        return self._body.scene_positions(vehicle)

    def _consult(self, engine: Engine) -> None:
        table, active = np.empty((engine.size, VECTORS, 3)), np.empty(engine.size, bool)
        if not _describe(engine.flat, table, active):
            return
        own = table[:, FORCE:DENSITY].copy()  # the plug-in may write into what it is given
        frames = self._surface_frames @ table[:, None, BODY_AXES:POSITION]
        arms, spin = frames[:, :, 3], table[:, None, SPIN]
        motion = Motion(
            active=active,
            density=table[:, DENSITY, 0],
            wind=table[:, WIND],
            wing_axes=table[:, AXES:HINGE].reshape(-1, 2, 3, 3),
            hinge_position=table[:, HINGE:HINGE_VELOCITY],
            hinge_velocity=table[:, HINGE_VELOCITY:WING_SPIN],
            wing_angular_velocity=table[:, WING_SPIN:BODY_AXES],
            surface_axes=frames[:, :, :3],
            surface_position=table[:, None, POSITION] + arms,
            surface_velocity=table[:, None, VELOCITY] + arms @ (_CROSS @ spin[..., None])[..., 0],
            surface_angular_velocity=spin.repeat(arms.shape[1], axis=1),
            body_axes=table[:, BODY_AXES:POSITION],
            body_position=table[:, POSITION],
            body_velocity=table[:, VELOCITY],
            body_angular_velocity=table[:, SPIN],
            blade_element=Loads(*_parts(table[:, FORCE:DENSITY])),
            **self._shape,  # type: ignore[arg-type]
        )
        loads, answer = query(self.model, motion), np.empty_like(own)
        for name, part in zip(_LOADS, _parts(answer), strict=True):
            part[...] = getattr(loads, name)
        _hold(engine.flat, answer - own)
        # Measured before the accelerations change, so that the log holds the plug-in's own answer.
        engine.run(step.LOADS | step.MEASURE)
        self._body.accelerate(engine)


def _parts(loads: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    return loads[:, :2], loads[:, 2:4], loads[:, 4], loads[:, 5]


@inline
def _set(table: Floats, n: int, k: int, v: Vec) -> None:
    table[n, k, 0], table[n, k, 1], table[n, k, 2] = v


@inline
def _read(table: Floats, n: int, k: int) -> Vec:
    return (table[n, k, 0], table[n, k, 1], table[n, k, 2])


@kernel
def _describe(flat: Block, table: Floats, active: Mask) -> bool:
    b, anyone = pointer(flat, 0), False
    for n in range(len(active)):
        at = row.origin(n)
        active[n] = b[at + row.RUNNING] > 0
        anyone |= active[n]
        axes = row.get_matrix(b, at + row.BODY_AXES)
        _set(table, n, POSITION, get(b, at + row.POSITION))
        position = sub(_read(table, n, POSITION), get(b, at + row.POSITION_ERROR))
        velocity, spin = get(b, at + row.VELOCITY), apply(axes, get(b, at + row.SPIN))
        for k in range(3):
            _set(table, n, BODY_AXES + k, transpose(axes)[k])
        _set(table, n, POSITION, position)
        _set(table, n, VELOCITY, velocity)
        _set(table, n, SPIN, spin)
        _set(table, n, WIND, get(b, at + row.WIND))
        table[n, DENSITY, 0] = b[at + row.DENSITY]
        for side in range(2):
            j = at + side * LANES
            hinge = get(b, j + row.HINGE, WINGS)
            hinge = apply(axes, mirror(hinge) if side else hinge)
            _set(table, n, HINGE + side, add(position, hinge))
            _set(table, n, HINGE_VELOCITY + side, add(velocity, cross(spin, hinge)))
            turning = wing_to_world(b, at, side, get(b, j + row.WING_SPIN, WINGS), True)
            _set(table, n, WING_SPIN + side, turning)
            for k in range(3):
                axis = get(b, j + row.WING_AXES + 3 * k * WINGS, WINGS)
                _set(table, n, AXES + 3 * side + k, apply(axes, mirror(axis) if side else axis))
            for k in range(2):  # force, then moment
                held = get(b, j + row.EXTRA_WING_LOAD + 3 * k * WINGS, WINGS)
                measured = get(b, j + row.FORCE + 3 * k * WINGS, WINGS)
                own = sub(measured, wing_to_world(b, at, side, held, k == 1))
                _set(table, n, FORCE + 2 * k + side, own)
        for k in range(2):
            held = get(b, at + row.EXTRA_BODY_LOAD + 3 * k * LANES)
            own = sub(get(b, at + row.TAIL_LOAD + 3 * k * LANES), held)
            _set(table, n, TAIL + k, apply(axes, own))
    return anyone


@kernel
def _hold(flat: Block, difference: Floats) -> None:
    b = pointer(flat, 0)
    for n in range(len(difference)):
        at = row.origin(n)
        if not b[at + row.RUNNING]:
            continue
        axes = row.get_matrix(b, at + row.BODY_AXES)
        for k in range(2):
            for side in range(2):
                held = world_to_wing(b, at, side, _read(difference, n, 2 * k + side), k == 1)
                put(b, at + side * LANES + row.EXTRA_WING_LOAD + 3 * k * WINGS, held, WINGS)
            held = apply_transposed(axes, _read(difference, n, 4 + k))
            put(b, at + row.EXTRA_BODY_LOAD + 3 * k * LANES, held)

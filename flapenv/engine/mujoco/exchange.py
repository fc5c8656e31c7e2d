"""Copy states and loads to MuJoCo's arrays, and its accelerations back, with added mass."""

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.dynamics import acceleration_bias, body_rates, joint_rates
from flapenv.engine.frames import unmirror, wing_to_world
from flapenv.engine.integrator import take_stage
from flapenv.engine.layout import LANES, WINGS, Block, get
from flapenv.engine.loads import joint_torque
from flapenv.engine.memory import Mask
from flapenv.jit import ZERO, inline, kernel, pointer
from flapenv.vectors import Vec, add, apply, cross, sub

Floats = NDArray[np.float64]
DOFS = 10  # linear (world axes), angular (body axes), then each wing's flap and twist
LARGEST = 1e9  # MuJoCo resets a simulation, and writes a log file, at ten times this


@kernel
def integrate(flat: Block, stage: int) -> None:
    for block in range(len(flat) // row.SIZE):
        take_stage(pointer(flat, block * row.SIZE), stage)


@inline
def _sign(side: int, joint: int) -> float:
    return -1.0 if side == 1 and joint == 0 else 1.0


@inline
def _set(values: Floats, first: int, v: Vec) -> None:
    values[first], values[first + 1], values[first + 2] = v


@kernel
def push(flat: Block, qpos: Floats, qvel: Floats, qfrc: Floats, xfrc: Floats, sound: Mask) -> int:
    """Marks the running vehicles whose numbers MuJoCo can take as `sound`, and counts them."""
    b, count = pointer(flat, 0), 0
    for n in range(len(sound)):
        at, size = row.origin(n), 0.0
        for k in range(0, row.STATE_SIZE, LANES):
            size += abs(b[at + k])
        for k in range(0, 6 * WINGS, LANES):
            size += abs(b[at + row.WING_LOAD + k])
        sound[n] = b[at + row.RUNNING] > 0 and size < LARGEST
        if not sound[n]:
            continue
        count += 1
        for k in range(7):
            qpos[n, k] = b[at + row.POSITION + k * LANES]
        for k in range(6):
            qvel[n, k] = b[at + row.VELOCITY + k * LANES]
        axes = row.get_matrix(b, at + row.BODY_AXES)
        _set(xfrc[n, 1], 0, apply(axes, add(get(b, at + row.TAIL_LOAD), get(b, at + row.DRAG))))
        _set(xfrc[n, 1], 3, apply(axes, get(b, at + row.TAIL_LOAD + 3 * LANES)))
        for side in range(2):
            j = at + side * LANES
            for joint in range(2):
                dof, sign = 6 + 2 * side + joint, _sign(side, joint)
                qpos[n, dof + 1] = sign * b[j + row.ANGLES + joint * WINGS]
                qvel[n, dof] = sign * b[j + row.ANGLE_RATES + joint * WINGS]
                qfrc[n, dof] = sign * joint_torque(b, j, joint)
            force, (_, x, y) = get(b, j + row.WING_LOAD, WINGS), get(b, j + row.WING_MASS, WINGS)
            moment = sub(get(b, j + row.WING_LOAD + 3 * WINGS, WINGS), cross((x, y, ZERO), force))
            _set(xfrc[n, 2 + side], 0, wing_to_world(b, at, side, force, False))
            _set(xfrc[n, 2 + side], 3, wing_to_world(b, at, side, moment, True))
    return count


@inline
def _add_entrained_air(b: Block, at: int, side: int, system: Floats) -> None:
    """The last three rows are scratch: how each acceleration drives what added mass resists."""
    j = at + side * LANES
    chord, span, top = row.get_matrix(b, j + row.WING_AXES, WINGS)
    for k in range(3):
        for column in range(DOFS):
            system[DOFS + k, column] = 0.0
    _set(system[DOFS], 0, apply(row.get_matrix(b, at + row.BODY_AXES), unmirror(side, top, False)))
    _set(system[DOFS], 3, unmirror(side, cross(get(b, j + row.HINGE, WINGS), top), True))
    _set(system[DOFS + 1], 3, unmirror(side, chord, True))
    _set(system[DOFS + 2], 3, unmirror(side, span, True))
    system[DOFS + 1, 6 + 2 * side] = _sign(side, 0) * b[j + row.TWIST_SINCOS + WINGS]
    system[DOFS + 2, 7 + 2 * side] = -1.0
    acceleration_bias(b, j)
    for k in range(3):
        system[DOFS + k, DOFS] = -b[j + row.ADDED_BIAS + k * WINGS]
    inertia = row.get_symmetric(b, j + row.ADDED_INERTIA)
    for r in range(DOFS):
        x, y, z = apply(inertia, (system[DOFS, r], system[DOFS + 1, r], system[DOFS + 2, r]))
        for c in range(DOFS + 1):
            system[r, c] += x * system[DOFS, c] + y * system[DOFS + 1, c] + z * system[DOFS + 2, c]


@inline
def _solve(system: Floats, free: float, sliding: float) -> None:
    """By Gauss and Jordan, into the last column. The mount holds its freedoms at zero."""
    for pivot in range(DOFS):
        moves = pivot >= 6 or free > 0 or (sliding > 0 and pivot == 2)
        factor = 1 / system[pivot, pivot] if moves else 0.0
        for c in range(pivot, DOFS + 1):
            system[pivot, c] *= factor
        for r in range(DOFS):
            share = system[r, pivot] if r != pivot else 0.0
            for c in range(pivot, DOFS + 1):
                system[r, c] -= share * system[pivot, c]


@kernel
def pull(
    flat: Block, qacc: Floats, mass: Floats, entries: NDArray[np.int64], sound: Mask, system: Floats
) -> None:
    """MuJoCo solved M a = f. With the entrained air's inertia A, solve (M + A) a = f instead."""
    b = pointer(flat, 0)
    for n in range(len(sound)):
        at = row.origin(n)
        if not b[at + row.RUNNING]:
            continue
        for r in range(DOFS):
            for c in range(DOFS + 1):
                system[r, c] = 0.0 if sound[n] else np.nan
        for k in range(len(entries)):
            r, c = entries[k, 0], entries[k, 1]
            system[r, c] = system[c, r] = mass[n, k]
        for r in range(DOFS):
            for c in range(DOFS):
                system[r, DOFS] += system[r, c] * qacc[n, c]
        for side in range(2):
            _add_entrained_air(b, at, side, system)
        _solve(system, b[at + row.FREE], b[at + row.SLIDING])
        for k in range(6):
            b[at + row.RATE + row.VELOCITY + k * LANES] = system[k, DOFS]
        body_rates(b, at)
        for side in range(2):
            flap, twist = system[6 + 2 * side, DOFS], system[7 + 2 * side, DOFS]
            joint_rates(b, at + side * LANES, _sign(side, 0) * flap, twist)

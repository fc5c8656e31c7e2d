"""What is read off the state once a sample: loads, power, coefficients, sums and limits."""

import math
from enum import IntEnum

from flapenv.engine import layout as row
from flapenv.engine.dynamics import hinge_acceleration
from flapenv.engine.layout import LANES, WINGS, Block, get, opaque, put
from flapenv.jit import HALF, ZERO, f32, inline
from flapenv.vectors import (
    Vec,
    add,
    apply,
    apply_transposed,
    at_least,
    dot,
    mirror,
    mirror_axial,
    scale,
    sub,
)

FOLDED = f32(3.6)  # rad: past every allowed range, and where `sincos` starts to lose accuracy


class End(IntEnum):
    """Why an episode ended. The names, in lower case, are what users see."""

    RUNNING = 0
    TIME_LIMIT = 1
    DIVERGED = 2
    TILT_LIMIT = 3
    SPEED_LIMIT = 4
    OUT_OF_BOUNDS = 5
    GROUND = 6


@inline
def added_mass_rates(b: Block, j: int) -> Vec:
    """The rates of (hinge w, spin x, spin y) in wing axes: what added mass resists."""
    axes = row.get_matrix(b, row.WING_AXES + j, WINGS)
    linear, angular = hinge_acceleration(b, j)
    at = row.RATE + row.ANGLE_RATES + j
    flap = b[at] * b[row.TWIST_SINCOS + WINGS + j]
    own = (
        dot(axes[2], linear),
        dot(axes[0], angular) + flap,
        dot(axes[1], angular) - b[at + WINGS],
    )
    return add(own, get(b, row.ADDED_BIAS + j, WINGS))


@inline
def _measure_wing(b: Block, j: int) -> None:
    added = apply(row.get_symmetric(b, row.ADDED_INERTIA + j), added_mass_rates(b, j))
    force = sub(get(b, row.WING_LOAD + j, WINGS), (ZERO, ZERO, added[0]))
    moment = sub(get(b, row.WING_LOAD + 3 * WINGS + j, WINGS), (added[1], added[2], ZERO))
    axes = row.get_matrix(b, row.WING_AXES + j, WINGS)
    velocity, spin = get(b, row.WING_VELOCITY + j, WINGS), get(b, row.WING_SPIN + j, WINGS)
    put(b, row.FORCE + j, apply_transposed(axes, force), WINGS)
    put(b, row.MOMENT + j, apply_transposed(axes, moment), WINGS)
    b[row.FLOW + j] = velocity[0] - spin[2] * b[row.GYRATION_RADIUS + j]
    b[row.FLOW + WINGS + j] = velocity[2] + spin[0] * b[row.GYRATION_RADIUS + j]
    b[row.WING_POWER + j] = -dot(force, velocity) - dot(moment, spin)
    flap = at_least(b[row.TORQUE + j] * b[row.ANGLE_RATES + j], ZERO)
    twist = at_least(b[row.TORQUE + WINGS + j] * b[row.ANGLE_RATES + WINGS + j], ZERO)
    b[row.WING_POWER + WINGS + j] = flap + twist


@inline
def _flow_speed(b: Block, j: int) -> float:
    u, w = b[row.FLOW + j], b[row.FLOW + WINGS + j]
    return math.sqrt(u * u + w * w)


@inline
def _measure_body(b: Block, i: int) -> None:
    axes, right = row.get_matrix(b, row.BODY_AXES + i), i + LANES
    left_force = apply(axes, get(b, row.FORCE + i, WINGS))
    right_force = apply(axes, mirror(get(b, row.FORCE + right, WINGS)))
    put(b, row.FORCE + i, left_force, WINGS)
    put(b, row.FORCE + right, right_force, WINGS)
    put(b, row.MOMENT + i, apply(axes, get(b, row.MOMENT + i, WINGS)), WINGS)
    put(b, row.MOMENT + right, apply(axes, mirror_axial(get(b, row.MOMENT + right, WINGS))), WINGS)
    put(b, row.BODY_FORCE + i, apply(axes, add(get(b, row.TAIL_LOAD + i), get(b, row.DRAG + i))))
    gravity = get(b, row.SEEN_MOTION + 6 * WINGS + i, WINGS)
    put(b, row.SPECIFIC_FORCE + i, sub(get(b, row.SEEN_ACCELERATION + i, WINGS), gravity))
    speed = HALF * (_flow_speed(b, i) + _flow_speed(b, right))
    pressure = at_least(HALF * b[row.DENSITY + i] * speed * speed, b[row.PRESSURE_FLOOR + i])
    b[row.REFERENCE_PRESSURE + i] = pressure
    unit = pressure * b[row.REFERENCE_AREA + i]
    left_cz, right_cz = left_force[2] / unit, right_force[2] / unit
    put(b, row.CZ + i, (left_cz, right_cz, left_cz + right_cz))
    b[row.AERODYNAMIC_POWER + i] = b[row.WING_POWER + i] + b[row.WING_POWER + right]
    b[row.SERVO_POWER + i] = b[row.WING_POWER + WINGS + i] + b[row.WING_POWER + WINGS + right]


@inline
def measure(b: Block) -> None:
    """Fill the measured rows, from the rows that evaluating the current state has left."""
    for j in range(opaque(WINGS)):
        _measure_wing(b, j)
    for i in range(opaque(LANES)):
        _measure_body(b, i)


@inline
def _sum(b: Block, at: int, weight: float, value: Vec) -> None:
    put(b, at, add(get(b, at), scale(weight, value)))


@inline
def _wing_is_sane(b: Block, j: int) -> bool:
    return bool((abs(b[row.ANGLES + j]) < FOLDED) & (abs(b[row.ANGLES + WINGS + j]) < FOLDED))


@inline
def _ending(b: Block, i: int) -> float:
    """Later rules win. Every comparison is false for NaN, which therefore counts as diverged."""
    velocity, air = get(b, row.VELOCITY + i), get(b, row.AIR_VELOCITY + i)
    offset = sub(get(b, row.POSITION + i), get(b, row.TARGET + i))
    speed, distance = b[row.MAX_SPEED + i], b[row.MAX_DISTANCE + i]
    end = f32(End.TIME_LIMIT.value) if b[row.CLOCK + i] >= b[row.SAMPLE_LIMIT + i] else ZERO
    end = f32(End.OUT_OF_BOUNDS.value) if dot(offset, offset) > distance * distance else end
    end = f32(End.SPEED_LIMIT.value) if dot(velocity, velocity) > speed * speed else end
    upright = b[row.BODY_AXES + 8 * LANES + i]
    end = f32(End.TILT_LIMIT.value) if upright < b[row.MIN_UPRIGHT + i] else end
    height = b[row.POSITION + 2 * LANES + i]
    end = f32(End.GROUND.value) if height < b[row.MIN_HEIGHT + i] else end
    motion = math.sqrt(dot(air, air)) + _flow_speed(b, i) + _flow_speed(b, i + LANES)
    loads = abs(b[row.CZ + i]) + abs(b[row.CZ + LANES + i]) + abs(velocity[2])
    sane = (motion < b[row.DIVERGED_SPEED + i]) & (loads < f32(1e6))
    sane &= _wing_is_sane(b, i) & _wing_is_sane(b, i + LANES)
    return end if sane else f32(End.DIVERGED.value)


@inline
def account(b: Block) -> None:
    """Add the finished sample to the sums, and end the episodes that have met a limit."""
    for i in range(opaque(LANES)):
        running = b[row.RUNNING + i]
        end = _ending(b, i)
        b[row.ENDED + i] = end if running > 0 else b[row.ENDED + i]
        b[row.SUM_COUNT + i] += running
        b[row.SUM_POWER + i] += running * b[row.SERVO_POWER + i]
        force = add(get(b, row.FORCE + i, WINGS), get(b, row.FORCE + LANES + i, WINGS))
        _sum(b, row.SUM_FORCE + i, running, force)
        _sum(b, row.SUM_VELOCITY + i, running, get(b, row.VELOCITY + i))
        _sum(b, row.SUM_SPECIFIC_FORCE + i, running, get(b, row.SPECIFIC_FORCE + i))

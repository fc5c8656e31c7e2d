"""From the state to the aerodynamic loads and servo torques."""

from enum import IntEnum

from flapenv.aero import blade_element as element
from flapenv.aero.polars import Polar
from flapenv.aero.strips import STRIPS
from flapenv.aero.surfaces import drag_force, plate_force
from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block, get, opaque, put
from flapenv.jit import ZERO, f32, inline
from flapenv.vectors import (
    Mat,
    Vec,
    add,
    apply,
    apply_transposed,
    clip,
    cross,
    mirror,
    mirror_axial,
    mix,
    rotation,
    scale,
    sincos,
    sub,
)
from flapenv.vehicles.vehicle import MAX_SURFACES

STOP_STIFFNESS = f32(4)  # times the servo's: our estimate, as stiff as the default step allows


class Aerodynamics(IntEnum):
    NONE = 0
    REVOLVING = 1
    ATTACHED = 2


@inline
def get_polar(b: Block, j: int) -> Polar:
    at = row.POLAR + j
    head = get(b, at, WINGS) + get(b, at + 3 * WINGS, WINGS)
    tail = get(b, at + 6 * WINGS, WINGS) + get(b, at + 9 * WINGS, WINGS)
    return Polar(*(head + tail + (b[at + 12 * WINGS],)))


@inline
def get_strip(b: Block, j: int, strip: int) -> element.Strip:
    at = row.STRIP + 4 * strip * WINGS + j
    return element.Strip(b[at], b[at + WINGS], b[at + 2 * WINGS], b[at + 3 * WINGS])


@inline
def flap_axis(b: Block, j: int) -> Vec:
    return (b[row.STROKE_AXIS + j], ZERO, b[row.STROKE_AXIS + WINGS + j])


@inline
def joint_spins(b: Block, j: int) -> tuple[Vec, Vec]:
    """What flapping and what twisting add to the wing's angular velocity, in wing axes."""
    sin, cos = b[row.TWIST_SINCOS + j], b[row.TWIST_SINCOS + WINGS + j]
    flap, twist = b[row.ANGLE_RATES + j], b[row.ANGLE_RATES + WINGS + j]
    return (cos * flap, ZERO, -sin * flap), (ZERO, -twist, ZERO)


@inline
def body_motion(b: Block, i: int) -> None:
    axes = rotation(b[row.ATTITUDE + i], get(b, row.ATTITUDE + LANES + i))
    velocity = apply_transposed(axes, sub(get(b, row.VELOCITY + i), get(b, row.WIND + i)))
    spin = get(b, row.SPIN + i)
    gravity = scale(-b[row.GRAVITY + i], axes[2])
    row.put_matrix(b, row.BODY_AXES + i, axes)
    put(b, row.AIR_VELOCITY + i, velocity)
    row.put_matrix(b, row.SEEN_MOTION + i, (velocity, spin, gravity), WINGS)
    seen = (mirror(velocity), mirror_axial(spin), mirror(gravity))
    row.put_matrix(b, row.SEEN_MOTION + LANES + i, seen, WINGS)
    put(b, row.DRAG + i, drag_force(velocity, b[row.DRAG_AREA + i], b[row.DENSITY + i]))
    row.put(b, row.TAIL_LOAD + i, get(b, row.EXTRA_BODY_LOAD + i))
    row.put(b, row.TAIL_LOAD + 3 * LANES + i, get(b, row.EXTRA_BODY_LOAD + 3 * LANES + i))


@inline
def surface_load(b: Block, i: int, surface: int) -> None:
    at = row.SURFACES + 9 * surface * LANES + i
    position, normal, (area, slope, friction) = row.get_matrix(b, at)
    velocity = add(get(b, row.AIR_VELOCITY + i), cross(get(b, row.SPIN + i), position))
    force = plate_force(velocity, normal, area, slope, friction, b[row.DENSITY + i])
    _accumulate(b, row.TAIL_LOAD + i, force, cross(position, force), LANES)


@inline
def _accumulate(b: Block, at: int, force: Vec, moment: Vec, stride: int) -> None:
    put(b, at, add(get(b, at, stride), force), stride)
    at += 3 * stride
    put(b, at, add(get(b, at, stride), moment), stride)


@inline
def _wing_axes(b: Block, j: int) -> Mat:
    s1, c1 = sincos(b[row.ANGLES + j])
    s2, c2 = sincos(b[row.ANGLES + WINGS + j])
    b[row.TWIST_SINCOS + j], b[row.TWIST_SINCOS + WINGS + j] = s2, c2
    axis = flap_axis(b, j)
    span = (-s1 * axis[2], c1, s1 * axis[0])
    top = (-c1 * axis[2], -s1, c1 * axis[0])
    return (mix(c2, axis, s2, top), span, mix(-s2, axis, c2, top))


@inline
def _servo(b: Block, j: int, joint: int) -> None:
    at = joint * WINGS + j
    stiffness, damping, limit = get(b, row.SERVOS + 6 * joint * WINGS + j, WINGS)

    angle = b[row.ANGLES + at]
    wanted = stiffness * (b[row.SET_POINT + at] - angle) - damping * b[row.ANGLE_RATES + at]
    b[row.TORQUE + at] = clip(wanted, -limit, limit)


@inline
def joint_torque(b: Block, j: int, joint: int) -> float:
    """From the servo and its end stops."""
    at = row.SERVOS + 6 * joint * WINGS + j
    angle = b[row.ANGLES + joint * WINGS + j]
    overrun = angle - clip(angle, b[at + 3 * WINGS], b[at + 4 * WINGS])
    return f32(b[row.TORQUE + joint * WINGS + j] - STOP_STIFFNESS * b[at] * overrun)


@inline
def wing_motion(b: Block, j: int) -> None:
    axes = _wing_axes(b, j)
    velocity, spin, _ = row.get_matrix(b, row.SEEN_MOTION + j, WINGS)
    velocity = apply(axes, add(velocity, cross(spin, get(b, row.HINGE + j, WINGS))))
    flapping, twisting = joint_spins(b, j)
    row.put_matrix(b, row.WING_AXES + j, axes, WINGS)
    put(b, row.WING_VELOCITY + j, velocity, WINGS)
    put(b, row.WING_SPIN + j, add(apply(axes, spin), add(flapping, twisting)), WINGS)
    put(b, row.WING_LOAD + j, get(b, row.EXTRA_WING_LOAD + j, WINGS), WINGS)
    moment = get(b, row.EXTRA_WING_LOAD + 3 * WINGS + j, WINGS)
    put(b, row.WING_LOAD + 3 * WINGS + j, moment, WINGS)
    _servo(b, j, 0)
    _servo(b, j, 1)


@inline
def _flow(b: Block, j: int, strip: element.Strip) -> Vec:
    spin = get(b, row.WING_SPIN + j, WINGS)
    u, w = element.local_flow(strip, get(b, row.WING_VELOCITY + j, WINGS), spin)
    return u, w, spin[1]


@inline
def _add_terms(b: Block, j: int, strip: element.Strip, terms: element.Terms) -> None:
    force, moment = element.about_hinge(strip, b[row.AIR_DENSITY + j], element.total(terms))
    _accumulate(b, row.WING_LOAD + j, force, moment, WINGS)


@inline
def revolving_strip(b: Block, j: int, index: int) -> None:
    strip = get_strip(b, j, index)
    u, w, pitch = _flow(b, j, strip)
    terms = element.revolving(get_polar(b, j), b[row.VORTEX + j], strip.chord, u, w, pitch)
    _add_terms(b, j, strip, terms)


@inline
def attached_strip(b: Block, j: int, index: int) -> None:
    strip, polar = get_strip(b, j, index), get_polar(b, j)
    u, w, pitch = _flow(b, j, strip)
    at = row.LAG + 2 * index * WINGS + j
    slow, fast = b[at], b[at + WINGS]
    terms = element.attached(polar, strip.chord, u, w, pitch, slow, fast)
    target, slow_rate, fast_rate = element.lag_target(polar, strip.chord, u, w, pitch)
    fastest = b[row.FASTEST_RATE + j]
    _add_terms(b, j, strip, terms)
    b[row.RATE + at] = clip(slow_rate, ZERO, fastest) * (target - slow)
    b[row.RATE + at + WINGS] = clip(fast_rate, ZERO, fastest) * (target - fast)


@inline
def evaluate_loads(b: Block) -> None:
    """Fill one block's load and torque rows, and the rates of its wake states."""
    for i in range(opaque(LANES)):
        body_motion(b, i)
    for surface in range(MAX_SURFACES):  # a fixed count keeps every offset a constant
        if surface < b[row.SURFACE_COUNT]:
            for i in range(opaque(LANES)):
                surface_load(b, i, surface)
    for j in range(opaque(WINGS)):
        wing_motion(b, j)
    if b[row.MODEL] == Aerodynamics.REVOLVING.value:
        for j in range(opaque(WINGS)):
            velocity = get(b, row.WING_VELOCITY + j, WINGS)
            b[row.VORTEX + j] = element.vortex_strength(get_polar(b, j), velocity)
        for index in range(STRIPS):
            for j in range(opaque(WINGS)):
                revolving_strip(b, j, index)
    elif b[row.MODEL] == Aerodynamics.ATTACHED.value:
        for index in range(STRIPS):
            for j in range(opaque(WINGS)):
                attached_strip(b, j, index)

"""The loads on blade elements, as plain mathematics on NumPy arrays or on CasADi symbols.

Wing axes: x to the leading edge, y to the tip, z out of the top side. `u` and `w` are the velocity
of an element's mid-chord through the air along x and z, and `pitch` its angular velocity about y.
Loads are per unit of density and area, with no acceleration terms: see `added_inertia` for those.
Constant factors stand first in each product, where the compiler can work them out once.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from flapenv.aero.polars import Polar

Value = Any  # a number, an array or a symbol
Vector = Any  # three values
STILL = 1e-12  # m2/s2: keeps the direction of no flow defined
SLOW_SHARE = 0.33  # of the lag, in R. T. Jones's fit: 0.165 of 0.5
# Our estimates. The normal force falls to a separated plate's near 35 degrees, well after the
# suction has gone, and a leading-edge vortex holds the centre of pressure forward.
DEEP_STALL = (math.sin(math.radians(20)) / math.sin(math.radians(35))) ** 6
VORTEX_ARM = 0.35  # chords ahead of mid-chord, at small angles
ENTRAINED = [5, 0, 1]  # where (w, spin x, spin y) stand in a spatial vector (angular, linear)


class Strip(NamedTuple):
    radius: Value
    area: Value
    chord: Value
    middle: Value  # mid-chord, ahead of the twist axis


class Terms(NamedTuple):
    """Each is (force along x, force along z, moment about y at mid-chord)."""

    translational: Vector
    rotational: Vector
    added_mass: Vector

    def total(self) -> Vector:
        return tuple(a + b + c for a, b, c in zip(*self, strict=True))


def clip(x: Value, low: Value, high: Value) -> Value:
    return x.fmax(low).fmin(high) if hasattr(x, "fmax") else np.clip(x, low, high)


def local_flow(strip: Strip, hinge_velocity: Vector, spin: Vector) -> tuple[Value, Value]:
    """`u` and `w`, from the wing's motion through the air in its own axes."""
    return (
        hinge_velocity[0] - spin[2] * strip.radius,
        hinge_velocity[2] + spin[0] * strip.radius - spin[1] * strip.middle,
    )


def about_hinge(strip: Strip, density: Value, load: Vector) -> tuple[Value, ...]:
    """An element's load at the hinge, in N and N m: force along x and z, moment about x, y, z."""
    x, z, pitching = load
    scale = density * strip.area
    arm = scale * strip.radius
    return scale * x, scale * z, arm * z, scale * (pitching - strip.middle * z), -arm * x


def added_inertia(strip: Strip, density: Value, polar: Polar) -> list[list[Value]]:
    """The matrix that turns the rates of (hinge w, spin x, spin y) into minus (Fz, Mx, My)."""
    mass = density * strip.area * _entrained(polar, strip.chord)
    lever = (1, strip.radius, -strip.middle)
    matrix = [[mass * (a * b) for b in lever] for a in lever]
    matrix[2][2] = matrix[2][2] + mass * strip.chord * strip.chord / 32
    return matrix


def _entrained(polar: Polar, chord: Value) -> Value:
    return math.pi / 4 * polar.added_mass * chord


def _rotational_drag(polar: Polar, chord: Value, w: Value, pitch: Value) -> tuple[Value, Value]:
    """Force and moment of cross-flow drag along the chord, less what the mid-chord flow gives."""
    edge = chord * chord / 36 * (pitch * pitch)  # the square of a mean edge's speed
    crossflow = (w * w + STILL + edge) ** 0.5
    drag = polar.rotational_drag
    return -1.5 * drag * edge * w / crossflow, -drag / 12 * chord * chord * pitch * crossflow


def vortex_strength(polar: Polar, hinge_velocity: Vector) -> Value:
    """Lee et al.'s Rossby-number factor. Flight speed raises that number, as a longer arm would."""
    speed = sum(hinge_velocity[k] * hinge_velocity[k] for k in range(3))
    advance = 1 / (polar.sweep_speed * polar.sweep_speed) * speed
    x = clip(0.587 * polar.rossby * (1 + advance) ** 0.5 - 0.587 * 3.105, -1e6, 1e6)
    arctan_by_pi_squared = x / (4 + (34 + 4 * math.pi**2 * (x * x)) ** 0.5)
    return 0.870 - 0.205 * math.pi**2 * arctan_by_pi_squared


def revolving(
    polar: Polar, strength: Value, chord: Value, u: Value, w: Value, pitch: Value
) -> Terms:
    """Separated flow with a stable leading-edge vortex: CL = lift sin a cos a, and
    CD = zero_lift_drag + drag sin^2 a.
    """
    squared = u * u + (w * w + STILL)
    inverse = 1 / squared**0.5
    cos, sin = u * inverse, w * inverse
    lift = polar.lift / 2 * strength * (u * w)
    drag = polar.zero_lift_drag / 2 * strength * squared + polar.drag / 2 * strength * (
        w * w + STILL
    )
    normal = -lift * cos - drag * sin
    # The circulation of pitching pushes at right angles to the flow, and so does no work.
    circulation = math.pi / 4 * polar.rotation * chord * pitch
    crossing, resisting = _rotational_drag(polar, chord, w, pitch)
    return Terms(
        (lift * sin - drag * cos, normal, -VORTEX_ARM * chord * cos * normal),
        (circulation * w, crossing - circulation * u, resisting),
        # Turning the entrained air with the wing: without it, added mass would give mean lift.
        (-_entrained(polar, chord) * pitch * w, 0, 0),
    )


def downwash(polar: Polar, chord: Value, u: Value, w: Value, pitch: Value) -> Vector:
    """The flow speed, the flow's cosine, and what pitching adds to `w` at three-quarter chord."""
    speed = (u * u + (w * w + STILL)) ** 0.5
    cos = u / speed
    return speed, cos, polar.rotation * chord / 4 * pitch * cos


def attached(
    polar: Polar, chord: Value, u: Value, w: Value, pitch: Value, slow: Value, fast: Value
) -> Terms:
    """Theodorsen's lift and Garrick's suction, fading to a separated plate's normal force.

    `slow` and `fast` are the wake's two lagged copies of the three-quarter-chord `w`.
    """
    speed, cos, turning = downwash(polar, chord, u, w, pitch)
    share = polar.lag_share
    felt = (1 - share) * (w + turning) + share * SLOW_SHARE * slow + share * (1 - SLOW_SHARE) * fast
    excess = polar.stall * (felt * felt) / (u * u + STILL + felt * felt)
    excess = excess * excess * excess
    sucking, holding = 1 / (1 + excess), 1 / (1 + DEEP_STALL * excess)

    # Hoerner's separated plate: CN = CD90 sin a / (0.56 + 0.44 sin a).
    plate = -polar.drag / 2 / 0.56 * (speed * speed) / (speed + 0.44 / 0.56 * abs(felt))
    slope = plate + holding * (-polar.lift / 2 * abs(u) - plate)
    arm = chord / 8 * cos * (1 + sucking)  # quarter chord, moving aft in stall
    edge = felt - turning
    suction = 2 * polar.suction * sucking * (edge * edge) * clip(cos, -0.25, 0.25)
    friction = -polar.zero_lift_drag / 2 * speed
    damping = -_entrained(polar, chord) * chord / 4 * pitch * abs(u)
    crossing, resisting = _rotational_drag(polar, chord, w, pitch)
    moving, pitching = slope * edge, slope * turning
    return Terms(
        (suction + friction * u, moving + friction * w, -arm * moving),
        (0, pitching + crossing, resisting - arm * pitching),
        (0, 0, damping),
    )


def lag_target(polar: Polar, chord: Value, u: Value, w: Value, pitch: Value) -> Vector:
    """What the lag states approach, and the slow and the fast one's rate in 1/s."""
    speed, _, turning = downwash(polar, chord, u, w, pitch)
    return w + turning, polar.slow_rate * speed, polar.fast_rate * speed

"""The loads on one blade element. Both engines and the force stand call these functions.

Wing axes: x to the leading edge, y to the tip, z = x cross y. `u` and `w` are the velocity of the
element's mid-chord through the air along x and z, and `pitch` its angular velocity about y.
Loads are per unit of density and area, with no acceleration terms: see `added_inertia` for those.
"""

import math
from typing import NamedTuple

from flapenv.aero.polars import Polar
from flapenv.jit import HALF, ONE, ZERO, f32, inline
from flapenv.vectors import Mat, Vec, add, clip, dot, outer, plus_diagonal, scale

QUARTER = f32(0.25)
STILL = f32(1e-12)  # m2/s2: keeps the direction of no flow defined
SLOW_SHARE = f32(0.33)  # of the lag, in R. T. Jones's fit: 0.165 of 0.5
# Our estimates. The normal force falls to a separated plate's near 35 degrees, well after the
# suction has gone, and a leading-edge vortex holds the centre of pressure forward.
DEEP_STALL = f32((math.sin(math.radians(20)) / math.sin(math.radians(35))) ** 6)
VORTEX_ARM = f32(0.35)  # chords ahead of mid-chord, at small angles


class Strip(NamedTuple):
    radius: float
    area: float
    chord: float
    middle: float  # mid-chord, ahead of the twist axis


class Terms(NamedTuple):
    """Each is (force along x, force along z, moment about y at mid-chord)."""

    translational: Vec
    rotational: Vec
    added_mass: Vec


@inline
def local_flow(strip: Strip, hinge_velocity: Vec, spin: Vec) -> tuple[float, float]:
    """`u` and `w`, from the wing's motion through the air in its own axes."""
    return (
        hinge_velocity[0] - spin[2] * strip.radius,
        hinge_velocity[2] + spin[0] * strip.radius - spin[1] * strip.middle,
    )


@inline
def about_hinge(strip: Strip, density: float, load: Vec) -> tuple[Vec, Vec]:
    """An element's load as force and moment at the hinge, in newtons and newton metres."""
    x, z, pitching = scale(density * strip.area, load)
    return (x, ZERO, z), (strip.radius * z, pitching - strip.middle * z, -strip.radius * x)


@inline
def total(terms: Terms) -> Vec:
    return add(add(terms.translational, terms.rotational), terms.added_mass)


@inline
def added_inertia(strip: Strip, density: float, polar: Polar) -> Mat:
    """The matrix that turns the rates of (hinge w, spin x, spin y) into minus (Fz, Mx, My)."""
    mass = density * strip.area * _entrained(polar, strip.chord)
    lever = (ONE, strip.radius, -strip.middle)
    own = mass * strip.chord * strip.chord * f32(1 / 32)
    return plus_diagonal(outer(scale(mass, lever), lever), (ZERO, ZERO, own))


@inline
def _entrained(polar: Polar, chord: float) -> float:
    return polar.added_mass * f32(math.pi / 4) * chord


@inline
def _rotational_drag(polar: Polar, chord: float, w: float, pitch: float) -> Vec:
    """Cross-flow drag summed along the chord, less what the mid-chord flow already gives."""
    edge = pitch * chord * f32(1 / 6)
    crossflow = math.sqrt(w * w + edge * edge + STILL)
    drag = HALF * polar.rotational_drag * edge
    return (ZERO, f32(-3) * drag * edge * w / crossflow, -drag * chord * crossflow)


@inline
def vortex_strength(polar: Polar, hinge_velocity: Vec) -> float:
    """Lee et al.'s Rossby-number factor. Flight speed raises that number, as a longer arm would."""
    advance = dot(hinge_velocity, hinge_velocity) / (polar.sweep_speed * polar.sweep_speed)
    x = f32(0.587) * (polar.rossby * math.sqrt(ONE + advance) - f32(3.105))
    x = clip(x, f32(-1e6), f32(1e6))
    arctan = f32(math.pi**2) * x / (f32(4) + math.sqrt(f32(34) + f32(4 * math.pi**2) * x * x))
    return f32(0.870) - f32(0.205) * arctan


@inline
def revolving(
    polar: Polar, strength: float, chord: float, u: float, w: float, pitch: float
) -> Terms:
    """Separated flow with a stable leading-edge vortex."""
    squared = u * u + w * w + STILL
    inverse = ONE / math.sqrt(squared)
    cos, sin = u * inverse, w * inverse
    pressure = HALF * strength * squared
    lift = pressure * polar.lift * sin * cos
    drag = pressure * (polar.zero_lift_drag + polar.drag * sin * sin)
    normal = -lift * cos - drag * sin
    # The circulation of pitching pushes at right angles to the flow, and so does no work.
    circulation = polar.rotation * f32(math.pi / 4) * chord * pitch
    return Terms(
        (lift * sin - drag * cos, normal, -normal * VORTEX_ARM * chord * cos),
        add((circulation * w, -circulation * u, ZERO), _rotational_drag(polar, chord, w, pitch)),
        # Turning the entrained air with the wing: without it, added mass would give mean lift.
        (-_entrained(polar, chord) * w * pitch, ZERO, ZERO),
    )


@inline
def downwash(chord: float, u: float, w: float, pitch: float) -> tuple[float, float, float]:
    """The flow speed, the flow's cosine, and what pitching adds to `w` at three-quarter chord."""
    speed = math.sqrt(u * u + w * w + STILL)
    cos = u / speed
    return speed, cos, QUARTER * chord * pitch * cos


@inline
def attached(
    polar: Polar, chord: float, u: float, w: float, pitch: float, slow: float, fast: float
) -> Terms:
    """Theodorsen's lift and Garrick's suction, fading to a separated plate's normal force.

    `slow` and `fast` are the wake's two lagged copies of the three-quarter-chord `w`.
    """
    speed, cos, turning = downwash(chord, u, w, pitch)
    turning *= polar.rotation
    lagged = fast + SLOW_SHARE * (slow - fast)
    felt = w + turning + polar.lag_share * (lagged - w - turning)
    squared = u * u + felt * felt + STILL
    excess = polar.stall * felt * felt / squared
    excess = excess * excess * excess
    sucking, holding = ONE / (ONE + excess), ONE / (ONE + DEEP_STALL * excess)

    slope = -HALF * holding * polar.lift * abs(u)
    # Hoerner's separated plate: CN = CD90 sin a / (0.56 + 0.44 sin a).
    plate = -HALF * polar.drag * speed * speed / (f32(0.56) * speed + f32(0.44) * abs(felt))
    slope += (ONE - holding) * plate
    arm = f32(0.125) * chord * cos * (ONE + sucking)  # quarter chord, moving aft in stall
    edge = felt - turning
    suction = HALF * sucking * polar.suction * edge * edge * clip(f32(4) * cos, -ONE, ONE)
    friction = -HALF * polar.zero_lift_drag * speed
    damping = -_entrained(polar, chord) * QUARTER * chord * abs(u) * pitch
    return Terms(
        (suction + friction * u, slope * edge + friction * w, -arm * slope * edge),
        add(
            (ZERO, slope * turning, -arm * slope * turning),
            _rotational_drag(polar, chord, w, pitch),
        ),
        (ZERO, ZERO, damping),
    )


@inline
def lag_target(polar: Polar, chord: float, u: float, w: float, pitch: float) -> Vec:
    """What the lag states approach, and the slow and the fast one's rate in 1/s."""
    speed, _, turning = downwash(chord, u, w, pitch)
    return (w + polar.rotation * turning, polar.slow_rate * speed, polar.fast_rate * speed)

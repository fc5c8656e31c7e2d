"""Loads on the parts that do not flap."""

import math

from flapenv.jit import HALF, f32, inline
from flapenv.vectors import Vec, at_least, dot, mix, scale

BROADSIDE_DRAG = f32(1.17)  # of a square plate (Hoerner, Fluid-Dynamic Drag)


@inline
def plate_force(
    velocity: Vec, normal: Vec, area: float, slope: float, zero_lift_drag: float, density: float
) -> Vec:
    """On a short, sharp-edged plate moving through the air: CN = a sin cos^3 + CD90 sin |sin|."""
    squared = at_least(dot(velocity, velocity), f32(1e-12))
    w = dot(velocity, normal)
    along = at_least(squared - w * w, f32(0))
    lifting = slope * math.sqrt(along) * along / squared
    q = -HALF * density * area
    push = q * w * (lifting + BROADSIDE_DRAG * abs(w))
    return mix(push, normal, q * zero_lift_drag * math.sqrt(squared), velocity)


@inline
def drag_force(velocity: Vec, drag_area: float, density: float) -> Vec:
    return scale(-HALF * density * drag_area * math.sqrt(dot(velocity, velocity)), velocity)

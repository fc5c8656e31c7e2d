"""The numbers that a wing's blade elements share, from its shape and the fluid's viscosity."""

import functools
import math
from typing import NamedTuple

import numpy as np

from flapenv.aero.strips import cut, root_gain, seal
from flapenv.vehicles.wing import Wing

# Our estimates for a rounded leading edge, such as a spar in its sleeve. The flow solver has none.
EDGE_DRAG = 0.0218  # beside friction
SUCTION_LOSS_ANGLE = math.radians(20)  # at which half of it is lost
STALL_LIFT_LOSS = 0.06  # the share of the lift that goes with it
STALL_ANGLE = math.radians(35)  # at which the normal force is halfway to a sharp edge's
HELD_VORTEX = 3.0  # one over the `revolving` at which half the flow has left the edge
# Under this Reynolds number the boundary layer leaves even a rounded edge, at any angle.
ATTACHED_REYNOLDS = 5000.0


class Polar(NamedTuple):
    """One whole wing. Nothing here depends on how it moves."""

    # The wing's `coefficients`, which are factors.
    lift: float
    drag: float
    zero_lift_drag: float
    rotation: float
    rotational_drag: float
    added_mass: float  # and Pabst's factor: so the share of the two-dimensional added mass
    # Its shape, in metres.
    length: float
    area: float
    swept: float  # the difference of the squares of its tip's radius and its root's
    chord: float  # the mean
    shortness: float  # one over the aspect ratio
    radius: float  # of gyration
    centroid: float  # along the span
    middle: float  # of its area, ahead of the twist axis
    seal: float  # of its root, from 0 to 1
    viscosity: float  # kinematic
    slope: float  # of the lift curve, per radian
    fast_rate: float  # of the circulation's lag, per metre travelled
    # Of a rounded leading edge only.
    slow_rate: float
    lag_share: float  # of the circulation, which builds up only as the wake moves off
    suction: float  # leading-edge suction coefficient, per radian squared
    stalls: float  # 1, or 0 if the flow stays attached whatever the wing does


def helmbold_slope(aspect_ratio: float) -> float:
    """The slope of a flat plate's lift curve, per radian, by Helmbold's formula."""
    return 2 * math.pi * aspect_ratio / (2 + math.hypot(2, aspect_ratio))


@functools.lru_cache(maxsize=64)
def make_polar(wing: Wing, kinematic_viscosity: float, gap: float = math.inf) -> Polar:
    """Make a wing's polar. `gap` is as in `strips.seal`."""
    ratio = wing.aspect_ratio
    slope = helmbold_slope(ratio)
    semichord = wing.mean_chord / 2
    radii, areas, _, middles = cut(wing).T
    # The suction leaves an induced drag of CL^2 / (pi AR), in which a sealed pair counts as one.
    gain = root_gain(wing, gap)
    lift = slope * np.average(gain, weights=areas)
    suction = lift * (1 - lift / (math.pi * ratio * (1 + seal(wing, gap))))
    # Pabst's correction of a plate's added mass for its finite span.
    finite_span = ratio / math.hypot(1, ratio) * (1 - 0.425 * ratio / (1 + ratio**2))
    factors = dict(wing.coefficients)
    factors["added_mass"] *= finite_span
    return Polar(
        **factors,
        length=wing.length,
        area=wing.area,
        swept=wing.length**2 - wing.span[0] ** 2,
        chord=wing.mean_chord,
        shortness=1 / ratio,
        radius=wing.gyration_radius,
        centroid=float(np.average(radii, weights=areas)),
        middle=float(np.average(middles, weights=areas)),
        seal=seal(wing, gap),
        viscosity=kinematic_viscosity,
        slope=slope,
        # R. T. Jones's fit to Wagner's function, starting from his finite-wing lift, pi / E. The
        # 1 / AR by which a short wing settles sooner is our fit to a vortex lattice.
        fast_rate=(0.3 + 1 / ratio) / semichord,
        slow_rate=(0.0455 + 1 / ratio) / semichord,
        lag_share=max(0.0, 1 - math.pi / ((1 + 1 / ratio) * slope)),
        suction=float(suction / np.average(gain**2, weights=areas)),
        stalls=float(wing.stall),
    )

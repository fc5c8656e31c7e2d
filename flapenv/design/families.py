"""Families of strokes for `optimize`, each flown on the force stand."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from flapenv import checks, naming
from flapenv.aero.kinematics import dots, wing_axes
from flapenv.aero.lattice.model import VortexLattice
from flapenv.aero.protocol import AERO_NAMES, LoadModel
from flapenv.aero.stand import force_stand
from flapenv.arrays import Floats
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.unfolding import STROKE_PARAMETERS
from flapenv.vehicles.vehicle import Vehicle
from surrogates.wingbeat import harmonics
from surrogates.wingbeat_cycles import STEPS

# Lin et al. 2021, second-hand, in degrees: the mean, then cosine and sine of harmonics 1 to 3.
# Their signs are unconfirmed. We take nose up, tip up, tip forward and leading edge down: that flap
# makes the downstroke 0.6 of the beat, and with it no other signs carry as much weight.
BUTTERFLY_ANGLES = {
    "body_pitch": (29.92, -3.66, -7.30, -1.71, 0.89, 0.46, -1.12),
    "flap": (18.95, -55.06, 1.76, -2.30, -7.50, 0.48, 0.76),
    "sweep": (35.90, -10.92, 0.98, 3.07, -2.87, 1.07, -0.57),
    "wing_pitch": (10.66, -6.62, -22.37, 0.92, -1.05, -2.83, 0.18),
}
VARIABLE = {"frequency": "Hz", "speed": "m/s"} | {f"{n}_deg": "degrees" for n in STROKE_PARAMETERS}
BEATS = 3  # the last is kept, when the wake has settled
LATTICE_STEPS = 48  # a beat, as in the envs


@dataclass(frozen=True)
class StrokeFamily:
    """Strokes, each picked out by one value of every parameter, for `optimize` to search.

    Attributes:
        name: For the report, as are the `notes`.
        ranges: Each parameter's (lowest, highest), by name.
        simulate: Takes the parameters by keyword, and gives one beat at even steps, (steps, 4): the
            horizontal force, the vertical force, the normal force on one wing, and the power.
        units: "force_N" and "power_W" of one unit of those.
        weight: In those units. A stroke with less lift is never the best.
        parameter_units: By name, for the plots' axes.
    """

    name: str
    ranges: Mapping[str, tuple[float, float]]
    simulate: Callable[..., ArrayLike]
    notes: str = ""
    units: Mapping[str, float] | None = None
    weight: float | None = None
    parameter_units: Mapping[str, str] = field(default_factory=dict)


def butterfly_family(fixed_means: bool = False) -> StrokeFamily:
    """The paper's: `b` multiplies the body's pitch angle, and `w` the wings' rotation angle.

    The paper also calls them amplitudes. With `fixed_means` they scale only the oscillations.
    """
    vehicle = load_vehicle("butterfly")
    phase = _phase(STEPS)
    series = np.radians(list(BUTTERFLY_ANGLES.values()))
    pitch, flap, sweep, rotation = series @ harmonics(phase, 3).T
    units = _units(vehicle, float(np.ptp(flap)))

    def simulate(b: float, w: float) -> Floats:
        body, _, _, wing = fixed_means * series[:, 0]
        axes = wing_axes(flap, -wing - w * (rotation - wing), sweep, body + b * (pitch - body))
        return _last_beat(vehicle, axes, units)

    notes = (
        "The paper's CFD is not public. These cycles come from our blade-element force stand, in a "
        "steady 1.43 m/s wind, with the wing outline and the angles' signs our own estimates. Our "
        "data is smoother in b and w than CFD, with no noise, so it is easier to learn."
    )
    name = "butterfly, fixed mean angles" if fixed_means else "butterfly"
    factors = {"b": "factor on the body's pitch", "w": "factor on the wings' rotation"}
    return StrokeFamily(name, {"b": (0, 2), "w": (0, 2)}, simulate, notes, units, None, factors)


def vehicle_family(
    vehicle: VehicleLike, vary: Mapping[str, tuple[float, float]], aero: str = "blade-element"
) -> StrokeFamily:
    """A vehicle's own stroke, with some of `VARIABLE` varied. Its body is held level."""
    nominal = load_vehicle(vehicle)
    for name in vary:
        checks.one_of("stroke parameter", name, VARIABLE)
    if not naming.is_name(aero):
        checks.one_of("aero", aero, AERO_NAMES)
    lattice = aero == "vortex-lattice"
    if lattice and not nominal.stroke.speed:
        raise ValueError(f"the vortex lattice assumes attached flow, and {nominal.name} hovers")
    loads = VortexLattice.guarded().for_flight(LATTICE_STEPS) if lattice else aero
    phase = 2 * np.pi * _phase(LATTICE_STEPS if lattice else STEPS)
    units = _units(nominal, 2 * nominal.stroke.amplitude)

    def simulate(**changes: float) -> Floats:
        changed = nominal.replace(stroke=changes)
        stroke = changed.stroke
        flap = stroke.bias + stroke.amplitude * np.sin(phase)
        twist = stroke.twist_offset + stroke.twist_amplitude * np.sin(phase + stroke.twist_phase)
        axes = wing_axes(flap, twist, stroke_plane=changed.wing.stroke_plane)
        return _last_beat(changed, axes, units, loads)

    notes = (
        f"The cycles come from the force stand ({aero}): the wings alone, on a level body in a "
        "steady wind, following the stroke exactly. Power is aerodynamic."
    )
    blades = [blade.outline.area for blade in nominal.tree.wings]
    share = 2 * nominal.wing.area / sum(blades)  # the stand holds one pair of the main wing
    if share < 0.999:
        notes += (
            f" This pair has {share:.0%} of the wings' area, and bears that share of the weight."
        )
    weight = share * nominal.weight / units["force_N"]
    return StrokeFamily(nominal.name, vary, simulate, notes, units, weight, VARIABLE)


def _phase(steps: int) -> Floats:
    """With two samples to spare, so that every kept one has central differences."""
    return np.arange(BEATS * steps + 2) / steps


def _units(vehicle: Vehicle, swing: float) -> dict[str, float]:
    """The paper's. Its Reynolds number shows that `swing` is the flap from top to bottom."""
    speed = 4 * swing * vehicle.stroke.frequency * vehicle.wing.length
    force = checks.positive("air.density", vehicle.air.density) * speed**2 * vehicle.wing.area
    return {"force_N": force, "power_W": force * speed}


def _last_beat(
    vehicle: Vehicle,
    axes: tuple[Floats, Floats],
    units: dict[str, float],
    aero: str | LoadModel = "blade-element",
) -> Floats:
    steps = (len(axes[0]) - 2) // BEATS
    loads = force_stand(
        vehicle.wing,
        _phase(steps) / vehicle.stroke.frequency,
        *axes,
        wind=(-vehicle.stroke.speed, 0, 0),
        density=vehicle.air.density,
        kinematic_viscosity=vehicle.air.kinematic_viscosity,
        hinge=vehicle.wing.hinge,
        mirrored=True,
        aero=aero,
    )
    normal = dots(loads.wing_force[:, 0], np.cross(*axes))
    forces = np.column_stack([loads.force[:, ::2], normal]) / units["force_N"]
    return np.column_stack([forces, loads.power / units["power_W"]])[-steps - 2 : -2]

"""From a vehicle's description to the engine's parameter rows."""

import math

import numpy as np
from numpy.typing import ArrayLike

from flapenv.aero import blade_element as element
from flapenv.aero.polars import Polar, make_polar
from flapenv.aero.strips import STRIPS, cut
from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, Block
from flapenv.engine.loads import Aerodynamics, get_polar, get_strip
from flapenv.jit import inline, kernel, pointer
from flapenv.vectors import NOTHING, mat_add
from flapenv.vehicles.vehicle import MAX_SURFACES, STROKE_PARAMETERS, Air, Vehicle

PRESSURE_FLOOR_SPEED = 0.25  # of the nominal stroke's peak speed at the radius of gyration
DIVERGED_SPEEDS = 100  # nominal tip speeds


def nominal_polar(vehicle: Vehicle) -> Polar:
    """The wing's polar at the Reynolds and Rossby numbers of the nominal stroke."""
    sweep = _peak_sweep(vehicle) * np.cos(np.arange(64) * np.pi / 32)
    flow = np.hypot(sweep, vehicle.stroke.speed)
    return make_polar(vehicle.wing, flow, sweep, vehicle.air.kinematic_viscosity)


def _peak_sweep(vehicle: Vehicle) -> float:
    stroke = vehicle.stroke
    return 2 * math.pi * stroke.frequency * stroke.amplitude * vehicle.wing.gyration_radius


def parameter_rows(vehicle: Vehicle, sample_rate: float) -> dict[int, ArrayLike]:
    """The values of one vehicle by row. A wing's rows hold the same on both sides."""
    wing, stroke, air = vehicle.wing, vehicle.stroke, vehicle.air
    polar, strips = nominal_polar(vehicle), cut(wing)
    centre, inertia = wing.mass_properties()
    inertia = inertia + wing.mass * (centre @ centre * np.eye(3) - np.outer(centre, centre))
    added = np.sum(
        [element.added_inertia(element.Strip(*s), air.density, polar) for s in strips], 0
    )

    servos = []
    for k, servo in enumerate((vehicle.servo.flap, vehicle.servo.twist)):
        moved = inertia[k, k] + added[k + 1, k + 1] + servo.armature
        rate = 2 * math.pi * servo.bandwidth
        servos += [moved * rate**2, 2 * servo.damping_ratio * moved * rate, servo.max_torque]
        servos += [*servo.range, servo.armature]
    surfaces = np.zeros((MAX_SURFACES, 9))
    for k, part in enumerate(vehicle.surfaces):
        surfaces[k] = (
            *part.position,
            *part.normal,
            part.area,
            part.lift_slope,
            part.zero_lift_drag,
        )
    rest_twist = stroke.twist_offset + stroke.twist_amplitude * math.cos(stroke.twist_phase)
    floor_speed = PRESSURE_FLOOR_SPEED * math.hypot(_peak_sweep(vehicle), stroke.speed)
    return {
        row.SAMPLE_PERIOD: 1 / sample_rate,
        row.BEAT: sample_rate / stroke.frequency,
        row.MODEL: Aerodynamics[wing.polar.upper()],
        row.GRAVITY: air.gravity,
        row.DENSITY: air.density,
        row.BODY_MASS: vehicle.body.mass,
        row.BODY_INERTIA: vehicle.body.inertia,
        row.DRAG_AREA: vehicle.body.drag_area,
        row.SURFACES: surfaces.ravel(),
        row.REFERENCE_AREA: 2 * wing.area,
        row.PRESSURE_FLOOR: (air.density or Air().density) * floor_speed**2 / 2,
        row.DIVERGED_SPEED: max(DIVERGED_SPEEDS * vehicle.tip_speed, 1000.0),
        row.FREQUENCY_AUTHORITY: stroke.authority.frequency,
        row.STROKE: [getattr(stroke, name) for name in STROKE_PARAMETERS],
        row.STROKE_AUTHORITY: [getattr(stroke.authority, name) for name in STROKE_PARAMETERS],
        row.SETTLED: [stroke.bias + stroke.amplitude, rest_twist] * 2,
        row.SERVOS: servos,
        row.HINGE: wing.hinge,
        row.STROKE_AXIS: (math.sin(wing.stroke_plane), math.cos(wing.stroke_plane)),
        row.WING_MASS: (wing.mass, centre[0], centre[1]),
        row.WING_INERTIA: (inertia[0, 0], inertia[0, 1], inertia[1, 1]),
        row.POLAR: polar,
        row.STRIP: strips.ravel(),
        row.GYRATION_RADIUS: wing.gyration_radius,
    }


@inline
def derive(flat: Block, at: int) -> None:
    """Work out one vehicle's rows that follow from its air density and blade elements."""
    for j in (at, at + LANES):
        density = flat[j + row.AIR_DENSITY] = flat[at + row.DENSITY]
        total = (NOTHING, NOTHING, NOTHING)
        for index in range(STRIPS):
            part = element.added_inertia(get_strip(flat, j, index), density, get_polar(flat, j))
            total = mat_add(total, part)
        row.put_symmetric(flat, j + row.ADDED_INERTIA, total)
        # A wake that settles within a physics step is as good as settled, and must not outrun RK4.
        step = flat[at + row.SAMPLE_PERIOD] / flat[at + row.SUBSTEPS]
        flat[j + row.FASTEST_RATE] = 1.5 / step


@kernel
def derive_all(flat: Block) -> None:
    for n in range(len(flat) // row.SIZE * LANES):
        derive(pointer(flat, 0), row.origin(n))

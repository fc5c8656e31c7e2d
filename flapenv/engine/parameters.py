"""From a vehicle's description to the values of its fields."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.aero import blade_element as element
from flapenv.aero.polars import Polar, make_polar
from flapenv.aero.strips import cut
from flapenv.engine.layout import Indices
from flapenv.engine.memory import Memory
from flapenv.vehicles.tree import Blade, Tree
from flapenv.vehicles.vehicle import Air, Vehicle

PRESSURE_FLOOR_SPEED = 0.25  # of the nominal stroke's peak speed at the radius of gyration
# Our estimates, as stiff as the default step allows.
SERVO_STOP = 4.0  # times the servo's stiffness
STOP_FREQUENCY, STOP_DAMPING = 12.0, 0.4  # of any other stop: in wingbeats, and of critical
OVERFLOW = "the vehicle's numbers overflow single precision: are they in SI units?"
_FAR = 1e9  # rad: where a joint has no stop


def nominal_polar(vehicle: Vehicle, blade: Blade) -> Polar:
    """The wing's polar at the Reynolds and Rossby numbers of its nominal stroke."""
    sweep = _peak_sweep(vehicle, blade) * np.cos(np.arange(64) * np.pi / 32)
    flow = np.hypot(sweep, vehicle.stroke.speed)
    return make_polar(blade.outline, flow, sweep, vehicle.air.kinematic_viscosity)


def _peak_sweep(vehicle: Vehicle, blade: Blade) -> float:
    return 2 * math.pi * vehicle.stroke.frequency * blade.amplitude * blade.outline.gyration_radius


def _moved_inertia(tree: Tree, polars: Sequence[Polar], density: float) -> NDArray[np.float64]:
    """What each joint turns at angles of zero, with its armature and the entrained air."""
    added = np.zeros((len(tree.links), 6, 6))
    for wing, blade, polar in zip(tree.form.wings, tree.wings, polars, strict=True):
        own = np.sum(element.added_inertia(element.Strip(*cut(blade.outline).T), density, polar), 2)
        signs = np.array([1, wing.side, 1])
        added[wing.link][np.ix_(*[element.ENTRAINED] * 2)] = own * np.outer(signs, signs)
    return tree.joint_inertia(np.zeros(len(tree.joints)), added).diagonal()


def parameters(vehicle: Vehicle, sample_rate: float) -> dict[str, ArrayLike]:
    tree, stroke, air = vehicle.tree, vehicle.stroke, vehicle.air
    polars = {blade: nominal_polar(vehicle, blade) for blade in set(tree.wings)}
    moved = _moved_inertia(tree, [polars[blade] for blade in tree.wings], air.density)
    ringing = 2 * math.pi * STOP_FREQUENCY * stroke.frequency
    stops, gains = moved * ringing**2, []
    for k in tree.form.drives:
        servo = tree.joints[k].joint.servo
        assert servo is not None
        rate = 2 * math.pi * servo.bandwidth
        gains.append(
            (moved[k] * rate**2, 2 * servo.damping_ratio * moved[k] * rate, servo.max_torque)
        )
        stops[k] = SERVO_STOP * gains[-1][0]
    hinges, driven = tree.joints, tree.driven
    limits = np.clip([hinge.range for hinge in hinges], -_FAR, _FAR)
    rest = np.array([hinge.sign * hinge.joint.rest for hinge in hinges])
    settled = np.clip(rest, *limits.T)
    # At the end of the stroke, where the main wing rests.
    settled[tree.form.drives] = [h.wave[1] + h.wave[0] * math.cos(h.wave[2]) for h in driven]
    floor = PRESSURE_FLOOR_SPEED * math.hypot(_peak_sweep(vehicle, tree.wings[0]), stroke.speed)
    plates = [plate.surface for plate in tree.plates]
    return {
        "wing_length": vehicle.wing.length,
        "tip_speed": vehicle.tip_speed,
        "nominal_speed": stroke.speed,
        "nominal_mass": vehicle.mass,
        "settled_angle": settled,
        "settled_command": settled[tree.form.drives],
        "sample_period": 1 / sample_rate,
        "beat": sample_rate / stroke.frequency,
        "gravity": air.gravity,
        "density": air.density,
        "drag_area": vehicle.body.drag_area,
        "reference_area": sum(blade.outline.area for blade in tree.wings),
        "pressure_floor": (air.density or Air().density) * floor**2 / 2,
        "frequency_authority": stroke.authority.frequency,
        "offset": [link.position for link in tree.links],
        "orientation": [link.rotation for link in tree.links],
        "mass": [link.mass for link in tree.links],
        "centre": [link.centre for link in tree.links],
        "inertia": [link.inertia for link in tree.links],
        "limits": limits,
        "armature": [hinge.joint.armature for hinge in hinges],
        "spring": [hinge.joint.spring for hinge in hinges],
        "rest": rest,
        "damping": [hinge.joint.damping for hinge in hinges],
        "stop_stiffness": stops,
        "stop_damping": 2 * STOP_DAMPING * moved * ringing,
        "gains": [gain[:2] for gain in gains],
        "max_torque": [gain[2] for gain in gains],
        "wave": [hinge.wave for hinge in driven],
        "wave_authority": [hinge.authority for hinge in driven],
        "polar": [polars[blade] for blade in tree.wings],
        "strips": [cut(blade.outline).T for blade in tree.wings],
        "gyration_radius": [blade.outline.gyration_radius for blade in tree.wings],
        "plate_position": [plate.position for plate in tree.plates],
        "plate_axes": [plate.axes for plate in tree.plates],
        "plate_constants": [(p.area, p.lift_slope, p.zero_lift_drag) for p in plates],
    }


def tabulate(designs: Sequence[Vehicle], sample_rate: float) -> dict[str, NDArray[np.float64]]:
    """Each field's values, with a row for each design."""
    each = [parameters(design, sample_rate) for design in designs]
    table = {name: np.array([values[name] for values in each], float) for name in each[0]}
    if not all((np.abs(values) < 1e30).all() for values in table.values()):
        raise ValueError(OVERFLOW)
    return table


def fill(memory: Memory, table: dict[str, NDArray[np.float64]], kinds: Indices) -> None:
    """Make vehicle n the design `kinds[n]`, free and with no limit on its episode."""
    for name, values in table.items():
        shaped = values.reshape(len(values), *memory.shape_of(name))
        memory.set(name, shaped[kinds] if len(values) > 1 else shaped)
    for name, value in {"substeps": 1, "free": 1, "loaded": 1, "step_samples": 1}.items():
        memory.set(name, value)
    memory.set("sample_limit", np.inf)
    memory.set("ground", -np.inf)
    memory.set("attitude", [1, 0, 0, 0])
    memory.set("end", 0)

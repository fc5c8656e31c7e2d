"""From a vehicle's description to the values of its fields."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.aero import blade_element as element
from flapenv.aero import ground
from flapenv.aero.airframe import root_gaps
from flapenv.aero.polars import Polar, make_polar
from flapenv.aero.strips import cut, root_gain
from flapenv.aero.wing_flow import Strip
from flapenv.arrays import Floats, Indices
from flapenv.engine.memory import Memory
from flapenv.vehicles.tables import Air
from flapenv.vehicles.tree import Blade, Rigid, Tree
from flapenv.vehicles.vehicle import Vehicle

PRESSURE_FLOOR_SPEED = 0.25  # of the nominal stroke's peak speed at the radius of gyration
# Our estimates, as stiff as the default step allows.
SERVO_STOP = (3.0, 4.0)  # times the servo's stiffness: the less for a fast one, to spare steps
STOP_FREQUENCY, STOP_DAMPING = 12.0, 0.7  # of any other stop: in wingbeats, and of critical
# That damping grows with the overrun up to this many radians, as in Hunt and Crossley (1975). If it
# set in within one physics step, a strike would depend on where in the step it began.
STOP_DEPTH = 0.15
LATCH_FREQUENCY = 5.0  # of a crank in its glide lock, critically damped: in wingbeats
LATCH_THROTTLE = 0.02  # under which that lock holds
SLIP = 0.05  # dry friction is rounded off within this share of the nominal beat's angular rate
LINKAGE_DECAY = 2.0  # of the integrator's error in a linkage, in that angular rate
SOLID_DENSITY = 1200.0  # kg/m3: our estimate, of plastics, for a part that has no volume
OVERFLOW = "the vehicle's numbers overflow single precision: are they in SI units?"
_FAR = 1e9  # rad: where a joint has no stop


def _lifting_pair(blade: Blade, gap: float) -> tuple[float, float]:
    """The span and the area of a wing with its twin. A sealed root counts as more area."""
    wing = blade.whole
    area = float(cut(wing)[:, 1] @ root_gain(wing, gap))
    return (wing.length, area) if math.isinf(gap) else (2 * (gap + wing.length), 2 * area)


def _peak_sweep(vehicle: Vehicle, blade: Blade) -> float:
    return 2 * math.pi * vehicle.stroke.frequency * blade.amplitude * blade.whole.gyration_radius


def _moved_inertia(tree: Tree, polars: Sequence[Polar], density: float) -> NDArray[np.float64]:
    """The joints' mass matrix at angles of zero, with the entrained air and the followers."""
    added = np.zeros((len(tree.links), 6, 6))
    for wing, blade, polar in zip(tree.topology.wings, tree.wings, polars, strict=True):
        own = np.sum(element.added_inertia(Strip(*cut(blade.outline).T), density, polar), 2)
        signs = np.array([1, wing.side, 1])
        added[wing.link][np.ix_(*[element.ENTRAINED] * 2)] = own * np.outer(signs, signs)
    level = np.zeros(len(tree.joints))
    linked = tree.linkages(level)
    return linked.T @ tree.joint_inertia(level, added) @ linked


def _volume(link: Rigid, air: Air) -> float:
    return air.liquid * link.mass / SOLID_DENSITY if link.volume is None else link.volume


def _joints(vehicle: Vehicle, inertia: Floats) -> dict[str, ArrayLike]:
    """The parameters of the joints and their drives, given the joints' mass matrix."""
    tree = vehicle.tree
    beat = math.tau * vehicle.stroke.frequency
    topology = tree.topology
    hinges = tree.joints
    moved = inertia.diagonal()
    # A stop meets only the inertia that is left when the other joints give way.
    free = np.setdiff1d(range(len(hinges)), topology.followers)
    met = moved.copy()
    met[free] = 1 / np.linalg.inv(inertia[np.ix_(free, free)]).diagonal()
    ringing = STOP_FREQUENCY * beat
    stops = met * ringing**2
    gains = []
    for k, hinge in zip(topology.drives, tree.driven, strict=True):
        servo = hinge.joint.servo
        if servo:
            rate = math.tau * servo.bandwidth
            stiffness = moved[k] * rate**2
            gains.append((stiffness, 2 * servo.damping_ratio * moved[k] * rate, servo.max_torque))
            stops[k] = np.clip(moved[k] * ringing**2, *np.multiply(SERVO_STOP, stiffness))
        else:
            gains.append((*hinge.electrical_gains, _FAR))
    # At the end of the stroke, where the main wing rests and only a crank is moving.
    settled, ratios = tree.nominal_motion(math.pi / 2)
    turning = [
        k for k, joint in enumerate(topology.joints) if {k, joint.leader} & {*topology.cranks}
    ]
    caught = LATCH_FREQUENCY * beat
    springs, rests = np.transpose([hinge.spring for hinge in hinges])
    return {
        "settled_angle": settled,
        "settled_rate": beat * ratios * np.isin(range(len(hinges)), turning),
        "settled_command": [h.wave[1] + h.wave[0] * math.cos(h.wave[2]) for h in tree.driven],
        "limits": np.clip([hinge.range for hinge in hinges], -_FAR, _FAR),
        "armature": [hinge.armature for hinge in hinges],
        "spring": springs,
        "rest": rests,
        "damping": [hinge.joint.damping for hinge in hinges],
        "stop_stiffness": stops,
        "stop_damping": 2 * STOP_DAMPING * met * ringing,
        "gains": [gain[:2] for gain in gains],
        "max_torque": [gain[2] for gain in gains],
        "command_limits": [hinge.command_range for hinge in tree.driven],
        "wave": [hinge.wave for hinge in tree.driven],
        "wave_authority": [hinge.authority for hinge in tree.driven],
        "servo_efficiency": [h.joint.servo.efficiency for h in hinges if h.joint.servo],
        "friction": [
            (m.gear * m.friction, m.gear**2 * m.viscous_friction, 1 - m.efficiency, SLIP * beat)
            for m in filter(None, (hinge.motor for hinge in hinges))
        ],
        "droop": [h.joint.servo.droop for h in hinges if h.joint.servo and h.joint.servo.max_speed],
        "capacitance": [h.joint.actuator.capacitance for h in hinges if h.joint.actuator],
        "latch": [
            (h.glide_lock, h.armature * caught**2, 2 * h.armature * caught, h.motor.stall_torque)
            for h in hinges
            if h.glide_lock is not None and h.motor
        ],
        "steering": [ratios for hinge in hinges for ratios in hinge.steering],
        "overtones": [hinge.overtones for hinge in hinges if hinge.overtones],
        "linkage": [
            (hinges[k].ratio or hinges[k].motion[0], *hinges[k].motion[1:], LINKAGE_DECAY * beat)
            for k in topology.followers
        ],
        "battery": [
            (b.voltage, b.lowest_voltage, b.resistance, 3600 * b.capacity_ah, b.idle_power)
            for b in filter(None, [vehicle.battery])
        ],
    }


def parameters(vehicle: Vehicle, sample_rate: float) -> dict[str, ArrayLike]:
    """The values of one vehicle's parameter and setting fields, by name."""
    tree = vehicle.tree
    stroke = vehicle.stroke
    air = vehicle.air
    gaps = dict(zip(tree.wings, root_gaps(tree), strict=True))
    polars = {each: make_polar(each.whole, air.kinematic_viscosity, gaps[each]) for each in gaps}
    inertia = _moved_inertia(tree, [polars[blade] for blade in tree.wings], air.density)
    floor = PRESSURE_FLOOR_SPEED * math.hypot(_peak_sweep(vehicle, tree.wings[0]), stroke.speed)
    plates = [plate.surface for plate in tree.plates]
    return {
        "wing_length": vehicle.wing.length,
        "tip_speed": vehicle.tip_speed,
        "nominal_speed": stroke.speed,
        "nominal_mass": vehicle.mass,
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
        "volume": [_volume(link, air) for link in tree.links],
        "volume_centre": [link.volume_centre for link in tree.links],
        **_joints(vehicle, inertia),
        "polar": [polars[blade] for blade in tree.wings],
        "strips": [cut(blade.outline).T for blade in tree.wings],
        "gyration_radius": [blade.outline.gyration_radius for blade in tree.wings],
        "root_gain": [root_gain(blade.whole, gaps[blade], blade.outline) for blade in tree.wings],
        "lifting_pair": [_lifting_pair(blade, gaps[blade]) for blade in tree.wings],
        "plate_position": [plate.position for plate in tree.plates],
        "plate_axes": [plate.axes for plate in tree.plates],
        "plate_constants": [(p.area, p.lift_slope, p.zero_lift_drag) for p in plates],
    }


def tabulate(designs: Sequence[Vehicle], sample_rate: float) -> dict[str, NDArray[np.float64]]:
    """Each field's values, with a row for each design."""
    each = [parameters(design, sample_rate) for design in designs]
    table = {name: np.array([values[name] for values in each], float) for name in each[0]}
    if not (np.abs(np.concatenate(list(table.values()), axis=None)) < 1e30).all():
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
    memory.set("floor", -ground.FAR)
    memory.set("attitude", [1, 0, 0, 0])
    memory.set("end", 0)

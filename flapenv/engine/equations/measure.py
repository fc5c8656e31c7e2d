"""What is read off the state once a sample: loads, power and coefficients."""

import math

import casadi as ca

from flapenv.engine.equations.drives import electrical_power, supply_share
from flapenv.engine.equations.kinematics import Frame, accelerations, body_to_world, frames
from flapenv.engine.equations.loads import (
    added_mass,
    drag,
    element_load,
    entrained_bias,
    ground_effect,
    handed,
    wing_motion,
)
from flapenv.engine.equations.symbols import SX, Symbols


def blade_loads(s: Symbols, links: list[Frame]) -> list[SX]:
    """The blade elements' (moment, force) on each wing, in its own axes, with its added mass."""
    body = ca.vertcat(s.angular_acceleration, body_to_world(s.attitude).T @ s.acceleration)
    rates, loads = accelerations(s, links, body, s.joint_acceleration), []
    for k, wing in enumerate(s.topology.wings):
        resisting = added_mass(s, k) @ (rates[wing.link] + entrained_bias(links[wing.link]))
        loads.append(element_load(s.element_load[k]) - handed(wing.side) * resisting)
    return loads


def coefficients(s: Symbols, forces: list[SX], pressure: SX) -> list[SX]:
    """`cz`, from each wing's force in world axes."""
    left, right = (
        sum(
            force[2]
            for force, wing in zip(forces, s.topology.wings, strict=True)
            if wing.side == side
        )
        / (pressure * s.reference_area)
        for side in (1, -1)
    )
    return [left, right, left + right]


def measure(s: Symbols) -> dict[str, SX]:
    links, to_world = frames(s), body_to_world(s.attitude)
    forces, moments, flows, powers = [], [], [], []
    for k, (wing, own) in enumerate(zip(s.topology.wings, blade_loads(s, links), strict=True)):
        link, radius = links[wing.link], s.gyration_radius[k]
        load = handed(wing.side) * (own + ca.vertcat(s.residual_moment[k], s.residual_force[k]))
        moments.append(to_world @ (link.to_body @ load[:3]))
        forces.append(to_world @ (link.to_body @ load[3:]))
        powers.append(-ca.dot(load, ca.vertcat(link.spin, link.velocity)))
        velocity, spin = wing_motion(link, wing.side)
        flows.append(ca.vertcat(velocity[0] - spin[2] * radius, velocity[2] + spin[0] * radius))
    speeds = [ca.norm_2(flow) for flow in flows]
    pressure = ca.fmax(s.density / (2 * len(speeds) ** 2) * sum(speeds) ** 2, s.pressure_floor)
    on_body = s.tail_load[3:] + s.residual_force_body + drag(s, links[0])
    return {
        "wing_force": forces,
        "wing_moment": moments,
        "force": sum(forces),
        "force_body": to_world @ on_body,
        "angle_of_attack": [ca.atan2(-flow[1], flow[0]) for flow in flows],
        "flow_speed": speeds,
        "ground_effect": ground_effect(s, links, to_world[2, :].T),
        "dynamic_pressure": [s.density / 2 * ca.sumsqr(flow) for flow in flows],
        "reference_pressure": pressure,
        "cz": coefficients(s, forces, pressure),
        "aerodynamic_power": sum(powers),
        "servo_power": ca.sum1(ca.fmax(s.torque * s.rate[s.topology.drives], 0)),
        "electrical_power": electrical_power(s),
        "supply": [battery[0] * supply_share(s) for battery in s.battery],
        "specific_force": to_world.T @ s.acceleration - links[0].gravity,
    }


def clocks(s: Symbols) -> dict[str, SX]:
    """What follows from the sample count and the stroke generator alone."""
    elapsed = (s.clock - s.goal_start) * s.sample_period
    constant, linear, square, cube = (s.goal_cubic[k : k + 3] for k in range(0, 12, 3))
    pacer = s.topology.pacer
    return {
        "time": s.clock * s.sample_period,
        "stroke_phase": math.tau / s.beat * s.phase if pacer is None else s.angle[pacer],
        "goal": constant + elapsed * (linear + elapsed * (square + elapsed * cube)),
        "goal_velocity": linear + elapsed * (2 * square + 3 * elapsed * cube),
        "goal_acceleration": 2 * square + 6 * elapsed * cube,
    }

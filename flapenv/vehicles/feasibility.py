"""Mechanisms that could not move are refused here, by name."""

import math

import numpy as np

from flapenv.vehicles.drives import MAX_SPLIT_CYCLE
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.tree import Tree


def check_inertia(tree: Tree) -> None:
    """Refuse a joint that turns no inertia.

    It works from the tips inwards, since a free joint further out takes its own inertia away.
    """
    for pose in (0.0, 0.3):
        matrix = tree.joint_inertia(np.full(len(tree.joints), pose))
        whole = matrix.diagonal().copy()
        for k in reversed(range(len(matrix))):
            if not matrix[k, k] > 1e-7 * whole[k] or whole[k] < 1e-14 * whole.max():
                raise ValueError(
                    f"the joint {tree.topology.joints[k].name} turns no inertia of its own: give "
                    "its link a mass and an inertia, or give the joint an armature"
                )
            matrix -= np.outer(matrix[:, k], matrix[k] / matrix[k, k])


def check_drives(vehicle: VehicleTables, tree: Tree) -> None:
    for k, (form, hinge) in enumerate(zip(tree.topology.joints, tree.joints, strict=True)):
        if hinge.motor and vehicle.battery and hinge.motor.max_voltage > vehicle.battery.voltage:
            raise ValueError(
                f"the motor of {form.name} has a max_voltage of {hinge.motor.max_voltage:g} V, "
                f"and the battery gives {vehicle.battery.voltage:g} V"
            )
        if form.leader is not None:
            _check_travel(tree, k, form.leader)
        if form.drive == "crank":
            _check_crank(vehicle, tree, k)
        if form.steerers and form.stops:
            _check_slack(tree, k)
    if vehicle.inputs:
        _check_mixing(vehicle, tree)


def _check_slack(tree: Tree, joint: int) -> None:
    """Refuse steering that can push a joint's stops past each other."""
    form, hinge = tree.topology.joints[joint], tree.joints[joint]
    gap = hinge.range[1] - hinge.range[0]
    for steerer, (_, _, slack) in zip(form.steerers, hinge.steering, strict=True):
        gap += 2 * min(slack * end for end in tree.joints[steerer].range)
    if gap < 0:
        raise ValueError(
            f"the steering of {form.name} would take its stops {math.degrees(-gap):.3g} degrees "
            "past each other: lower its slack_ratio"
        )


def _check_mixing(vehicle: VehicleTables, tree: Tree) -> None:
    """Refuse inputs that together could stop the beat, or leave one half of it no time."""
    topology = tree.topology
    most = dict(zip(topology.setting_names, np.abs(topology.mixer()).sum(axis=1), strict=True))
    slowing = most.get("frequency", 0) * vehicle.stroke.authority.frequency
    if slowing >= 1:
        raise ValueError(f"the inputs together can lower the frequency by {slowing:.0%}")
    for k, hinge in zip(topology.drives, tree.driven, strict=True):
        name = topology.joints[k].wave[3]
        if name and most[name] * hinge.authority[3] > MAX_SPLIT_CYCLE + 1e-9:
            raise ValueError(f"the inputs together take {name} past {MAX_SPLIT_CYCLE} of a beat")


def _check_travel(tree: Tree, follower: int, leader: int) -> None:
    """Refuse a leader that takes its follower, which has no stops, outside its range."""
    hinge = tree.joints[follower]
    ends = tree.travel(follower)
    if min(ends) < hinge.range[0] - 1e-9 or max(ends) > hinge.range[1] + 1e-9:
        raise ValueError(
            f"{tree.topology.joints[leader].name} cannot turn all the way: it would take "
            f"{tree.topology.joints[follower].name} from {math.degrees(min(ends)):.4g} to "
            f"{math.degrees(max(ends)):.4g} degrees, outside that joint's range"
        )


def _check_crank(vehicle: VehicleTables, tree: Tree, crank: int) -> None:
    name = tree.topology.joints[crank].name
    motor = tree.joints[crank].motor
    assert motor is not None
    moved = [k for k, joint in enumerate(tree.topology.joints) if joint.leader == crank]
    if not any(tree.joints[k].motion[0] for k in moved):
        raise ValueError(f"{name} moves nothing: give a joint with a stroke `follows` and its name")
    springs, rests = np.transpose([tree.joints[k].spring for k in moved])
    poses = map(tree.nominal_motion, np.linspace(0, math.tau, 72))
    load = max(springs * (angles[moved] - rests) @ ratios[moved] for angles, ratios in poses)
    if load >= motor.stall_torque:
        raise ValueError(
            f"{name} cannot turn: the springs that it winds take {load:.3g} N m, and its motor "
            f"stalls at {motor.stall_torque:.3g} N m"
        )
    fastest = motor.max_voltage / (math.tau * motor.gear * motor.torque_constant)
    if fastest < vehicle.stroke.frequency:
        raise ValueError(
            f"{name} cannot turn at the stroke's {vehicle.stroke.frequency:g} Hz: even unloaded "
            f"it reaches {fastest:.3g} Hz. Check its gear, torque_constant and max_voltage"
        )

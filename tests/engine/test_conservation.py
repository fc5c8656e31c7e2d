"""The equations of motion against conservation laws, computed here from the logged state alone."""

import numpy as np
import pytest
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

import flapenv

FLIERS = ["ornithopter", "hummingbird", "hawkmoth"]


def vectors(episode, name, axes="xyz"):
    return np.column_stack([episode[f"{name}_{axis}"].values.astype(float) for axis in axes])


@pytest.fixture
def fly(record):
    def run(vehicle, steps=20, **keywords):
        random, start = np.random.default_rng(0), {"velocity": [vehicle.stroke.speed, 0, 0]}
        keywords |= {"vehicle": vehicle, "action": "wingbeat", "start": start, "steps": steps}
        return record("FlapKAD-v0", lambda _: random.uniform(-0.2, 0.2, 11), **keywords)

    return run


def momenta(vehicle, episode):
    """The centre of mass, linear momentum, and angular momentum about that centre."""
    body = Rotation.from_quat(vectors(episode, "attitude", "xyzw"))
    position = vectors(episode, "position")
    velocity = np.column_stack([vectors(episode, "velocity", "xy"), episode.vertical_velocity])
    rates = vectors(episode, "angular_velocity")
    spin, wing = body.apply(rates), vehicle.wing
    parts = [(vehicle.body.mass, position, velocity, body.apply(rates * vehicle.body.inertia))]
    centre, inertia = wing.mass_properties()
    for side, y in (("left", 1), ("right", -1)):
        mirror = np.array([1, y, 1])
        flap, twist = (episode[f"{joint}_{side}"].values[:, None] for joint in ("flap", "twist"))
        tilted = body * Rotation.from_rotvec([0, wing.stroke_plane - np.pi / 2, 0])
        flapped = tilted * Rotation.from_rotvec(flap * [1, 0, 0])
        frame = flapped * Rotation.from_rotvec(twist * [0, -1, 0])
        own = spin + tilted.apply(episode[f"flap_{side}_rate"].values[:, None] * [1, 0, 0])
        own += flapped.apply(episode[f"twist_{side}_rate"].values[:, None] * [0, -1, 0])
        hinge, arm = body.apply(wing.hinge * mirror), frame.apply(centre * mirror)
        moving = velocity + np.cross(spin, hinge) + np.cross(own, arm)
        turning = frame.apply(frame.inv().apply(own) @ (inertia * np.outer(mirror, mirror)))
        parts.append((wing.mass, position + hinge + arm, moving, turning))
    middle = sum(mass * at for mass, at, _, _ in parts) / vehicle.mass
    linear = sum(mass * moving for mass, _, moving, _ in parts)
    angular = sum(m * np.cross(at - middle, moving) + own for m, at, moving, own in parts)
    return middle, linear, angular


@pytest.mark.parametrize("name", FLIERS)
def test_flapping_in_vacuum_makes_no_force(fly, name):
    vehicle = flapenv.load_vehicle(name)
    episode = fly(vehicle.replace(air={"density": 0, "gravity": 0}))
    _, linear, angular = momenta(vehicle, episode)
    seconds = float(episode.time[-1])
    assert len(linear) > 200 and np.ptp(episode.angular_velocity_x.values) > 0.1
    assert np.abs(linear - linear[0]).max() / seconds < 1e-3 * vehicle.weight
    assert (
        np.abs(angular - angular[0]).max() / seconds < 1e-3 * vehicle.weight * vehicle.wing.length
    )


@pytest.mark.parametrize("name", FLIERS)
def test_logged_forces_are_the_ones_that_moved_the_vehicle(fly, name):
    vehicle = flapenv.load_vehicle(name)
    episode = fly(vehicle, steps=6, sample_rate=960 * vehicle.stroke.frequency, duration=1)
    _, linear, _ = momenta(vehicle, episode)
    force = sum(vectors(episode, f"force_{part}") for part in ("left", "right", "body"))
    force[:, 2] -= vehicle.weight
    impulse = cumulative_trapezoid(force, episode.time.values, axis=0, initial=0)
    assert np.abs(linear - linear[0] - impulse).max() < 0.002 * np.abs(impulse).max()

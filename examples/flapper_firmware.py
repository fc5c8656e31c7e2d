"""Fly the Flapper under its firmware's attitude loops, with the published gains and mixer.

They are those of github.com/bitcraze/crazyflie-firmware, in its degrees and its 16-bit counts. The
thrust is held, as a pilot's stick would hold it.
"""

import gymnasium as gym
import numpy as np

import flapenv

ANGLE_P, ANGLE_D = np.array([10, 13, 8]), np.array([0.2, 1.0, 0.35])  # roll, pitch, yaw
RATE_P, FEED_FORWARD = np.array([50, 50, 80]), np.array([0, 0, 220])
LOW_PASS_HZ = np.array([20, 20, 5])
FULL, THRUST = 65535, 33800


class Attitude(flapenv.Task):
    def observe(self, state):
        return {"rotation": state.rotation, "spin": state.angular_velocity}

    def reward(self, state):
        return 0


def fly(targets, seconds=3.0, vehicle="flapper"):
    """The roll, pitch and yaw in degrees at each step, holding each target for `seconds`."""
    rate, steps = 48 * 12.9, round(seconds * 48 * 12.9)
    settings = {"action": "angles", "control_rate": rate, "duration": len(targets) * seconds + 1}
    env = gym.make("FlapTask-v0", task=Attitude, vehicle=vehicle, **settings)
    seen, _ = env.reset(seed=0)
    smoothing = 1 - np.exp(-2 * np.pi * LOW_PASS_HZ / rate)
    counts, angles = np.zeros(3), [np.degrees(seen[:3])]
    for target in np.repeat(targets, steps, axis=0):
        angle, spin = np.degrees(seen[:3]), np.degrees(seen[3:])
        wanted = ANGLE_P * (target - angle) - ANGLE_D * (angle - angles[-1]) * rate
        counts += smoothing * (RATE_P * (wanted - spin) + FEED_FORWARD * wanted - counts)
        roll, pitch, yaw = counts.clip(-FULL / 2, FULL / 2)
        motors = THRUST + 0.5 * np.array([roll, -roll])
        # The dihedral and yaw servos, then the left and right motors, each from -1 to 1.
        action = 2 / FULL * np.array([0.4 * pitch, -yaw, *(motors - FULL / 2)])
        seen, *_ = env.step(action.clip(-1, 1))
        angles.append(angle)
    return np.reshape(angles[1:], (len(targets), steps, 3))


if __name__ == "__main__":
    asked = [(0, 0, 0), (15, 0, 0), (0, 15, 0), (0, 0, 45)]
    for target, flight in zip(asked, fly(asked), strict=True):
        print("asked for", target, "and held", flight[-300:].mean(axis=0).round(1))

"""Add tail downwash to the blade elements, and see what it does to the ornithopter's flight."""

import dataclasses

import gymnasium as gym
import numpy as np

import flapenv  # noqa: F401  (registers the envs)


class Downwash:
    """The tail flies in the downwash of an elliptic wing that carries the mean lift."""

    def reset(self, mask):
        self.lift = np.where(mask, 0.0, getattr(self, "lift", 0.0))

    def __call__(self, motion):
        loads, tail = motion.blade_element, motion.surfaces[0]
        lift = loads.wing_force[..., 2].sum(axis=1)
        self.lift += motion.active * (lift - self.lift) * motion.dt / 0.2
        # The angle is 2 L / (pi q span^2), and the tail loses q x area x slope times that.
        lost = 2 * self.lift * tail.area * tail.lift_slope / (np.pi * (2 * motion.wing.length) ** 2)
        force = -lost[:, None] * motion.body_axes[:, 2]
        moment = np.cross(np.asarray(tail.position) @ motion.body_axes, force)
        return dataclasses.replace(
            loads, tail_force=loads.tail_force + force, tail_moment=loads.tail_moment + moment
        )


for name, aero in (("Without downwash", "blade-element"), ("With it", Downwash())):
    env = gym.make("FlapCruise-v0", aero=aero, duration=3.0)
    observation, info = env.reset(seed=0)
    while "end_reason" not in info:
        observation, reward, terminated, truncated, info = env.step(np.zeros(11))
    speed = observation[env.unwrapped.observation_names.index("velocity_error_x")]
    print(f"{name}, it ends by {info['end_reason']}, {speed:+.2f} m/s from its nominal speed.")

"""A task of your own: roll through a whole turn, and then hover again.

flapenv rl train examples/own_task.py:Flip --out flip
flapenv rl evaluate flip --task examples/own_task.py:Flip
"""

import numpy as np

import flapenv


class Flip(flapenv.Task):
    """Success is to end one whole turn on, within 15 degrees of upright and slower than 0.3 m/s."""

    duration = 2.5
    variables = {"turned": 0.0}  # noqa: RUF012  (the roll so far, which goes on past 180 degrees)

    def start(self, state, random):
        return {"velocity": random.ball(0.2), "angular_velocity": random.ball(1.0)}

    def update(self, state):
        return {"turned": np.unwrap([state.turned, state.rotation[:, 0]], axis=0)[1]}

    def observe(self, state):
        return {
            "turned": state.turned,
            "up": state.body_axes[:, :, 2],  # in body axes, like the next two
            "velocity": np.matvec(state.body_axes, state.mean.velocity),
            "spin": state.angular_velocity,
            "phase": np.cos(state.stroke_phase),
        }

    def reward(self, state):
        progress = np.maximum(0, 1 - abs(state.turned / (2 * np.pi) - 1))
        return {"progress": progress, "settled": progress**4 / (1 + self.error(state))}

    def end(self, state):
        far = np.linalg.norm(state.position, axis=1) > 3
        return {"too_far": far, "nose_not_level": abs(state.rotation[:, 1]) > np.radians(60)}

    def error(self, state):
        tilt = np.hypot(state.turned - 2 * np.pi, state.rotation[:, 1]) / np.radians(15)
        return np.maximum(tilt, np.linalg.norm(state.mean.velocity, axis=1) / 0.3)

    def tolerance(self, vehicle):
        return 1.0

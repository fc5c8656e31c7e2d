"""Your own Torch module as the dynamics: a beat-averaged hummingbird, fitted and then flown.

python examples/own_dynamics.py
"""

import gymnasium as gym
import numpy as np
import torch

import flapenv


class Averaged(torch.nn.Module):
    """The env calls this once a sample, with a dict of tensors that have a row for each vehicle.

    It gets `air_velocity`, `angular_velocity` and `up` in body axes, and `action`, `command`,
    `stroke_phase`, `dt` and `memory`. The env adds gravity, and integrates the motion.
    """

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3 + 3 + 11, 6)

    def forward(self, state):
        inputs = torch.cat([state["air_velocity"], state["angular_velocity"], state["action"]], 1)
        force, turning = self.linear(inputs).chunk(2, dim=1)
        return {
            "specific_force": force,  # m/s2, body axes
            "angular_acceleration": turning,  # rad/s2
            "novelty": state["air_velocity"].norm(dim=1) / 2.0,  # over 1 is out of range
        }


def fitted():
    """By least squares on whole wingbeats of noisy hover in the physics."""
    envs = gym.make_vec("FlapHover-v0", 256, wind=True, control_rate=34)
    pilot, (observations, _) = flapenv.controller("classic", envs, gain=0.2), envs.reset(seed=0)
    random, inputs, targets = np.random.default_rng(0), [], []
    for beat in range(10):
        before = envs.unwrapped.state
        actions = (pilot(observations) + 0.1 * random.normal(size=(256, 11))).clip(-1, 1)
        observations, after = envs.step(actions)[0], envs.unwrapped.state
        if beat:  # the first starts from rest
            air = np.matvec(before.body_axes, after.mean.velocity - before.wind)
            spin = (after.rotation - before.rotation) / envs.unwrapped.dt
            inputs.append(np.hstack([air, spin, actions, np.ones((256, 1))]))
            targets.append(np.hstack([after.mean.specific_force, spin]))
    # A beat's mean spin is free of the stroke's ripple. Its change is spread over two beats.
    inputs, targets = np.array(inputs), np.array(targets)
    turning = np.diff(targets[..., 3:], axis=0) / envs.unwrapped.dt
    targets = np.dstack([(targets[1:] + targets[:-1])[..., :3] / 2, turning]).reshape(-1, 6)
    weights = np.linalg.lstsq((inputs[1:] + inputs[:-1]).reshape(-1, 18) / 2, targets)[0]
    model = Averaged()
    weights = torch.from_numpy(weights)
    model.linear.load_state_dict({"weight": weights[:-1].T, "bias": weights[-1]})
    return model


def main():
    for label, surrogate in (("physics", None), ("own module", fitted())):
        envs = gym.make_vec("FlapHover-v0", 8, surrogate=surrogate, wind=True, duration=0.5)
        pilot, (observations, _) = flapenv.controller("classic", envs, gain=0.2), envs.reset(seed=1)
        returns = np.zeros(8)
        for _ in range(34):
            observations, rewards, *_ = envs.step(pilot(observations))
            returns += rewards
        print(f"{label:12} mean return {returns.mean():.1f}")


if __name__ == "__main__":
    main()

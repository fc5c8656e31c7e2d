"""Learned models in flight: as loads and as dynamics, then a control model on top of them.

python examples/surrogate_in_the_loop.py
"""

import gymnasium as gym
import numpy as np

import flapenv


def cruise(**physics):
    """The mean action with which the classic controller holds its height, and the last info."""
    env = gym.make("FlapCruise-v0", wind=True, duration=3.0, **physics)
    pilot, (observation, _) = flapenv.controller("classic", env), env.reset(seed=0)
    actions, done = [], False
    while not done:
        actions.append(pilot(observation))
        observation, _, terminated, truncated, info = env.step(actions[-1])
        done = terminated or truncated
    return dict(zip(env.unwrapped.action_names, np.mean(actions, axis=0), strict=True)), info


def climb(rates, **physics):
    """The mean vertical velocity that the control model reaches for each wanted one."""
    reference = np.tile(np.reshape(rates, (-1, 1)), 470)
    envs = gym.make_vec("FlapKAD-v0", len(rates), reference=reference, **physics)
    pilot, (observations, _) = flapenv.controller("inverse", envs), envs.reset(seed=0)
    column, seen = envs.unwrapped.observation_names.index("vertical_velocity"), []
    for _ in range(8 * 48):
        observations = envs.step(pilot(observations))[0]
        seen.append(observations[:, column])
    return np.mean(seen[4 * 48 :], axis=0)


def main():
    print("Mean twist-offset action in a gusty cruise:")
    for label, physics in (
        ("vortex lattice", {"aero": "vortex-lattice"}),
        ("load model", {"surrogate": "ornithopter-wake"}),
        ("blade elements", {}),
        ("dynamics model", {"surrogate": "ornithopter-dynamics"}),
    ):
        mean, info = cruise(**physics)
        score = info.get("out_of_distribution")
        remark = "" if score is None else f"  (out-of-distribution score {score:.2f})"
        print(f"  {label:20} {mean['twist_offset_left']:+.3f}{remark}")

    rates = [-0.4, 0.0, 0.4]
    print(f"Vertical velocity in m/s, when {rates} is wanted:")
    for surrogate in (None, "ornithopter-dynamics", "ornithopter-wake", "ornithopter-forward"):
        print(f"  {surrogate or 'blade elements':20} {climb(rates, surrogate=surrogate).round(2)}")


if __name__ == "__main__":
    main()

"""Over ten million steps of random and extreme actions, on every task, preset and action mode."""

import itertools
import resource
from collections import Counter

import gymnasium as gym
import numpy as np
from envs import EVERYTHING

import flapenv
from flapenv.vehicles.files import PRESETS

ENVS, STEPS = 128, 800


def resident_mb():
    with open("/proc/self/statm") as file:  # noqa: PTH123
        return int(file.read().split()[1]) * resource.getpagesize() / 2**20


def measure():
    random, endings, growth, steps = np.random.default_rng(0), Counter(), 0.0, 0
    fliers = [name for name in PRESETS if not flapenv.load_vehicle(name).cannot_fly]
    for task, vehicle, action in itertools.product(flapenv.ENV_IDS, fliers, ("angles", "wingbeat")):
        keywords = EVERYTHING | ({"speed": 3.0} if task == "FlapCruise-v0" else {})
        envs = gym.make_vec(task, ENVS, vehicle=vehicle, action=action, **keywords)
        envs.reset(seed=0)
        # From gentle to far out of range, and from new at each step to held for a hundred.
        reach = np.geomspace(0.01, 1e6, ENVS)[:, None]
        renewal = random.permutation(np.geomspace(0.01, 1, ENVS))[:, None]
        actions = np.zeros(envs.action_space.shape)
        for step in range(STEPS):
            new = reach * random.uniform(-1, 1, actions.shape)
            actions = np.where(random.random((ENVS, 1)) < renewal, new, actions)
            observations, rewards, terminated, truncated, info = envs.step(actions)
            assert np.isfinite(observations).all() and ((rewards >= 0) & (rewards <= 1)).all()
            if (ended := terminated | truncated).any():
                endings.update(info["end_reason"][ended])
            if step == STEPS // 4:
                before = resident_mb()
        growth, steps = max(growth, resident_mb() - before), steps + ENVS * STEPS
    figures = {"steps": steps, "largest growth of memory in an env, MB": growth}
    return figures | {f"ended by {name}": count for name, count in endings.items()}


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<48}{value:,.8g}")

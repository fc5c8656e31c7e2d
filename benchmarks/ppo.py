"""PPO's throughput on hover, against the same PPO on a VecEnv that does nothing."""

import time

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from flapenv.rl import make_sb3_env
from flapenv.rl.recipes import Recipe

ROUNDS = 8


class Idle(VecEnv):
    """Hands back one recorded batch of observations, and never ends an episode."""

    def __init__(self, like):
        self._observations = like.reset()
        self._rewards = np.random.default_rng(0).random(like.num_envs, np.float32)
        super().__init__(like.num_envs, like.observation_space, like.action_space)

    def reset(self):
        return self._observations

    def step_wait(self):
        infos = [{} for _ in range(self.num_envs)]
        return self._observations, self._rewards.copy(), np.zeros(self.num_envs, bool), infos

    def get_attr(self, name, indices=None):
        return [None] * self.num_envs

    def _nothing(self, *arguments, **keywords):
        pass

    step_async = close = set_attr = env_method = env_is_wrapped = _nothing


def measure(clock=time.perf_counter, threads=None):
    """Stock PPO with the hover recipe's sizes. It is untrained, so it crashes and resets often."""
    recipe, before = Recipe(), torch.get_num_threads()
    torch.set_num_threads(1)
    hover = make_sb3_env("FlapHover-v0", recipe.num_envs, seed=0, threads=threads)
    sizes = {"n_steps": recipe.rollout_steps, "batch_size": recipe.batch_size}
    models = [
        PPO("MlpPolicy", env, n_epochs=recipe.passes, seed=0, device="cpu", **sizes)
        for env in (hover, Idle(hover))
    ]
    steps, seconds = recipe.num_envs * recipe.rollout_steps, np.zeros((1 + ROUNDS, 2))
    for model in models:
        model.set_logger(Logger(None, []))
    for turn, k in np.ndindex(seconds.shape):  # in turns, so that both meet the same machine
        began = clock()
        models[k].learn(steps, reset_num_timesteps=False)
        seconds[turn, k] = clock() - began
    torch.set_num_threads(before)
    flying, idle = steps / np.median(seconds[1:], axis=0)
    return {
        "PPO on hover, steps/s": flying,
        "PPO on a do-nothing VecEnv, steps/s": idle,
        "PPO on hover over do-nothing": flying / idle,
    }


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name}: {value:,.3f}")

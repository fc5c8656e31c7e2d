"""Fly a batch of hummingbirds through gusts under the classic controller."""

import gymnasium as gym

import flapenv

envs = gym.make_vec("FlapHover-v0", num_envs=64, wind=True, sensors=True, randomize=True)
pilot = flapenv.controller("classic", envs)
observations, info = envs.reset(seed=0)
for _ in range(round(3 / envs.unwrapped.dt)):
    observations, rewards, terminated, truncated, info = envs.step(pilot(observations))
print(f"After 3 s they are {100 * info['tracking_error'].mean():.1f} cm from the target.")

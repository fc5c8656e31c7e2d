"""Trim a robot from its TOML file, then fly it round a figure-eight."""

from pathlib import Path

import gymnasium as gym

import flapenv

robot = flapenv.load_vehicle(Path(__file__).with_name("my_robot.toml"))
hover = flapenv.trim(robot)
print(f"It hovers on {hover.servo_power:.2f} W. Its least stable mode: {hover.modes[0].kind}.")

env = gym.make("FlapTrack-v0", vehicle=robot, path="figure-eight")
pilot = flapenv.controller("classic", env)
observation, info = env.reset(seed=0)
while "end_reason" not in info:
    observation, reward, terminated, truncated, info = env.step(pilot(observation))
print(f"It ends by {info['end_reason']}, {100 * info['tracking_error']:.1f} cm from the target.")

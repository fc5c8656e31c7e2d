"""Every way to fly, at three batch sizes, on a vehicle and settings that nothing was tuned for.

Each figure is simulated seconds per wall second, over those of `mujoco.batch` at the same size.
"""

import itertools
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from envs import EVERYTHING, THREADS, mujoco_rate, seconds_per_call, stepper

import flapenv
from flapenv.rl import make_sb3_env

ROBOT = Path(__file__).parents[1] / "examples" / "my_robot.toml"
PAPER = ["flap_left", "twist_left", "cz_*", "vertical_velocity"]
LOOP = {"sensor_delay_ms": 3, "downlink": {"delay_ms": 8, "jitter_ms": 4, "loss": 0.02}}


def piloted(envs):
    pilot, seen = flapenv.controller("classic", envs), [envs.reset(seed=0)[0]]

    def step():
        seen[0], _, terminated, truncated, _ = envs.step(pilot(seen[0]))
        pilot.reset(terminated | truncated)

    return step


def ways(count, paths):
    """Each one's name, vehicle, env and step."""
    task, keywords = "FlapTrack-v0", {"vehicle": ROBOT, "duration": 1.0, **EVERYTHING}
    shape = (count, 11)
    if count == 1:
        env = gym.make(task, **keywords)
        yield "gym.make", ROBOT, env, stepper(env, (11,))
    env = gym.make_vec(task, count, **keywords)
    yield "make_vec", ROBOT, env, stepper(env, shape)
    env = gym.make_vec(task, count, loop=LOOP, **keywords)
    yield "loop delays", ROBOT, env, stepper(env, shape)
    env = gym.make_vec(task, count, autoreset_mode="SameStep", **keywords)
    yield "classic controller", ROBOT, env, piloted(env)
    env = flapenv.Record(gym.make_vec(task, count, **keywords), next(paths))
    yield "recording every env", ROBOT, env, stepper(env, shape)
    env = flapenv.Record(gym.make_vec(task, count, **keywords), next(paths), channels=PAPER)
    yield "recording the paper's channels", ROBOT, env, stepper(env, shape)
    sb3, actions = make_sb3_env(task, count, **keywords), np.zeros(shape, np.float32)
    sb3.reset()
    yield "SB3", ROBOT, sb3, lambda: sb3.step(actions)
    env = gym.make_vec("FlapCruise-v0", count, surrogate="ornithopter-wake", wind=True)
    yield "load model", "ornithopter", env, stepper(env, shape)
    env = gym.make_vec("FlapHover-v0", count, surrogate="hummingbird-flow", wind=True)
    yield "load model of the flow", "hummingbird", env, stepper(env, shape)
    env = gym.make_vec("FlapKAD-v0", count, surrogate="ornithopter-forward", action="wingbeat")
    env.reset(seed=0)
    yield "forward model", "ornithopter", env, lambda: env.step(actions)


def seconds_until_stored(env, step, budget=6.0):
    """A step's share of a long run and its close, since another thread writes the episodes."""
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < budget:
        step()
        count += 1
    env.close()
    return (time.perf_counter() - began) / count


def measure():
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        paths = (Path(folder, f"{k}.zarr") for k in itertools.count())
        for count in (1, 64, 4096):
            vehicles = (ROBOT, "ornithopter", "hummingbird")
            peers = {v: mujoco_rate(v, count, min(THREADS, count)) for v in vehicles}
            for name, vehicle, env, step in ways(count, paths):
                recording = name.startswith("recording")
                seconds = seconds_until_stored(env, step) if recording else seconds_per_call(step)
                rate = count * env.unwrapped.dt / seconds
                figures[f"{name} x{count} over mujoco"] = rate / peers[vehicle]
                env.close()
    return dict(sorted(figures.items(), key=lambda figure: figure[1]))  # the worst first


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<50}{value:.3g}")

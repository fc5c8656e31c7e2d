"""A timing sweep as one batch, and what a loop's delays cost beside the bare vector env."""

import tempfile
import time

import gymnasium as gym
from envs import seconds_per_call, stepper

import flapenv

SENSING = {"sensor_delay_ms": 3, "uplink": {"delay_ms": 2, "jitter_ms": 2, "loss": 0.05}}
ACTING = {"compute": {"time_ms": 1}, "downlink": {"delay_ms": 10, "jitter_ms": 5, "loss": 0.05}}


def step_seconds(task, count, loop):
    env = gym.make_vec(task, num_envs=count, loop=loop)
    return seconds_per_call(stepper(env, env.action_space.shape))


def measure():
    figures = {}
    for task, count in (("FlapHover-v0", 64), ("FlapHover-v0", 4096), ("FlapKAD-v0", 1000)):
        bare = step_seconds(task, count, None)
        for name, loop in {"command delays": ACTING, "every stage": SENSING | ACTING}.items():
            figures[f"{task} x{count} with {name} over bare"] = (
                step_seconds(task, count, loop) / bare
            )
    study = {"task": "FlapHover-v0", "controllers": {"classic": {"source": "classic"}}}
    study["env"] = {"duration": 5, "wind": True, "sensors": True}
    # Delays that it survives, so that no flight is cut short.
    for seeds in (2, 50):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            sweep = {"delay_ms": [0.5 * k for k in range(20)]}
            flapenv.timing_study(study | {"sweep": sweep, "seeds": seeds}, folder)
    return figures | {"20 delays x 50 seeds x 5 s of hover, s": time.perf_counter() - began}


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:<60}{value:.4g}")

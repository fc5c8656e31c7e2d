"""MPPI beside the classic controller, and beside the trimmed stroke that its plans begin as.

python benchmarks/mppi.py [SEEDS]
"""

import sys
import time
from pathlib import Path

import flapenv
from flapenv.control.flying import fly
from flapenv.make import VectorEnv

MODEL, ROBOT = "hummingbird-dynamics", Path(__file__).parents[1] / "examples" / "my_robot.toml"
GUSTS = {"wind": True, "duration": 5.0}
LATE = {"sensors": True, "loop": {"sensor_delay_ms": 10, "actuator_delay_ms": 50}}
CASES = {  # the task, its keywords, and the model that is planned on
    "hover on the model": ("FlapHover-v0", GUSTS | {"surrogate": MODEL}, MODEL),
    "hover, planned on the model": ("FlapHover-v0", GUSTS, MODEL),
    "the same, with noise and 60 ms of delay": ("FlapHover-v0", GUSTS | LATE, MODEL),
    "my robot, planned on the physics": ("FlapHover-v0", GUSTS | {"vehicle": ROBOT}, None),
    "cruise, planned on the model": ("FlapCruise-v0", GUSTS, "ornithopter-dynamics"),
}


def score(task, keywords, seeds, name, **options):
    env = VectorEnv(task, seeds, threads=1, **keywords)
    pilot, began = flapenv.controller(name, env, **options), time.process_time()
    flights = fly(env.core, pilot, 100)
    steps = env.core.engine.clock.sum() / env.core.step_samples
    errors = flights.figures["rms_error"] / env.vehicle.wing.length
    return (
        f"{flights.survived.sum()} of {seeds} survive, return "
        f"{flights.figures['return'].mean():.1f}, RMS error {errors.mean():.2f} wing lengths "
        f"(worst {errors.max():.2f}), {1000 * (time.process_time() - began) / steps:.2f} ms a step"
    )


def measure(seeds=8):
    for case, (task, keywords, model) in CASES.items():
        print(case)
        print("  mppi:       ", score(task, keywords, seeds, "mppi", surrogate=model))
        print("  no planning:", score(task, keywords, seeds, "mppi", samples=4, noise=1e-9))
        print("  classic:    ", score(task, keywords, seeds, "classic"), flush=True)


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:]))

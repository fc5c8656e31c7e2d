"""This tree against another checkout, such as the last release, in alternating processes.

python benchmarks/release.py [CHECKOUT]

Without a checkout it prints this tree's own figures.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parents[1]
PROCESSES = 3
FIRST_STEP = """import time; began = time.perf_counter()
import gymnasium, flapenv
env = gymnasium.make("FlapHover-v0"); env.reset(seed=0); env.step(env.action_space.sample())
print(time.perf_counter() - began)"""
STEPS = """import json
from envs import single_us, vector_rate  # the checkout's own
figures = {f"{task}, us a step": single_us(task) for task in ("FlapKAD-v0", "FlapHover-v0")}
for task in ("FlapHover-v0", "FlapCruise-v0"):
    for count in (64, 4096):
        figures[f"{task} x{count}, us a simulated second"] = 1e6 / vector_rate(task, count)
print(json.dumps(figures))"""


def child(checkout, *arguments, **variables):
    path = os.pathsep.join(map(str, (checkout, checkout / "logging", checkout / "benchmarks")))
    options = {"env": os.environ | {"PYTHONPATH": path, **variables}, "cwd": checkout}
    return json.loads(subprocess.check_output([sys.executable, *arguments], **options))


def sample(checkout, cold):
    figures = child(checkout, "-c", STEPS)
    figures["s from import to the first step"] = child(checkout, "-c", FIRST_STEP)
    if cold:
        with tempfile.TemporaryDirectory() as cache:
            figures["s from a cold cache"] = child(
                checkout, "-c", FIRST_STEP, NUMBA_CACHE_DIR=cache
            )
    return figures


def measure(other=None):
    checkouts = [HERE, *([Path(other).absolute()] if other else [])]
    runs = [[sample(each, k == 0) for each in checkouts] for k in range(PROCESSES)]
    figures = {}
    for name in runs[0][0]:
        ours, *theirs = (
            statistics.median(run[k][name] for run in runs if name in run[k])
            for k in range(len(checkouts))
        )
        figures[name] = ours
        figures |= {f"{name}: times as fast as the other": value / ours for value in theirs}
    return figures


if __name__ == "__main__":
    for name, value in measure(*sys.argv[1:]).items():
        print(f"{name:<76}{value:.4g}")

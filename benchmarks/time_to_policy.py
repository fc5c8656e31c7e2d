"""The CPU time to a trained policy, in each physics and on its surrogate, with every default.

    python benchmarks/time_to_policy.py OUT [PHYSICS...]

Training in the vortex lattice or the flow solver is projected from the cost of a step. The flow
solver's surrogate is the shipped one. Whatever is in OUT already is kept.
"""

import sys
import time
from pathlib import Path

import numpy as np
from default_dynamics import timed
from policies import kept, show

import flapenv
from flapenv import rl
from flapenv.make import build, task_id

# Each one's task, the trainer of its surrogate or else a shipped one, and its scored episodes.
PHYSICS = {
    "blade-element": ("hover", flapenv.train_dynamics, 200),
    "vortex-lattice": ("cruise", flapenv.train_loads, 16),
    "navier-stokes": ("hover", "hummingbird-flow", 0),
}
SCORES = ("success_rate", "return", "rms_error")
# Env steps, of half a wingbeat. The first ones load the code, and let a wake grow.
UNTIMED, TIMED = 4, 4


def step_seconds(task, aero):
    core = build(task_id(task), 1, aero=aero, threads=1)
    core.reset(core.everyone, np.zeros(1, np.int64))
    actions = np.zeros((1, len(core.engine.action_names)))
    times = []
    for _ in range(UNTIMED + TIMED + 1):
        times.append(time.process_time())
        core.step(actions)
    assert not core.ended.any()
    return {"seconds": (times[-1] - times[UNTIMED]) / TIMED}


def run(aero, out):
    task, surrogate, episodes = PHYSICS[aero]

    def result(label, compute, names=("cpu_seconds",)):
        found = kept(out / f"{aero}-{label}.json", compute)
        show(f"{aero} {label}", found, names)
        return found

    def policy(label, **keywords):
        folder = out / f"{aero}-{label}"
        found = result(label, lambda: timed(rl.train, task, folder, threads=1, **keywords))
        if episodes:
            truth = {"aero": aero, "surrogate": None, "baselines": False}
            result(f"{label}-scored", lambda: rl.evaluate(folder, episodes, **truth), SCORES)
        return found

    if callable(surrogate):
        data, train, surrogate = out / f"{aero}.zarr", surrogate, out / aero
        result("collect", lambda: timed(flapenv.explore, data, task, aero=aero, threads=1))
        result("train", lambda: timed(train, data, out=surrogate))
    steps = policy("policy-on-surrogate", surrogate=surrogate)["steps"]
    if aero == "blade-element":
        policy("policy")
    else:
        step = result("step", lambda: step_seconds(task, aero), ("seconds",))["seconds"]
        print(f"{aero} policy, projected for {steps} steps: {steps * step / 3600:.3g} CPU hours")


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    out.mkdir(exist_ok=True)
    for aero in sys.argv[2:] or PHYSICS:
        run(aero, out)

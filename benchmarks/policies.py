"""Train a policy for each task, and score it in several physics. It takes about 25 minutes.

    python benchmarks/policies.py OUT [CASE...]

Whatever is in OUT already is kept, so a run can be continued.
"""

import json
import sys
from pathlib import Path

import flapenv
from flapenv import rl
from flapenv.timing.study import read_study

DISTURBED = {"wind": True, "sensors": True, "randomize": True}
LATTICE = {"aero": "vortex-lattice", "episodes": 100, "baselines": False}
# Each case's task and training keywords, and any further trials.
CASES = {
    "hover": ("hover", {}, {"mujoco": {"engine": "mujoco", "episodes": 100, "baselines": False}}),
    "disturbed": ("hover", DISTURBED | {"steps": 3_000_000}, {}),
    "delayed": ("hover", DISTURBED | {"steps": 3_000_000, "loop": {"random_delay_ms": 50}}, {}),
    "cruise": ("cruise", {}, {"lattice": LATTICE}),
    "wake": ("cruise", {"surrogate": "ornithopter-wake"}, {"lattice": LATTICE}),
    "track": ("track", {}, {}),
    "kad": ("kad", {}, {}),
    "force": ("force", {}, {}),
    "sac": ("hover", {"algorithm": "sac"}, {}),
}
SHOWN = ("success_rate", "survival_rate", "return", "mean_error", "rms_error", "energy_j")


def kept(path, compute):
    if not path.exists():
        path.write_text(json.dumps(compute()))
    return json.loads(path.read_text())


def show(label, scores, names=SHOWN):
    print(f"{label:18}", *(f"{name} {scores[name]:.4g}" for name in names), sep="  ", flush=True)


def margin(folder, out):
    """In the flight of `flapenv timing hover`."""
    observed = json.loads((folder / "checkpoint.json").read_text())["observations"]
    study = read_study("hover").model_dump()
    study["loop"]["observed_actions"] = sum(name.startswith("issued_") for name in observed) // 11
    study["controllers"] = {"policy": {"source": folder}}
    study["sweep"] = {"delay_ms": [0, 20, 40, 60, 80, 100]}
    return flapenv.timing_study(study, out)["delay_margin_ms"]["policy"]


def run(name, out):
    (task, keywords, trials), folder = CASES[name], out / name

    def result(label, compute):
        return kept(out / f"{name}-{label}.json", compute)

    trained = result("training", lambda: rl.train(task, folder, seed=0, **keywords))
    show(name, trained, ("steps", "seconds", "cpu_seconds"))
    for label, options in {"own": {}, **trials}.items():
        found = result(label, lambda options=options: rl.evaluate(folder, **options))
        show(f"  {label}", found)
        for baseline, scores in (found.get("baselines") or {}).items():
            show(f"  {baseline} {scores.get('gain', '')}", scores)
    if name in ("disturbed", "delayed"):
        print("  delay margin, ms:", result("margin", lambda: margin(folder, folder / "timing")))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(exist_ok=True)
    for name in sys.argv[2:] or CASES:
        run(name, out)

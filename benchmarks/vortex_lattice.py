"""A step of the vortex lattice against Ptera Software 5.1, on the same flapping case.

Ours runs Ptera's scheme, which costs the same as the default.

One thread each, CPU time, as a mean over three beats from rest. Our time is the whole call of the
force stand. Ptera runs in the Python that PTERA_PYTHON names, or else in this one.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import flapenv

BEAT, STEPS = 48, 144
CASE = {
    **{"span": 0.5, "chord": 0.15, "root_offset": 0.03, "speed": 5.0, "frequency": 4.0},
    **{"flap": 30, "twist": 15, "twist_mean": 6, "twist_phase": 90, "chordwise": 4, "spanwise": 8},
}
INSTALL = (
    "python -m venv ptera && ptera/bin/pip install pterasoftware==5.1.0 && "
    "export PTERA_PYTHON=ptera/bin/python"
)


def ours(case, aero):
    """The lift, and the least time of five runs."""
    phase = 2 * np.pi * np.arange(STEPS) / BEAT
    twist = case["twist_mean"] + case["twist"] * np.sin(phase + np.radians(case["twist_phase"]))
    wing = flapenv.Wing.from_planform([0, case["span"]], [0, 0], [-case["chord"]] * 2, "attached")
    times = []
    for _ in range(5):
        start = time.process_time()
        loads = flapenv.force_stand(
            wing,
            phase / (2 * np.pi * case["frequency"]),
            flap=np.radians(case["flap"]) * np.sin(phase),
            twist=np.radians(twist),
            wind=(-case["speed"], 0, 0),
            hinge=(0, case["root_offset"], 0),
            mirrored=True,
            aero=aero,
        )
        times.append(time.process_time() - start)
    return loads.force, min(times)


def ptera(case, wake_rows):
    """Its result for each wake length, or None where it is not installed."""
    python = os.environ.get("PTERA_PYTHON", sys.executable)
    if subprocess.run([python, "-c", "import pterasoftware"], capture_output=True).returncode:
        print(f"Ptera Software is not installed, so no ratios: {INSTALL}", file=sys.stderr)
        return None
    job = json.dumps({**case, "samples_per_beat": BEAT, "steps": STEPS, "wake_rows": wake_rows})
    done = subprocess.run(
        [python, Path(__file__).with_name("vortex_lattice_peer.py"), job],
        env={**os.environ, "NUMBA_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    return json.loads(done.stdout)


def measure() -> dict[str, float]:
    flying = flapenv.VortexLattice().for_flight(BEAT)
    cut = flapenv.VortexLattice(
        wake_rows=flying.wake_rows, free_rows=flying.free_rows, scheme="ptera"
    )
    runs = {
        "full_wake": ours(CASE, flapenv.VortexLattice(scheme="ptera")),
        "one_beat_wake": ours(CASE, flapenv.VortexLattice(wake_rows=BEAT, scheme="ptera")),
        "env_wake": ours(CASE, cut),
    }
    result = {f"{name}_step_ms": 1e3 * seconds / STEPS for name, (_, seconds) in runs.items()}
    if peer := ptera(CASE, [None, BEAT]):
        full, short = peer
        result["ptera_full_wake_step_ms"] = 1e3 * full["seconds"] / STEPS
        result["ptera_one_beat_wake_step_ms"] = 1e3 * short["seconds"] / STEPS
        for name, rival in zip(runs, (full, short, full), strict=True):
            force, seconds = runs[name]
            lift = np.array(rival["lift"][-BEAT:])
            result[f"{name}_speedup"] = rival["seconds"] / seconds
            error = np.linalg.norm(force[-BEAT:, 2] - lift) / np.linalg.norm(lift)
            result[f"{name}_lift_rms_error"] = float(error)
    return result


if __name__ == "__main__":
    for name, value in measure().items():
        print(f"{name:32} {value:.4g}")

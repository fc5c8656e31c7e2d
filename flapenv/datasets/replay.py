"""Fly a recorded series of wing angles on the mounted vehicle."""

import math
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator

import flaplog
from flapenv.control.flying import play
from flapenv.datasets.collect import open_writer
from flapenv.engine.batch import Engine
from flapenv.engine.layout import Mask
from flapenv.envs.tape import Tape
from flapenv.make import build
from flapenv.tasks.signals import Unlimited

MAX_LOST_DETAIL = math.radians(1)


def replay(
    commands: str | PathLike[str], path: str | PathLike[str], *, seed: int = 0, **keywords: Any
) -> dict[str, Any]:
    """Write the whole file as one unscreened episode, with the env's `keywords`.

    The angles are interpolated onto the vehicle's sample clock, and the wings start settled on
    the first. The result says, joint by joint, what the angle and torque limits took away.
    """
    time, columns = flaplog.read_commands(commands)
    keywords = {"mount": "fixed", **keywords, "action": "angles"}
    engine = build(Unlimited, 1, **keywords).engine
    period, names = engine.sample_period, engine.action_names
    if missing := [name for name in names if name not in columns]:
        raise ValueError(f"{commands} commands the main wings alone, and not {', '.join(missing)}")
    given = np.column_stack([columns[name] for name in names])
    samples = max(1, math.ceil(time[-1] / period - 1e-6))
    core = build(Unlimited, 1, duration=samples * period, reference=0.0, **keywords)
    engine, flown = core.engine, list[flaplog.Episodes]()
    tape, torque = Tape(core, np.arange(1), flown.append), _TorqueWatch(engine)
    core.listeners.append(torque)

    clock = np.minimum(np.arange(samples + 1) * period, time[-1])
    angles = PchipInterpolator(time, given)(clock)
    lost = np.abs(PchipInterpolator(clock, angles)(time) - given).max()
    if lost > MAX_LOST_DETAIL and len(time) > samples:
        warnings.warn(
            f"{commands} has detail of up to {math.degrees(lost):.3g} degrees that falls between "
            f"the samples at {1 / period:.4g} Hz: raise the sample rate",
            stacklevel=2,
        )
    engine.settle(angles[0])
    attrs = tape.attributes() | {"seed": seed, "commands": Path(commands).name}
    with open_writer(path, core, tape, attrs, resume=False) as writer:
        play(core, np.array([seed]), angles[None])
        writer.append(episode := flown[0])

    rows = int(episode.length[0])
    outside = np.abs(engine.vehicles[0].tree.scale_angles(angles)) > 1 + 1e-9
    joints = {}
    for k, name in enumerate(names):
        cut, error = (
            episode.channels[f"{name}{end}"][0] - angles[:rows, k] for end in ("_command", "")
        )
        joints[name] = {
            "clipped_share": float(outside[:, k].mean()),
            "clipped_by_deg": math.degrees(np.abs(cut[outside[:rows, k]]).max(initial=0)),
            "torque_limited_share": float(torque.saturated[k] / samples),
            "rms_error_deg": math.degrees(np.sqrt(np.mean(error**2))),
        }
    return {
        "path": str(path),
        "episodes": 1,
        "rows": rows,
        "duration_s": (rows - 1) * period,
        "end_reason": str(episode.end_reason[0]),
        "clipped": bool(outside.any() or torque.saturated.any()),
        "joints": joints,
    }


class _TorqueWatch:
    """Counts the samples at which each servo gives all the torque that it has."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._limits = engine, engine.get("max_torque")[0]
        self.saturated = np.zeros(len(self._limits), int)

    def before_reset(self, mask: Mask) -> None:
        self.saturated[:] = 0

    def after_reset(self, mask: Mask) -> None:
        pass

    def after_step(self) -> None:
        self.saturated += np.abs(self._engine.get("torque")[0]) >= self._limits

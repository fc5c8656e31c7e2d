"""Write a study out in full, so that `flapenv timing` can fly it again from its own output."""

import inspect
import platform
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from flapenv import naming
from flapenv.learned.shipped import POLICIES, SHIPPED
from flapenv.timing.study import PATH_KEYS, Study
from flapenv.timing.sweep import Flier

_LIBRARIES = ("flapenv", "numpy", "scipy", "numba", "casadi", "gymnasium", "torch", "onnxruntime")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def written_out(study: Study, fliers: Sequence[Flier]) -> dict[str, Any]:
    """With its envs' defaults, the whole vehicle and each trace, as JSON and TOML hold them."""
    envs = []
    for flier in fliers:
        given = study.env | flier.pilot.env
        env = (
            given
            | flier.config
            | {"vehicle": flier.vehicle, "control_rate": given.get("control_rate")}
        )
        envs.append(_plain({k: v for k, v in env.items() if k not in ("id", "loop", "threads")}))
    shared = {k: v for k, v in envs[0].items() if all(env.get(k) == v for env in envs)}
    pilots = {
        flier.name: _plain(flier.pilot) | {"env": {k: v for k, v in env.items() if k not in shared}}
        for flier, env in zip(fliers, envs, strict=True)
    }
    return dict(_plain(study) | {"env": shared, "controllers": pilots})


def _plain(value: Any, key: object = None) -> Any:
    """An object that no name can find again becomes <its type>, which a repeat then refuses."""
    if isinstance(value, BaseModel):
        value = value.model_dump() if key == "vehicle" else dict(value)
    if isinstance(value, Mapping):
        return {k: _plain(each, k) for k, each in value.items() if each is not None}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, str | PathLike):
        return _from_anywhere(str(value)) if key in (*PATH_KEYS, "task", "aero") else str(value)
    if isinstance(value, int | float):
        return value
    if inspect.isclass(value) or inspect.isfunction(value):
        home = sys.modules.get(value.__module__)
        if getattr(home, value.__name__, None) is value:
            return naming.name_of(value)  # type: ignore[arg-type]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _from_anywhere(text: str) -> str:
    """A path, alone or in `file.py:name`, that does not depend on the working folder."""
    path = text.rpartition(":")[0] if naming.is_name(text) else text.removesuffix("+predictor")
    named = path in ("classic", "firmware", "inverse", *POLICIES, *SHIPPED)
    return str(Path(text).absolute()) if not named and Path(path).exists() else text

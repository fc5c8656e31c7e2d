"""Write a study out in full, so that `flapenv timing` can fly it again from its own output."""

import inspect
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from flapenv import naming
from flapenv.controllers import BUILT_IN
from flapenv.learned.shipped import POLICIES, SHIPPED
from flapenv.timing.experiment import Experiment
from flapenv.timing.study import PATH_KEYS, Study

_LIBRARIES = ("flapenv", "numpy", "scipy", "numba", "casadi", "gymnasium", "torch", "onnxruntime")


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def written_out(study: Study, experiments: Sequence[Experiment]) -> dict[str, Any]:
    """The study with its envs' defaults, the whole vehicle and each trace, for JSON and TOML."""
    envs = [_whole_env(study, experiment) for experiment in experiments]
    shared = {k: v for k, v in envs[0].items() if all(env.get(k) == v for env in envs)}
    controllers = {}
    for experiment, env in zip(experiments, envs, strict=True):
        own = {name: value for name, value in env.items() if name not in shared}
        controllers[experiment.name] = _plain(experiment.settings) | {"env": own}
    return dict(_plain(study) | {"env": shared, "controllers": controllers})


def _whole_env(study: Study, experiment: Experiment) -> dict[str, Any]:
    given = study.env | experiment.settings.env
    env = given | experiment.config
    env |= {"vehicle": experiment.vehicle, "control_rate": given.get("control_rate")}
    return dict(_plain({k: v for k, v in env.items() if k not in ("id", "loop", "threads")}))


def _plain(value: Any, key: object = None) -> Any:
    """A value as JSON holds it. One that no name finds again is <its type>, which is refused."""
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
        importable = getattr(inspect.getmodule(value), value.__name__, None) is value
        if importable:
            return naming.name_of(value)  # type: ignore[arg-type]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def _from_anywhere(text: str) -> str:
    """A path, alone or in `file.py:name`, that does not depend on the working folder."""
    path = text.rpartition(":")[0] if naming.is_name(text) else text.removesuffix("+predictor")
    named = path in (*BUILT_IN, *POLICIES, *SHIPPED)
    return str(Path(text).absolute()) if not named and Path(path).exists() else text

"""Reinforcement learning. Training needs the `rl` extra; evaluating a policy does not."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flapenv.rl.evaluation import evaluate as evaluate
    from flapenv.rl.training import train as train
    from flapenv.rl.vec_env import make_sb3_env as make_sb3_env

_HOMES = {
    "evaluate": "evaluation",
    "make_sb3_env": "vec_env",
    "train": "training",
}
_NEEDS = {"vec_env": ["stable_baselines3"], "training": ["stable_baselines3", "tensorboard"]}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'flapenv.rl' has no attribute {name!r}")
    if not all(map(find_spec, _NEEDS.get(_HOMES[name], []))):
        raise ImportError('reinforcement learning needs an extra: pip install "flapenv[rl]"')
    return getattr(import_module(f"flapenv.rl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(_HOMES)

"""Controllers by name or by checkpoint folder."""

from os import PathLike
from pathlib import Path
from typing import Any

from flapenv.control.protocol import Controller
from flapenv.envs.common import core_of


def controller(source: str | PathLike[str], env: Any, **options: Any) -> Controller:
    """A controller for a single or a vector env: "classic", or an inverse model's folder.

    `options` go to `ClassicController` or `InverseController`.
    """
    core = core_of(env)
    if source == "classic":
        from flapenv.control.classic import ClassicController

        return ClassicController(core, **options)
    if not isinstance(source, str | PathLike) or not Path(source).is_dir():
        raise ValueError(f"unknown controller {source!r}: choose classic, or a checkpoint folder")
    import surrogates
    from flapenv.plugins.inverse import InverseController

    return InverseController(core, surrogates.load(source), source, **options)

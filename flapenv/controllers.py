"""Controllers by name or by checkpoint folder."""

from os import PathLike
from pathlib import Path
from typing import Any

from flapenv.control.protocol import Controller
from flapenv.envs.common import core_of
from flapenv.envs.options import Randomization, Wind


def controller(source: str | PathLike[str], env: Any, **options: Any) -> Controller:
    """A controller for a single or a vector env: "classic", or an inverse model's folder.

    A name that ends in "+predictor" is wrapped by `with_predictor`. `options` go to `ClassicController` or `InverseController`.
    """
    core = core_of(env)
    if isinstance(source, str) and source.endswith("+predictor"):
        return with_predictor(controller(source.removesuffix("+predictor"), env, **options), env)
    if source == "classic":
        from flapenv.control.classic import ClassicController

        return ClassicController(core, **options)
    if not isinstance(source, str | PathLike) or not Path(source).is_dir():
        raise ValueError(f"unknown controller {source!r}: choose classic, or a checkpoint folder")
    import surrogates
    from flapenv.plugins.inverse import InverseController

    return InverseController(core, surrogates.load(source), source, **options)


def with_predictor(
    inner: Controller, env: Any, surrogate: str | PathLike[str] | None = None
) -> Controller:
    """Wrap any controller so that it acts on the state in which its command will take force.

    The prediction comes from the physics or, with `surrogate`, from that trained model.
    """
    from flapenv.control.predictor import Predictor
    from flapenv.plugins.physics import Physics

    core, physics = core_of(env), Physics("fast", "blade-element", surrogate, None, None)
    physics.check(type(core.task), core.engine.mount, Wind(), Randomization())
    return Predictor(core, inner, physics.stepper)

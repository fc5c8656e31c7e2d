"""Controllers by name or by checkpoint folder."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

from flapenv import checks, naming
from flapenv.control.belief import Dynamics
from flapenv.control.protocol import Controller
from flapenv.envs.common import core_of
from flapenv.envs.core import BatchedEnv
from flapenv.learned.kinds import Model, open_model
from flapenv.learned.physics import Physics
from flapenv.learned.shipped import CONTROL_MODELS, MODELS, POLICIES
from flapenv.learned.surrogate import EnvRequest, Use
from flapenv.make import TASKS, TaskLike, steady_task, task_id
from flapenv.tasks.signals import Acquisition, Force
from flapenv.truth import truth_of, with_physics
from flapenv.vehicles.files import load_vehicle
from flapenv.vehicles.placeholder import require_airframe

_SIGNAL_TASKS = {Acquisition: "FlapKAD-v0", Force: "FlapForce-v0"}
BUILT_IN = ("classic", "mppi", "firmware", "inverse")


def controller(source: str | PathLike[str], env: Any, **options: Any) -> Controller:
    """Make a controller for an env: "classic", "mppi", "firmware", "inverse" or a trained model.

    The env may be a single or a vector one. A name that ends in "+predictor" is wrapped by
    `with_predictor`. `options` go to `ClassicController`, `MPPI` or `InverseController`. "mppi"
    plans on the model `surrogate=`, with the default of `with_predictor`. Your own is `module:name`
    or `file.py:name`, of a class or a function that is called with `(env, **options)`.
    """
    core = core_of(env)
    if isinstance(source, str) and source.endswith("+predictor"):
        inner = source.removesuffix("+predictor")
        surrogate = options.get("surrogate") if inner == "classic" else None
        return with_predictor(controller(inner, env, **options), env, surrogate)
    if naming.is_name(source):
        return _own(str(source), env, options)
    if source == "classic":
        from flapenv.control.classic import ClassicController

        require_airframe(core.engine.designs[0], "the classic controller")
        if options.get("surrogate") is not None:
            model = open_model("surrogate", options["surrogate"])
            options["surrogate"] = model.part("load_surrogate")(model)
        return _made(ClassicController, source, options, core)
    if source == "firmware":
        from flapenv.control.firmware import FirmwareController

        return _made(FirmwareController, source, options, core)
    if source == "mppi":
        from flapenv.control.mppi import MPPI

        return _made(MPPI, source, options, core, _dynamics(core, options.pop("surrogate", None)))
    model = _shipped_inverse(core) if source == "inverse" else _opened(source)
    return _made(model.part("controller"), source, options, core, model)


def _shipped_inverse(core: BatchedEnv) -> Model:
    task = next((name for each, name in _SIGNAL_TASKS.items() if isinstance(core.task, each)), None)
    if task is None:
        raise ValueError(
            f"the inverse controller flies {' and '.join(CONTROL_MODELS)}, not {core.config['id']}"
        )
    model = open_model("controller", MODELS / CONTROL_MODELS[task])
    return replace(model, source="inverse")


def _opened(source: object) -> Model:
    return open_model("controller", source, (*BUILT_IN, *POLICIES))


def intended_env(sources: Sequence[Any], given: dict[str, Any]) -> tuple[TaskLike, dict[str, Any]]:
    """The task and the keywords of an env for these controllers, as `build` takes them.

    They are those that the first trained one was made for, but for the `given` keywords. Two more
    may be given: `task`, and `truth_of`, a surrogate whose vehicle and truth are to be flown.
    """
    given = naming.given_keywords({k: v for k, v in given.items() if v is not None})
    task = task_id(given.pop("task")) if "task" in given else None
    stored = next(filter(None, map(_made_for, sources)), {})
    if "truth_of" in given:
        if given.keys() & {"aero", "surrogate"}:
            raise ValueError("truth_of chooses the physics: give no aero or surrogate with it")
        learned = _learned_env(open_model("truth_of", given.pop("truth_of")))
        stored.setdefault("id", learned.pop("id"))
        given = learned | given
    elif stored.get("surrogate") and not given.keys() & {"aero", "surrogate"}:
        model = open_model("surrogate", stored["surrogate"])
        truth = None if model.kind.load_surrogate else truth_of(model)
        stored |= truth.keywords() if truth else {}
    own_task = stored.pop("id", None)
    if task in TASKS and own_task in TASKS and task != own_task:  # their options differ
        stored = {name: stored[name] for name in stored.keys() & {"vehicle", "sample_rate"}}
    keywords = with_physics(stored, given)
    if task or own_task:
        return task or own_task, keywords
    return steady_task(load_vehicle(keywords.get("vehicle", "hummingbird"))), keywords


def _made_for(source: Any) -> dict[str, Any]:
    """The stored `id` and keywords of a trained controller's env. Any other has none."""
    source = source.removesuffix("+predictor") if isinstance(source, str) else source
    if source in BUILT_IN or naming.is_name(source):
        return {"id": "FlapKAD-v0"} if source == "inverse" else {}
    model = _opened(source)
    model.part("controller")
    about = model.network.description
    config = about.config or {}
    if model.kind.name == "policy":
        return {"vehicle": about.vehicle, **config}
    # The config is that of the open-loop strokes from which it learned.
    own = {"id": getattr(about, "env", "FlapKAD-v0"), "mount": config.get("mount")}
    return own | {"vehicle": about.vehicle, "sample_rate": 1 / about.sample_period}


def _learned_env(model: Model) -> dict[str, Any]:
    """The `id`, the vehicle and the physics of a surrogate's training data."""
    model.part("backend")
    truth = truth_of(model)
    if truth is None:
        raise ValueError(f"{model.name} did not learn from physics that can be flown again")
    about = model.network.description
    own = {"vehicle": about.vehicle, "sample_rate": 1 / about.sample_period}
    return {"id": about.config["id"], **own, **truth.keywords()}


def _made(
    maker: Callable[..., Controller], source: object, options: dict[str, Any], *arguments: Any
) -> Controller:
    known = list(inspect.signature(maker).parameters)[len(arguments) :]
    if options and not known:
        raise ValueError(f"{source} follows the env's reference, and takes no {', '.join(options)}")
    for name in options:
        checks.one_of(f"option of {source}", name, known)
    return maker(*arguments, **options)


def _own(name: str, env: Any, options: dict[str, Any]) -> Controller:
    maker = naming.find("controller", naming.given(name))
    made = naming.call("controller", name, maker, env, **options)
    if not isinstance(made, Controller):
        raise ValueError(
            f"the controller {name} must take an env, and give an object that has reset(mask) "
            "and can be called with an observation"
        )
    return made


def with_predictor(
    inner: Controller, env: Any, surrogate: str | PathLike[str] | None = None
) -> Controller:
    """Wrap any controller so that it acts on the state in which its command will take force.

    The prediction comes from the trained model `surrogate`. By default it comes from the env's load
    model, if it flies one, or else from the blade elements.
    """
    from flapenv.control.predictor import Predictor

    if not callable(inner):
        raise ValueError(f"with_predictor wraps a controller, not {inner!r}")
    core = core_of(env)
    return Predictor(core, inner, _dynamics(core, surrogate).backend)


def _dynamics(core: BatchedEnv, surrogate: object) -> Dynamics:
    """What a controller takes the vehicle to be: this model, or else the env's own loads."""
    loads = core.engine.backend.load_surrogate
    if surrogate is None and loads:
        return Dynamics.of_loads(loads)
    physics = Physics(surrogate=surrogate)
    mount = core.engine.mount
    physics.settings(EnvRequest(type(core.task), mount, given={"mount": mount}))
    return Dynamics(lambda model: physics.backend(model, Use(guarded=False)), physics.equip)

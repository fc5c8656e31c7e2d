"""Fly what a model must learn from: all that a controller, good or bad, may make a vehicle do."""

import functools
import warnings
from os import PathLike
from typing import Any

import flaplog
from flapenv import checks, naming
from flapenv.aero.plugins import BLADE_ELEMENT
from flapenv.control.classic import ClassicController
from flapenv.datasets import collect_jobs as jobs
from flapenv.datasets.explore_flights import COSTLY_FLIGHTS, Exploration, fly, recorder, weather
from flapenv.envs.core import BatchedEnv
from flapenv.envs.options import Randomization, read_option
from flapenv.learned.channels import PARTS
from flapenv.make import TaskLike, build, steady_task, task_id
from flapenv.tasks.flight import Cruise, Flight, Hover, Track
from flapenv.truth import with_lasting_surrogate
from flapenv.vehicles.files import load_vehicle

# All are our choices.
EPISODES = {"wingbeat": 3072, "angles": 3072}
SLOW_EPISODES = 120  # a dynamics model's training then adds flights in the blade elements
BEATS = {"wingbeat": 16, "angles": 10}
GROUP = 128  # flights that share their weather and their controller's gain
WEATHERS = {False: (0.0, 1.0, 1.5), True: (0.0, 1.25, 2.5)}  # times the moderate wind
WIDER = 1.5  # times the moderate randomisation, so that the model has seen beyond it
FEW_CRASHES = 3  # which rough starts alone may explain


def explore(
    path: str | PathLike[str],
    task: TaskLike | None = None,
    episodes: int | None = None,
    *,
    wind: bool = False,
    randomize: Any = None,
    seed: int = 0,
    resume: bool = False,
    workers: jobs.Workers = None,
    scheduler: str | None = None,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Write a dataset from which a model can learn the vehicle of this task.

    It is for `train_dynamics`. With a plug-in as costly as the flow solver it is for `train_loads`,
    and the flights stay closer to ordinary ones.

    Args:
        path: The new dataset's folder. Its contents depend on the seed alone.
        task: A short name such as "hover", an env's id, or your own `Task`. By default it is
            hover, or cruise for a vehicle that has a `stroke.speed`.
        episodes: By default some thousands; 120 with a plug-in as slow as the vortex lattice; and
            with a costly one, as many as take 38 CPU minutes. A vehicle that the classic
            controller cannot stabilise is refused, unless this is given.
        wind: Two thirds of the flights meet gusts, and this makes them stronger.
        randomize: As in an env, but True varies the vehicle half as widely again.
        **keywords: Those of `gym.make`, which give the vehicle, actions, mount and physics. A
            `surrogate` must be a load model. The other arguments are those of `collect`.
    """
    checks.whole("seed", seed, 0, 2**28 - 1)
    if task is None:
        task = steady_task(load_vehicle(keywords.get("vehicle") or Cruise.vehicle))
    task = task_id(task)
    keywords = with_lasting_surrogate(naming.given_keywords(keywords))
    asked = build(task, 1, **keywords)
    engine, vehicle = asked.engine, asked.engine.vehicles[0]
    if keywords.get("surrogate") is not None and not engine.backend.corrects_loads:
        raise ValueError("explore flies the physics: give aero=, or a load model as surrogate=")
    keywords["randomize"] = _widened(asked) if randomize is True else randomize
    config = build(task, 1, wind=weather(WEATHERS[wind][-1], vehicle), **keywords).config

    costly = jobs.is_costly(asked)
    lengths = [BEATS[engine.action]]
    if costly and engine.action == "wingbeat":
        lengths = [kind.beats for kind in COSTLY_FLIGHTS]
    beats = sum(lengths) / len(lengths)
    where = jobs.Where.choose(asked, workers, scheduler)
    keywords = where.keywords(keywords) | {
        "vehicle": vehicle,
        "action": engine.action,
        "mount": engine.mount,
        "duration": max(lengths) / vehicle.stroke.frequency,
    }
    flown = task if _is_steerable(asked) else Cruise if vehicle.stroke.speed else Hover
    core = build(flown, 1, **keywords)
    if episodes is not None:
        checks.whole("episodes", episodes, 1, jobs.MAX_EPISODES)
    _check_stabilised(flown, keywords, insisted=episodes is not None)
    episodes = episodes or _default_episodes(core, beats)
    exploration = Exploration(
        asked=task,
        flown=flown,
        keywords=keywords,
        weathers=WEATHERS[wind],
        hasty_rate=engine.sample_rate / max(core.step_samples // PARTS, 1),
        group=jobs.batch_size(core, GROUP),
        costly=costly,
    )
    tape = recorder(core, lambda _: None, costly)
    attrs = tape.attributes() | {"seed": seed, "config": config, "explored": True}
    job = functools.partial(fly, exploration)
    collection = jobs.Collection(
        path, episodes, seed, job, exploration.group, beats, core, tape, attrs
    )
    result = collection.fill(where, resume=resume, progress=progress)
    if costly and engine.action == "wingbeat":
        _check_held(path, vehicle.name)
    return result


def _check_held(path: str | PathLike[str], name: str) -> None:
    """A robot that the blade elements steer may have no such authority in real flow."""
    ends = flaplog.open(path)["end_reason"].values
    crashed = int((ends != "time_limit").sum())
    if crashed > max(len(ends) / 2, FEW_CRASHES):
        warnings.warn(
            f"{crashed} of {len(ends)} flights crashed: in these aerodynamics, a controller that "
            f"is designed on the blade elements does not hold {name}. Check that it lifts off and "
            "that its controls act, since a model of these flights knows little of steady flight",
            stacklevel=3,
        )


def _check_stabilised(task: TaskLike, keywords: dict[str, Any], insisted: bool) -> None:
    """Without a controller most flights tumble, and teach a model little of steady flight."""
    if keywords["mount"] != "free":
        return
    plain: dict[str, Any] = dict(keywords, aero=BLADE_ELEMENT, action="wingbeat", engine="fast")
    plain.pop("control_rate", None)
    try:
        ClassicController(build(task, 1, **plain))
    except ValueError as error:
        problem = f"{error}. So every flight would be in open loop"
        if not insisted:
            raise ValueError(f"{problem}: to have them all the same, give --episodes") from None
        warnings.warn(f"{problem}, and few may come near steady flight", stacklevel=3)


def _widened(core: BatchedEnv) -> dict[str, float]:
    moderate = read_option(Randomization, "randomize", True, core.engine.vehicles)
    shares = {name: WIDER * share for name, share in moderate}
    if core.config["aero"] != BLADE_ELEMENT:
        del shares["wing_damage"]  # which no plug-in can see
    return shares


def _is_steerable(core: BatchedEnv) -> bool:
    """Whether the classic controller can read this task's observations."""
    task = core.task
    return isinstance(task, Hover | Cruise | Track) and type(task).observe is Flight.observe


def _default_episodes(core: BatchedEnv, beats: float) -> int:
    if jobs.is_costly(core):
        return jobs.affordable_episodes(core, beats)
    return SLOW_EPISODES if core.engine.backend.cost >= jobs.SLOW else EPISODES[core.engine.action]

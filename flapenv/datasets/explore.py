"""Fly what a dynamics model needs: all that a controller, good or bad, may make a vehicle do."""

import functools
import itertools
import math
from collections.abc import Callable
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import flaplog
from flapenv import checks, naming
from flapenv.aero.lattice.model import VortexLattice
from flapenv.control.classic import ClassicController
from flapenv.control.flying import steps
from flapenv.datasets.collect import MAX_EPISODES, PLUG_IN_BATCH, Flown, fill
from flapenv.datasets.exploring import Chances, angle_commands, draw_starts, stroke_noise
from flapenv.engine.ends import End
from flapenv.envs.core import Core
from flapenv.envs.options import Randomization, Wind, read_option
from flapenv.envs.tape import Tape
from flapenv.kernels import streams
from flapenv.learned.dynamics.quantities import PARTS, recorded
from flapenv.make import TaskLike, build, task_id
from flapenv.tasks.chance import Random, Seeds
from flapenv.tasks.flight import Cruise, Hover, Track
from flapenv.vehicles.vehicle import Vehicle

# All are our choices.
EPISODES = {"wingbeat": 4096, "angles": 3072}
LATTICE_EPISODES = 120  # it is far slower, so training adds flights in the blade elements
BEATS = {"wingbeat": 16, "angles": 10}
GROUP = 128  # flights that share their weather and their controller's gain
GAINS = (0.15, 0.5, 1.4, 0.05, 4.0)  # of the classic controller. `evaluate` uses others.
WEATHERS = {False: (0.0, 1.0, 1.5), True: (0.0, 1.25, 2.5)}  # times the moderate wind
WIDER = 1.5  # times the moderate randomisation, so that the model has seen beyond it
DELAY_BEATS = (0, 0, 0, 0, 0.5, 0.5, 1, 2, 4)  # the longest of each kind of loop
HASTY_EVERY = 4  # one of so many groups changes its action in every part of a model's call
# Shares of flights: in open loop, flying on after a crash, and starting as the task would.
UNSTEERED, UNLIMITED, OWN_STARTS = 0.2, 0.12, 0.2


def explore(
    path: str | PathLike[str],
    task: TaskLike,
    episodes: int | None = None,
    *,
    wind: bool = False,
    randomize: Any = None,
    seed: int = 0,
    resume: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **keywords: Any,
) -> dict[str, Any]:
    """Write a dataset from which `train_dynamics` can learn the vehicle of this task.

    Args:
        path: The new dataset's folder. Its contents depend on the seed alone.
        task: A short name such as "hover", an env's id, or your own `Task`.
        episodes: By default some thousands, or far fewer where a plug-in gives the loads.
        wind: Two thirds of the flights meet gusts, and this makes them stronger.
        randomize: As in an env, but True varies the vehicle half as widely again.
        **keywords: Those of `gym.make`, which give the vehicle, actions, mount and physics. The
            other arguments are those of `collect`.
    """
    checks.whole("seed", seed, 0, 2**28 - 1)
    task, keywords = task_id(task), naming.given_keywords(keywords)
    vehicles = build(task, 1, **keywords).engine.vehicles
    if randomize is True:
        moderate = read_option(Randomization, "randomize", True, vehicles)
        randomize = {name: WIDER * share for name, share in moderate}
    keywords["randomize"] = randomize
    config = build(task, 1, wind=_weather(WEATHERS[wind][-1], vehicles[0]), **keywords)
    engine, vehicle = config.engine, config.engine.vehicles[0]
    keywords |= {"vehicle": vehicle, "action": engine.action, "mount": engine.mount}
    keywords |= {"duration": BEATS[engine.action] / vehicle.stroke.frequency}
    if workers or scheduler:
        keywords.setdefault("threads", 1)
    if keywords.get("surrogate") is not None:
        raise ValueError("explore flies the physics: give aero=, not surrogate=")
    slow = isinstance(getattr(engine.stepper, "model", None), VortexLattice)
    if episodes is None:
        episodes = LATTICE_EPISODES if slow else EPISODES[engine.action]
    checks.whole("episodes", episodes, 1, MAX_EPISODES)
    size = PLUG_IN_BATCH if slow else GROUP
    # A task of the user's own is explored by the nearest of ours, which `classic` can fly.
    flown = (
        task
        if type(config.task) in (Hover, Cruise, Track)
        else Cruise
        if vehicle.stroke.speed
        else Hover
    )
    core = build(flown, 1, **keywords)
    tape = _tape(core, lambda _: None)
    attrs = tape.attributes() | {"seed": seed, "config": config.config, "explored": True}
    hasty = engine.sample_rate / max(core.step_samples // PARTS, 1)
    fly = functools.partial(_fly, (task, flown), keywords, WEATHERS[wind], hasty, size)
    places: dict[str, Any] = {"workers": workers, "scheduler": scheduler, "progress": progress}
    return fill(path, episodes, seed, fly, size, core, tape, attrs, resume=resume, **places)


def _weather(strength: float, vehicle: Vehicle) -> Wind:
    """With gusts so frequent that a short flight meets every part of one."""
    moderate: Wind = read_option(Wind, "wind", True, [vehicle])
    return moderate.replace(
        gust_speed=strength * moderate.gust_speed,
        turbulence=strength * moderate.turbulence,
        gust_interval=1.2 * moderate.gust_duration,
    )


def _tape(core: Core, sink: Callable[[flaplog.Episodes], None]) -> Tape:
    fields = recorded(core.engine.layout, core.engine.action)
    names = ["time", "action", "cz_*", *itertools.chain(*fields.values())]
    return Tape(core, np.arange(core.size), sink, wait=True, channels=names)


class _Plan(NamedTuple):
    """The flights of one group."""

    asked: TaskLike  # whose starts some of them take
    flown: TaskLike
    keywords: dict[str, Any]
    seeds: Seeds
    gain: float

    def starts(self, core: Core) -> dict[str, Any]:
        drawn = draw_starts(self.seeds, core)
        plain: dict[str, Any] = self.keywords | {"aero": "blade-element"}
        own = build(self.asked, core.size, **plain)
        own.reset(own.everyone, self.seeds)
        taken = Random(self.seeds, streams.OWN_START).uniform(size=1) < OWN_STARTS
        return {name: np.where(taken, own.engine.get(name), drawn[name]) for name in drawn}

    def unlimited(self, random: Random) -> Any:
        """Where the task is not the one flown, its limits may be wider."""
        return random.uniform() < UNLIMITED * (1 if self.asked == self.flown else 4)


def _fly(
    tasks: tuple[TaskLike, TaskLike],
    keywords: dict[str, Any],
    weathers: tuple[float, ...],
    hasty: float,
    size: int,
    batch: range,
) -> Flown:
    parts: list[flaplog.Episodes] = []
    for group, members in itertools.groupby(batch, lambda seed: seed // size):
        own = keywords | {"wind": _weather(weathers[group % len(weathers)], keywords["vehicle"])}
        if group % HASTY_EVERY == 1:
            own["control_rate"] = hasty
        plan = _Plan(*tasks, own, np.array(list(members)), GAINS[group % len(GAINS)])
        parts += _fly_strokes(plan) if own["action"] == "wingbeat" else _fly_angles(plan)
    return [(part, np.full(len(part), "")) for part in parts]


def _fly_strokes(plan: _Plan, start: dict[str, Any] | None = None) -> list[flaplog.Episodes]:
    """Under the classic controller or about trim, with noise, and behind delays.

    From a given `start`, every flight is flown to its end.
    """
    random = Random(plan.seeds, streams.PROGRAM)
    beat_ms = 1000 / plan.keywords["vehicle"].stroke.frequency
    delays = beat_ms * np.take(DELAY_BEATS, (random.uniform() * len(DELAY_BEATS)).astype(int))
    loops = {
        ms: {"random_delay_ms": ms, "downlink": {"jitter_ms": min(ms, beat_ms) / 4}}
        for ms in set(delays)
    }
    core = build(plan.flown, len(delays), loop=[loops[ms] for ms in delays], **plan.keywords)
    chances, steered = Chances(random, core), random.uniform()[:, None] > UNSTEERED
    noise = iter(stroke_noise(chances, -(-core.sample_limit // core.step_samples)))
    classic = _classic(core, plan.gain)

    def pilot(observations: NDArray[np.float32]) -> Any:
        if classic is None:
            return next(noise)
        return next(noise) + np.where(steered, classic(observations), classic.trim.action)

    if start is not None:
        return _record(core, pilot, plan.seeds, start, core.everyone)
    return _record(core, pilot, plan.seeds, plan.starts(core), plan.unlimited(random))


def _classic(core: Core, gain: float) -> ClassicController | None:
    """None on a mount, and for a vehicle that cannot be trimmed or stabilised."""
    try:
        return ClassicController(core, gain)
    except ValueError:
        return None


def _fly_angles(plan: _Plan) -> list[flaplog.Episodes]:
    """Variations on the strokes that the same starts and gusts call for in the blade elements."""
    core = build(plan.flown, len(plan.seeds), **plan.keywords)
    plain = {"action": "wingbeat", "aero": "blade-element", "engine": "fast", "control_rate": None}
    start, random = plan.starts(core), Random(plan.seeds, streams.EXPLORATION)
    guides = _fly_strokes(plan._replace(keywords=plan.keywords | plain), start)
    names = recorded(core.engine.layout, "angles")["command"]
    strokes = np.zeros((core.size, core.sample_limit + 1, len(names)))
    for part, first in zip(guides, np.cumsum([0, *map(len, guides)]), strict=False):
        rows = np.arange(strokes.shape[1]).clip(max=part.length[:, None] - 1)
        for k, name in enumerate(names):
            strokes[first : first + len(part), :, k] = np.take_along_axis(
                part.channels[name], rows, 1
            )
    commands = iter(angle_commands(Chances(random, core), strokes)[:: core.step_samples])
    return _record(core, lambda _: next(commands), plan.seeds, start, plan.unlimited(random))


def _record(
    core: Core, pilot: Callable[[Any], Any], seeds: Seeds, start: Any, unlimited: Any
) -> list[flaplog.Episodes]:
    """Each flight goes on for a while after its crash, so that a model can learn that too."""
    engine, parts = core.engine, list[flaplog.Episodes]()
    tape, pending = _tape(core, parts.append), np.zeros(core.size, np.int64)
    engine.define(judge=())
    between = math.ceil(engine.get("beat").max() / 2 / core.step_samples)

    def drain(count: int) -> None:
        """Flights are short, so most must begin on a used battery."""
        if count == 0 and engine.layout.form.battery:
            engine.set("charge", Random(seeds, streams.CHARGE).uniform(0, 1.5, 1).clip(max=1))
            engine.launch(core.everyone)

    for count, _ in enumerate(steps(core, pilot, seeds, start, drain), 1):
        if count % between == 0:
            if pending.any():
                engine.set("end", np.where(engine.end, engine.end, pending))
            with np.errstate(all="ignore"):  # a diverged vehicle may hold anything
                for code, holds in enumerate(core.task.end(engine.state()).values(), len(End)):
                    pending[holds & ~unlimited] = code
    tape.finish()
    tape.detach()
    return parts

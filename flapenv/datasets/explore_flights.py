"""The flights of an exploration: under the classic controller or in open loop, with noise."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

import flaplog
from flapenv.aero.plugins import BLADE_ELEMENT
from flapenv.arrays import Floats, Mask, Singles
from flapenv.control.classic import ClassicController
from flapenv.control.flying import steps
from flapenv.datasets.collect_jobs import Flown
from flapenv.datasets.exploring import (
    ActionNoise,
    angle_commands,
    draw_starts,
    rich_noise,
    stroke_noise,
)
from flapenv.engine.ends import End
from flapenv.engine.schedule import NOTHING
from flapenv.envs.channels import DEFAULT
from flapenv.envs.core import BatchedEnv
from flapenv.envs.options import Wind, read_option
from flapenv.envs.recorder import Recorder
from flapenv.kernels import streams
from flapenv.learned.channels import recorded
from flapenv.make import TaskLike, build
from flapenv.tasks.random import Random, Seeds
from flapenv.vehicles.vehicle import Vehicle

Start = dict[str, Floats]
Controller = Callable[[Singles], Floats]
# All are our choices.
GAINS = (0.15, 0.5, 1.4, 0.05, 4.0)  # of the classic controller. `evaluate` uses others.
DELAY_BEATS = (0, 0, 0, 0, 0.5, 0.5, 1, 2, 4)  # the longest of each kind of loop
HASTY_EVERY = 4  # one of so many groups changes its action in every part of a model's call
# Shares of flights: in open loop, flying on after a crash, and starting as the task would.
UNSTEERED, UNLIMITED, OWN_STARTS = 0.2, 0.12, 0.2
COSTLY_GAINS = (0.4, 0.7, 1.0, 1.4, 2.5)
# Some costly flights meet a steady draught, which to the wings is a climb, a dive or a sideways
# flight. Its top speed is a share of the wing tip's, or of the vehicle's own.
DRAUGHTY, DRAUGHT_OF_TIP, DRAUGHT_OF_SPEED = 0.6, 0.15, 0.2
# An ordinary flight without gusts meets an updraught instead, of these shares of that top speed. To
# the wings it is a descent into their own wake, where the loads are hardest to learn.
UPDRAUGHT = (0.2, 0.55)


class CostlyFlight(NamedTuple):
    """A kind of flight in a costly plug-in."""

    beats: int
    disturbance: float  # the share of the full noise and draught that it gets
    own_starts: float  # the share of such flights that start as the task would


# Ordinary flights are where a model must be most exact. They are long, since a controller designed
# on the blade elements takes ten beats to find the new trim. Short, rough ones widen its range.
_ORDINARY, _ROUGH = CostlyFlight(20, 0.3, 1.0), CostlyFlight(8, 1.0, 0.4)
COSTLY_FLIGHTS = (_ORDINARY, _ROUGH, _ORDINARY, _ROUGH, _ROUGH, _ORDINARY, _ROUGH)  # in turn
_CHEAP_PHYSICS: dict[str, Any] = {"aero": BLADE_ELEMENT, "surrogate": None}


@dataclass(frozen=True)
class Exploration:
    """What all flights of a dataset share.

    Attributes:
        asked: The task whose starts some of them take.
        flown: That task, or the nearest that the classic controller can fly.
        keywords: Of the env.
        weathers: The strengths of the wind, which groups take in turn.
        hasty_rate: The control rate of the groups that act more often.
        group: How many flights share their weather and their controller's gain.
        costly: Whether the flights are few, and meant for a load model.
    """

    asked: TaskLike
    flown: TaskLike
    keywords: dict[str, Any]
    weathers: tuple[float, ...]
    hasty_rate: float
    group: int
    costly: bool


def weather(strength: float, vehicle: Vehicle) -> Wind:
    """A wind whose gusts are so frequent that a short flight meets every part of one."""
    moderate: Wind = read_option(Wind, "wind", True, [vehicle])
    return moderate.replace(
        gust_speed=strength * moderate.gust_speed,
        turbulence=strength * moderate.turbulence,
        gust_interval=1.2 * moderate.gust_duration,
    )


def recorder(
    core: BatchedEnv, sink: Callable[[flaplog.Episodes], None], everything: bool
) -> Recorder:
    """Records what a dynamics model reads, or `everything` that an env records by default."""
    fields = recorded(core.engine.layout, core.engine.action)
    names = ["time", "action", "cz_*", *itertools.chain(*fields.values())]
    channels = [DEFAULT, *names] if everything else names
    return Recorder(core, np.arange(core.size), sink, wait=True, channels=channels)


def fly(exploration: Exploration, batch: range) -> Flown:
    """The flights of these seeds. None is rejected."""
    parts: list[flaplog.Episodes] = []
    vehicle, weathers = exploration.keywords["vehicle"], exploration.weathers
    gains = COSTLY_GAINS if exploration.costly else GAINS
    for number, members in itertools.groupby(batch, lambda seed: seed // exploration.group):
        keywords = exploration.keywords | {
            "wind": weather(weathers[number % len(weathers)], vehicle)
        }
        if number % HASTY_EVERY == 1:
            keywords["control_rate"] = exploration.hasty_rate
        group = _Group(exploration, keywords, np.array(list(members)), gains[number % len(gains)])
        if keywords["action"] == "angles":
            parts += _fly_angles(group)
        else:
            parts += _fly_costly(group) if exploration.costly else _fly_strokes(group)
    return [(part, np.full(len(part), "")) for part in parts]


@dataclass(frozen=True)
class _Group:
    """Flights that share their env's keywords and their controller's gain."""

    exploration: Exploration
    keywords: dict[str, Any]
    seeds: Seeds
    gain: float

    def env(self, **changes: Any) -> BatchedEnv:
        return build(self.exploration.flown, len(self.seeds), **self.keywords | changes)

    def starts(self, core: BatchedEnv, share: float = OWN_STARTS) -> Start:
        """This share of the flights start as the task would, and the others are thrown."""
        thrown = draw_starts(self.seeds, core)
        own = build(self.exploration.asked, core.size, **self.keywords | _CHEAP_PHYSICS)
        own.reset(own.everyone, self.seeds)
        taken = Random(self.seeds, streams.OWN_START).uniform(size=1) < share
        return {name: np.where(taken, own.engine.get(name), thrown[name]) for name in thrown}

    def unlimited(self, random: Random) -> Mask:
        """Which flights go on after a crash. Another task's limits may be wider than these."""
        same = self.exploration.asked == self.exploration.flown
        return np.asarray(random.uniform() < UNLIMITED * (1 if same else 4))


def _fly_strokes(group: _Group, start: Start | None = None) -> list[flaplog.Episodes]:
    """Flights under the classic controller or about trim, with noise, and behind delays.

    From a given `start`, every flight is flown to its end.
    """
    random = Random(group.seeds, streams.PROGRAM)
    beat_ms = 1000 / group.keywords["vehicle"].stroke.frequency
    delays = beat_ms * np.take(DELAY_BEATS, (random.uniform() * len(DELAY_BEATS)).astype(int))
    loops = {
        ms: {"random_delay_ms": ms, "downlink": {"jitter_ms": min(ms, beat_ms) / 4}}
        for ms in set(delays)
    }
    core = group.env(loop=[loops[ms] for ms in delays])
    steered = random.uniform() > UNSTEERED
    noise = stroke_noise(ActionNoise(random, core), _step_count(core))
    controller = _noisy_classic(core, group.gain, noise, steered)
    if start is not None:
        return _record(group, core, controller, start, core.everyone)
    return _record(group, core, controller, group.starts(core), group.unlimited(random))


def _fly_costly(group: _Group) -> list[flaplog.Episodes]:
    """One flight under the classic controller, with noise. It ends soon after a crash."""
    (seed,) = group.seeds
    kind = COSTLY_FLIGHTS[seed % len(COSTLY_FLIGHTS)]
    random = Random(group.seeds, streams.PROGRAM)
    vehicle, wind = group.keywords["vehicle"], group.keywords["wind"]
    fastest = max(DRAUGHT_OF_TIP * vehicle.tip_speed, DRAUGHT_OF_SPEED * vehicle.stroke.speed)
    draught = random.ball(kind.disturbance * fastest * (random.uniform() < DRAUGHTY))
    if kind == _ORDINARY and not wind.gust_speed:
        draught = fastest * _updraught(random)
    steady = group.env(**_CHEAP_PHYSICS).steady_wind + draught  # a mount has its own headwind
    core = group.env(
        wind=wind.replace(steady=steady[0].tolist()), duration=kind.beats / vehicle.stroke.frequency
    )
    noise = kind.disturbance * rich_noise(ActionNoise(random, core), _step_count(core))
    controller = _noisy_classic(core, group.gain, noise, core.everyone)
    return _record(group, core, controller, group.starts(core, kind.own_starts), ~core.everyone)


def _updraught(random: Random) -> Floats:
    """(envs, 3), as a share of the top speed. It is evenly spread over the upward directions."""
    direction = random.ball(1.0)
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    direction[:, 2] = abs(direction[:, 2])
    return np.asarray(direction * random.uniform(*UPDRAUGHT, 1))


def _step_count(core: BatchedEnv) -> int:
    return math.ceil(core.sample_limit / core.step_samples)


def _noisy_classic(core: BatchedEnv, gain: float, noise: Floats, steered: Mask) -> Controller:
    """(steps, envs, actions) of noise on the classic controller or, where not `steered`, on trim.

    On a mount, and for a vehicle that cannot be trimmed or stabilised, there is only the noise.
    """
    series = iter(noise)
    try:
        classic = ClassicController(core, gain)
    except ValueError:
        return lambda _: next(series)

    def act(observations: Singles) -> Floats:
        actions = np.where(steered[:, None], classic(observations), classic.trimmed_actions)
        return np.asarray(next(series) + actions)

    return act


def _fly_angles(group: _Group) -> list[flaplog.Episodes]:
    """Variations on the strokes that the same starts and gusts call for in the blade elements."""
    core = group.env()
    start = group.starts(core)
    plain = _CHEAP_PHYSICS | {"action": "wingbeat", "engine": "fast", "control_rate": None}
    guides = _fly_strokes(replace(group, keywords=group.keywords | plain), start)
    names = recorded(core.engine.layout, "angles")["command"]
    strokes = []
    for part in guides:
        rows = np.arange(core.sample_limit + 1).clip(max=part.length[:, None] - 1)
        strokes.append(np.dstack([np.take_along_axis(part.channels[n], rows, 1) for n in names]))
    random = Random(group.seeds, streams.EXPLORATION)
    commands = angle_commands(ActionNoise(random, core), np.concatenate(strokes, dtype=float))
    series = iter(commands[:: core.step_samples])
    return _record(group, core, lambda _: next(series), start, group.unlimited(random))


def _record(
    group: _Group, core: BatchedEnv, controller: Controller, start: Start, unlimited: Mask
) -> list[flaplog.Episodes]:
    """Fly and record. A flight goes on for half a beat after a crash, unless `unlimited`."""
    engine, parts = core.engine, list[flaplog.Episodes]()
    tape = recorder(core, parts.append, group.exploration.costly)
    crashes = np.zeros(core.size, np.int64)
    engine.define(judge=NOTHING)
    half_beat = math.ceil(engine.get("beat").max() / 2 / core.step_samples)

    def drain(count: int) -> None:
        """Flights are short, so most must begin on a used battery."""
        if count == 0 and engine.layout.topology.battery:
            engine.set("charge", Random(group.seeds, streams.CHARGE).uniform(0, 1.5, 1).clip(max=1))
            engine.launch(core.everyone)

    for count, _ in enumerate(steps(core, controller, group.seeds, start, drain), 1):
        if count % half_beat == 0:
            if crashes.any():
                engine.set("end", np.where(engine.end, engine.end, crashes))
            with np.errstate(all="ignore"):  # a diverged vehicle may hold anything
                for code, holds in enumerate(core.task.end(engine.state()).values(), len(End)):
                    crashes[holds & ~unlimited] = code
    tape.finish()
    tape.detach()
    return parts

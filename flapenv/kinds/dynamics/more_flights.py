"""The flights that training adds to a user's own. Every figure is our choice."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from flapenv.arrays import Floats, Singles
from flapenv.control.flying import Act, fly
from flapenv.controllers import controller
from flapenv.datasets.collect_jobs import SLOW
from flapenv.datasets.explore import EPISODES, WEATHERS, explore
from flapenv.datasets.explore_flights import weather
from flapenv.datasets.exploring import ActionNoise
from flapenv.envs.common import episode_steps
from flapenv.envs.record import Record
from flapenv.evaluation.cases import enlarging_action
from flapenv.evaluation.feedback import trained_pairings
from flapenv.evaluation.pairing import Pairing
from flapenv.kernels import streams
from flapenv.kinds.dynamics.examples import FlightData
from flapenv.learned.channels import recorded
from flapenv.learned.kinds import Model
from flapenv.make import TASKS, VectorEnv
from flapenv.tasks.random import Random, Seeds
from flapenv.truth import BLADE_ELEMENTS, Truth, truth_of

ADDED_EPISODES = 2048  # of the blade elements, where a slow physics has given few
FURTHER_EPISODES = 2 * EPISODES["wingbeat"]  # of the truth, for a model that is not faithful
# An exploration's flights are short, and miss what grows slowly. So these are long.
LONG_BEATS = 50
# The classic controller's gains, without delay and with it. The verdict uses others.
LOW_GAIN, GAINS = 0.15, (0.5, 1.4)
DELAY_BEATS = (0.5, 1.5, 4.0)  # the longest of each kind of loop
FLIGHTS, TRIED = 320, 1536  # of each kind, and the delayed ones from which those are chosen
NOISE, NOISE_STEPS = (0.005, 0.1), (0.1, 4.0)  # the ranges of its size and of its memory


def blade_element_flights(
    sources: Sequence[FlightData], folder: Path, seed: int
) -> list[FlightData]:
    """Explore on the blade elements, which are cheap: most is alike in any physics."""
    paths = _explored(sources, BLADE_ELEMENTS, ADDED_EPISODES, folder, seed)
    return [FlightData(path, added=True) for path in paths]


def can_explore_further(model: Model, sources: Sequence[FlightData]) -> bool:
    """Whether all its data were explored, and in a truth that is cheap to explore again."""
    truth = truth_of(model)
    if truth is None or not all(source.data.attrs.get("explored") for source in sources):
        return False
    return trained_pairings(model, truth)[0].beat_cost() < SLOW


def further_flights(
    model: Model, sources: Sequence[FlightData], folder: Path, seed: int
) -> list[FlightData]:
    """More of the model's exploration, and long flights of the kinds that it knows least."""
    truth = truth_of(model)
    assert truth is not None
    windy = any(source.wind.gust_speed > _strongest_gust(source) for source in sources)
    paths = _explored(sources, truth, FURTHER_EPISODES, folder, seed, wind=windy)
    for pairing in trained_pairings(model, truth):
        if (pairing.shared["action"], pairing.shared["mount"]) != ("wingbeat", "free"):
            continue
        shared: dict[str, Any] = {"randomize": sources[0].randomize}
        shared["duration"] = LONG_BEATS / pairing.vehicle.stroke.frequency
        first = _own_seed(seed + len(paths)) << 32
        for seeds, pilot, keywords in _long_flights(pairing, first, shared):
            paths.append(folder / f"{len(paths)}.zarr")
            _record(pairing.env("truth", len(seeds), **shared | keywords), pilot, seeds, paths[-1])
    return [FlightData(path) for path in paths]


def _strongest_gust(source: FlightData) -> float:
    """That of an exploration without `wind`."""
    return weather(WEATHERS[False][-1], source.vehicle).gust_speed


def _own_seed(seed: int) -> int:
    """A dataset's seed that a user is unlikely to have taken."""
    return seed % 2**27 + 2**27


def _explored(
    sources: Sequence[FlightData],
    truth: Truth,
    episodes: int,
    folder: Path,
    seed: int,
    wind: bool = False,
) -> list[Path]:
    """So many episodes in all, in the envs of these datasets."""
    paths = [folder / f"{k}.zarr" for k in range(len(sources))]
    for k, (path, source) in enumerate(zip(paths, sources, strict=True)):
        task = source.config["id"] if source.config.get("id") in TASKS else "FlapKAD-v0"
        keywords: dict[str, Any] = {
            name: source.config.get(name) for name in ("action", "mount", "control_rate")
        }
        keywords |= {"vehicle": source.vehicle, "sample_rate": 1 / source.sample_period}
        keywords |= {"wind": wind, "randomize": source.randomize, **truth.keywords()}
        explore(path, task, episodes // len(sources) + 1, seed=_own_seed(seed + k), **keywords)
    return paths


Pilot = Callable[[VectorEnv], Act]


def _long_flights(
    pairing: Pairing, first_seed: int, shared: dict[str, Any]
) -> Iterator[tuple[Seeds, Pilot, dict[str, Any]]]:
    """The seeds, the pilot and the env's keywords of each kind of long flight.

    A held command and a low gain let a small error of the trim add up. Behind a delay, those
    flights are kept that last longest on the model and yet end early. They lie just past a delay
    margin, where an oscillation has time to grow large.
    """
    blocks = (first_seed + k * TRIED + np.arange(TRIED) for k in itertools.count())
    yield next(blocks)[:FLIGHTS], _held_command, {}
    if not pairing.cases()[0].name.startswith("classic"):
        return
    classic = functools.partial(controller, "classic", surrogate=pairing.load_model)
    yield next(blocks)[:FLIGHTS], functools.partial(classic, gain=LOW_GAIN), {}
    beat_ms = 1000 / pairing.vehicle.stroke.frequency
    delays = beat_ms * np.resize(DELAY_BEATS, TRIED)
    loops = [{"random_delay_ms": float(delay)} for delay in delays]
    for gain, seeds in zip(GAINS, blocks, strict=False):
        pilot = functools.partial(classic, gain=gain)
        env = pairing.env("surrogate", TRIED, loop=loops, **shared)
        early = np.flatnonzero(~fly(env.core, _noisy(env, pilot, seeds), seeds).survived)
        kept = np.sort(early[np.argsort(-env.core.engine.clock[early], kind="stable")[:FLIGHTS]])
        if len(kept):
            yield seeds[kept], pilot, {"loop": [loops[k] for k in kept]}


def _held_command(env: VectorEnv) -> Act:
    """Each flight holds one size of stroke, from the least up to a little over the nominal."""
    core = env.core
    sizes = np.linspace(-1.2, 0.2, core.size)[:, None].clip(min=-1)
    return lambda _: sizes * enlarging_action(core.engine.layout.topology)


def _noisy(env: VectorEnv, pilot: Pilot, seeds: Seeds) -> Act:
    """The pilot with a little noise, which depends on each flight's seed alone."""
    draws = ActionNoise(Random(seeds, streams.PROGRAM), env.core)
    noise = iter(draws.noise(episode_steps(env.core), NOISE, NOISE_STEPS))
    act = pilot(env)

    def noisy(observations: Singles) -> Floats:
        return np.asarray(act(observations) + next(noise))

    return noisy


def _record(env: VectorEnv, pilot: Pilot, seeds: Seeds, path: Path) -> None:
    fields = recorded(env.core.engine.layout, "wingbeat")
    channels = ["time", "action", *(name for names in fields.values() for name in names)]
    recording = Record(env, path, channels=channels)
    try:
        fly(env.core, _noisy(env, pilot, seeds), seeds)
    finally:
        recording.close()

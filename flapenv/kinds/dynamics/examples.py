"""From recorded flights to examples of a dynamics model's calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import flaplog
from flapenv.aero.edition import FIRST_EDITION
from flapenv.arrays import Floats, Indices, Reals, Singles
from flapenv.engine.batch import Engine
from flapenv.engine.fields import Role
from flapenv.envs.conditions import Conditions
from flapenv.envs.options import Randomization, Wind
from flapenv.kinds.dynamics.quantities import Quantities, Read
from flapenv.learned.channels import recorded
from flapenv.vehicles.files import load_vehicle
from flaplog.reader import blocks
from surrogates.stepwise.dynamics_fitting import CallExamples

# The most that are kept, which bounds the memory: of a stride of one sample, and of several.
MAX_CALLS, MAX_STEP_CALLS, MAX_DETAILED = 500_000, 400_000, 20_000
FEWEST_CALLS = 50
# Our choices: the share of calls that gets noise, and its size as a share of a joint's usual change
# in a sample, and of an average's usual lag.
NOISY_SHARE, JOINT_NOISE, AVERAGE_NOISE = 0.3, 0.3, 0.1


class FlightData:
    """A dataset of simulated flights, with the env that made it.

    `added` ones are of the blade elements, to help where the true physics has given few.
    """

    def __init__(self, path: str | PathLike[str], added: bool = False) -> None:
        self.path = path
        self.data = flaplog.open(path)
        self.added = added
        self.config: dict[str, Any] = self.data.attrs.get("config") or {}
        if not (self.config and self.data.attrs.get("vehicle")):
            raise ValueError(f"{path} was not flown in an env: make one with collect --explore")
        if self.config.get("scene") or self.config.get("ground") is not None:
            raise ValueError(f"{path} has a ground or a scene, and a dynamics model knows only air")
        self.vehicle = load_vehicle(self.data.attrs["vehicle"])
        self.sample_period: float = self.data.attrs["sample_period"]
        self.blade_elements: int = self.data.attrs.get("blade_elements", FIRST_EDITION)
        self.randomize = Randomization.parse(self.config.get("randomize") or {}, "randomize")
        self.wind = Wind.parse(self.config.get("wind") or {}, "wind")
        self.gusts = bool(self.wind.gust_speed or self.wind.turbulence)
        self.engine = engine = self._engine(1)
        self.strokes = engine.action == "wingbeat"
        self._channels = recorded(engine.layout, engine.action)
        needed = [*(n for names in self._channels.values() for n in names), "action"]
        missing = [name for name in needed if name not in self.data]
        if missing:
            raise ValueError(
                f"{path} has no {', '.join(missing[:5])}: a dynamics model needs whole flights, "
                "such as collect --explore makes"
            )
        self.rows = int(self.data["length"].values.sum())

    def teaches(self, stride: Quantities) -> bool:
        """Whether it can teach this stride. One of several samples needs "wingbeat" actions."""
        return stride.span == 1 or self.strokes

    def _engine(self, size: int) -> Engine:
        keywords = {name: self.config[name] for name in ("action", "mount")}
        return Engine([self.vehicle] * size, sample_rate=1 / self.sample_period, **keywords)

    def parts(self) -> Iterator["EpisodeBlock"]:
        engine = None
        for _, block in blocks(self.data):
            count = block.sizes["episode"]
            lengths = block["length"].values
            if engine is None:  # the first block is the largest
                engine = self._engine(count)
                conditions = Conditions(engine, Wind(), self.randomize)
            # An episode's seed tells which vehicle it drew.
            conditions.draw(np.arange(count), block["seed"].values)
            rows = {
                name: np.stack([block.variables[channel].values for channel in channels], axis=-1)
                for name, channels in self._channels.items()
            }
            rows["action"] = block["action"].values
            roles = (Role.PARAMETER, Role.SETTING)
            names = [n for n, place in engine.layout.places.items() if place.field.role in roles]
            fixed = {name: engine.get(name).reshape(engine.size, -1) for name in names}
            fixed["loaded"] *= not self.added
            yield EpisodeBlock(rows, fixed, lengths, block["split"].values)


@dataclass
class EpisodeBlock:
    """Some episodes: (episodes, rows, numbers) by field, and (episodes, numbers) of parameters."""

    rows: dict[str, Singles]
    fixed: dict[str, Singles]
    lengths: Indices
    splits: NDArray[np.str_]

    def at(self, episodes: Indices, rows: Indices) -> Read:
        """A reader of any field at these rows."""

        def read(name: str) -> Any:
            if name == "clock":
                return rows[:, None].astype(np.float32)
            return (
                self.fixed[name][episodes]
                if name in self.fixed
                else self.take(name, episodes, rows)
            )

        return read

    def take(self, name: str, episodes: Indices, rows: Indices) -> Singles:
        """A recorded field at these rows. An episode's last row stands for later ones."""
        values = self.rows[name]
        places = episodes * values.shape[1] + np.minimum(rows, self.lengths[episodes] - 1)
        taken: Singles = values.reshape(-1, values.shape[2]).take(places, axis=0)
        return taken


def read_examples(
    sources: Sequence[FlightData],
    strides: Sequence[Quantities],
    in_order: bool,
    seed: int,
    portion: float = 1.0,
) -> list[dict[str, CallExamples]]:
    """For each stride, its calls by split: as many as fit in memory, or this `portion` of that.

    `in_order` keeps whole sequences, for a network that reads a window of calls.
    """
    random = np.random.default_rng(seed)
    stores = [{split: _Store(stride) for split in ("train", "val")} for stride in strides]
    for source in sources:
        splits = ("train",) if source.added else ("train", "val")
        for part in source.parts():
            for stride, by_split in zip(strides, stores, strict=True):
                if not source.teaches(stride):
                    continue
                shares = _shares(stride, source, sources, portion)
                for split in splits:
                    episodes = np.flatnonzero(part.splits == split)
                    if not len(episodes):
                        continue
                    calls = _examples(stride, part, episodes, shares, in_order, random)
                    if calls is not None:
                        by_split[split].add(calls)
    if any(store.count < FEWEST_CALLS for by_split in stores for store in by_split.values()):
        raise ValueError("too few or too short episodes: collect at least 20, of several wingbeats")
    return [{split: store.examples() for split, store in each.items()} for each in stores]


def _most_calls(stride: Quantities) -> int:
    return MAX_CALLS if stride.span == 1 else MAX_STEP_CALLS


def _shares(
    stride: Quantities, source: FlightData, sources: Sequence[FlightData], portion: float
) -> tuple[float, float]:
    """The share of a source's calls that is kept, and the share of those that is detailed.

    Added flights and true ones have half of the room each.
    """
    usable = [each for each in sources if each.teaches(stride)]
    rows = sum(each.rows for each in usable if each.added == source.added) or 1
    origins = len({each.added for each in usable})
    room = portion * _most_calls(stride) / origins
    detailed_room = portion * MAX_DETAILED / origins
    return min(1.0, room / rows), min(1.0, detailed_room / min(room, rows))


class _Store:
    """A growing set of examples. Its room is set aside at once, which halves the memory."""

    def __init__(self, stride: Quantities) -> None:
        inputs = stride.input_halves.shape[1]
        outputs = stride.output_halves.shape[1]
        calls = 2 * _most_calls(stride)
        self.count = 0
        self._detailed = 0
        self._room = CallExamples(
            inputs=torch.empty(calls, 2, inputs),
            ends=torch.empty(calls, 2, outputs),
            age=torch.empty(calls, dtype=torch.int64),
            detailed=torch.empty(2 * MAX_DETAILED, dtype=torch.int64),
            inside=torch.empty(2 * MAX_DETAILED, 2, stride.span, outputs),
        )

    def add(self, new: CallExamples) -> None:
        """Keep these, unless they do not fit."""
        room = self._room
        calls = slice(self.count, self.count + len(new.age))
        detailed = slice(self._detailed, self._detailed + len(new.detailed))
        if calls.stop > len(room.age) or detailed.stop > len(room.detailed):
            return
        room.inputs[calls] = new.inputs
        room.ends[calls] = new.ends
        room.age[calls] = new.age
        room.detailed[detailed] = new.detailed + self.count
        room.inside[detailed] = new.inside
        self.count = calls.stop
        self._detailed = detailed.stop

    def examples(self) -> CallExamples:
        room = self._room
        return CallExamples(
            inputs=room.inputs[: self.count],
            ends=room.ends[: self.count],
            age=room.age[: self.count],
            detailed=room.detailed[: self._detailed],
            inside=room.inside[: self._detailed],
        )


def _examples(
    stride: Quantities,
    part: EpisodeBlock,
    episodes: Indices,
    shares: tuple[float, float],
    in_order: bool,
    random: np.random.Generator,
) -> CallExamples | None:
    """Draw calls that follow each other from some offset into each episode.

    An env's own offset is 0. `shares` are those of `_shares`.
    """
    span = stride.span
    share, detail = shares
    count = math.ceil(share * span)
    offsets = (np.arange(count) + random.random((len(episodes), count))) * span / count
    offsets = offsets.astype(int) * (np.arange(count) > 0)
    episodes = episodes.repeat(count)
    ages = np.arange(-(-part.lengths.max() // span))
    starts = offsets.reshape(-1, 1) + span * ages
    flights = np.broadcast_to(episodes[:, None], starts.shape)
    draws = random.random((len(starts), 1) if in_order else starts.shape)
    kept = (draws < share * span / count) | ((starts == 0) & (not in_order))
    kept = kept & (starts + span < part.lengths[flights])
    if not kept.any():
        return None

    # Of each sample of the stride, the share of each part that it makes up.
    edges = np.arange(1, stride.parts + 1)[:, None] - np.arange(span + 1) * stride.parts / span
    means = -np.diff(edges.clip(0, 1), axis=1).astype(np.float32)
    later = starts.reshape(-1, 1) + np.arange(1, span + 1)
    ahead = means @ part.take("action" if span > 1 else "command", flights.reshape(-1, 1), later)
    recent = []
    if stride.memories:
        signals = stride.signals(part.at(flights.ravel(), starts.ravel()), ahead)
        signals = signals.reshape(*starts.shape, stride.signal_count).swapaxes(0, 1)
    for keep in stride.keeps(float(part.fixed["beat"][0, 0])):
        averages = signals.copy()
        for k in ages[1:]:
            averages[k] += keep * (averages[k - 1] - averages[k])
        recent.append(averages.swapaxes(0, 1)[kept])

    flights = flights[kept]
    rows = starts[kept]
    flat = kept.ravel()
    start = part.at(flights, rows)
    if span == 1:
        start, recent = _with_noise(
            stride, start, part.at(flights, rows + 1), ahead[flat], recent, random
        )
    gusts = means @ part.take("wind", flights[:, None], later[flat]) - start("wind")[:, None]
    inputs = stride.inputs(start, ahead[flat], gusts, recent)
    period = part.fixed["sample_period"][0, 0]
    ends = stride.change(start, part.at(flights, rows + span), span * period)
    detailed = np.flatnonzero(random.random(len(rows)) < detail)
    detailed = detailed if len(detailed) else np.zeros(1, int)
    first = rows[detailed].repeat(span)
    samples = np.tile(np.arange(1, span + 1), len(detailed))
    places = flights[detailed].repeat(span)
    seconds = samples[:, None].astype(np.float32) * period
    inside = stride.change(part.at(places, first), part.at(places, first + samples), seconds)
    if not all(np.isfinite(values).all() for values in (inputs, ends, inside)):
        raise ValueError("the flights hold numbers that are not finite")
    inside_halves = _halves(inside, stride.output_halves)
    return CallExamples(
        inputs=_halves(inputs, stride.input_halves),
        ends=_halves(ends, stride.output_halves),
        age=torch.from_numpy(np.broadcast_to(ages, kept.shape)[kept]),
        detailed=torch.from_numpy(detailed),
        inside=torch.unflatten(inside_halves, 0, (len(detailed), span)).swapaxes(1, 2),
    )


def _with_noise(
    stride: Quantities,
    start: Read,
    following: Read,
    ahead: Any,
    recent: list[Any],
    random: np.random.Generator,
) -> tuple[Read, list[Any]]:
    """Put some calls' joints and averages a little off.

    In true flights these all but determine each other. A network that has seen nothing else is
    free to answer its own small errors with larger ones.
    """

    def noisy(values: Any, others: Any, share: float) -> Any:
        chosen = np.flatnonzero(random.random(len(values)) < NOISY_SHARE)
        changed = values.copy()
        if len(chosen):
            sizes = share * np.median(abs(others[chosen] - values[chosen]), axis=0)
            changed[chosen] += sizes * random.standard_normal((len(chosen), len(sizes)), np.float32)
        return changed

    joints = {name: noisy(start(name), following(name), JOINT_NOISE) for name in ("angle", "rate")}
    latest = stride.signals(start, ahead)
    recent = [noisy(averages, latest, AVERAGE_NOISE) for averages in recent]
    return lambda name: joints[name] if name in joints else start(name), recent


def _halves(values: Reals, halves: Floats) -> torch.Tensor:
    mixing = halves.reshape(-1, halves.shape[2]).T.astype(np.float32)
    return torch.unflatten(
        torch.from_numpy(values.astype(np.float32) @ mixing), 1, halves.shape[:2]
    )

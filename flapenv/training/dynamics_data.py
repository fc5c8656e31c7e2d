"""From recorded flights to examples of a dynamics model's calls."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import torch

import flaplog
from flapenv.engine.batch import Engine
from flapenv.engine.fields import Role
from flapenv.envs.conditions import Conditions
from flapenv.envs.options import Randomization, Wind, read_option
from flapenv.learned.dynamics.quantities import Quantities, Read, recorded
from flapenv.vehicles.files import load_vehicle
from flaplog.reader import blocks
from surrogates.stepwise.dynamics_fitting import Calls

# The most that are kept, which bounds the memory: of a stride of one sample, and of several.
MAX_CALLS, MAX_STEP_CALLS, MAX_DETAILED = 600_000, 450_000, 30_000
FEWEST_CALLS = 500


class Source:
    """A dataset of simulated flights, with the env that made it."""

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path, self.data = path, flaplog.open(path)
        self.config: dict[str, Any] = self.data.attrs.get("config") or {}
        if not (self.config and self.data.attrs.get("vehicle")):
            raise ValueError(f"{path} was not flown in an env: make one with collect --explore")
        grounded = self.config.get("ground") is not None
        if self.config.get("scene") or (self.config.get("engine") == "mujoco" and grounded):
            raise ValueError(f"{path} may hold contacts, which a dynamics model cannot learn")
        self.vehicle = load_vehicle(self.data.attrs["vehicle"])
        self.sample_period: float = self.data.attrs["sample_period"]
        self.randomize = read_option(Randomization, "randomize", self.config.get("randomize"))
        wind = read_option(Wind, "wind", self.config.get("wind"))
        self.gusts = bool(wind.gust_speed or wind.turbulence)
        self.engine = engine = self._engine(1)
        self.strokes = engine.action == "wingbeat"
        self._channels = recorded(engine.layout, engine.action)
        needed = [*(n for names in self._channels.values() for n in names), "action"]
        if missing := [name for name in needed if name not in self.data]:
            raise ValueError(
                f"{path} has no {', '.join(missing[:5])}: a dynamics model needs whole flights, "
                "such as collect --explore makes"
            )
        self.rows = int(self.data["length"].values.sum())

    def _engine(self, size: int) -> Engine:
        keywords = {name: self.config[name] for name in ("action", "mount")}
        return Engine([self.vehicle] * size, sample_rate=1 / self.sample_period, **keywords)

    def parts(self) -> Iterator["Part"]:
        engine = None
        for _, block in blocks(self.data):
            count, lengths = block.sizes["episode"], block["length"].values
            if engine is None:  # the first block is the largest
                engine = self._engine(count)
                conditions = Conditions(engine, Wind(), self.randomize)
            # An episode's seed tells which vehicle it drew.
            conditions.draw(np.arange(count), block["seed"].values)
            rows = {
                name: np.stack([block[channel].values for channel in channels], axis=-1)
                for name, channels in self._channels.items()
            }
            rows["action"] = block["action"].values
            kinds = (Role.PARAMETER, Role.SETTING)
            names = [n for n, place in engine.layout.places.items() if place.field.role in kinds]
            fixed = {name: engine.get(name).reshape(engine.size, -1) for name in names}
            yield Part(rows, fixed, lengths, block["split"].values)


@dataclass
class Part:
    """Some episodes: (episodes, rows, numbers) by field, and (episodes, numbers) of parameters."""

    rows: dict[str, Any]
    fixed: dict[str, Any]
    lengths: Any
    splits: Any

    def at(self, episodes: Any, rows: Any) -> Read:
        def read(name: str) -> Any:
            if name == "clock":
                return rows[:, None].astype(np.float32)
            return (
                self.fixed[name][episodes]
                if name in self.fixed
                else self.take(name, episodes, rows)
            )

        return read

    def take(self, name: str, episodes: Any, rows: Any) -> Any:
        values = self.rows[name]
        places = episodes * values.shape[1] + np.minimum(rows, self.lengths[episodes] - 1)
        return values.reshape(-1, values.shape[2]).take(places, axis=0)


def read_calls(
    sources: Sequence[Source], strides: Sequence[Quantities], in_order: bool, seed: int
) -> list[dict[str, Calls]]:
    """For each stride, its calls by split. `in_order` keeps whole sequences, for a GRU or a TCN."""
    random = np.random.default_rng(seed)
    found: list[dict[str, list[Calls]]] = [{"train": [], "val": []} for _ in strides]
    for source in sources:
        for part in source.parts():
            for own, splits in zip(strides, found, strict=True):
                if not (usable := [s for s in sources if own.span == 1 or s.strokes]).count(source):
                    continue
                most = MAX_CALLS if own.span == 1 else MAX_STEP_CALLS
                rows = sum(each.rows for each in usable)
                shares = (min(1.0, most / rows), min(1.0, MAX_DETAILED / min(most, rows)))
                for split, calls in splits.items():
                    episodes = np.flatnonzero((part.splits == "train") == (split == "train"))
                    if split == "val":
                        episodes = episodes[part.splits[episodes] == "val"]
                    calls.append(_calls(own, part, episodes, shares, in_order, random))
    joined = [{split: _join(calls) for split, calls in splits.items()} for splits in found]
    if min(len(splits["train"].age) for splits in joined) < FEWEST_CALLS or not all(
        len(splits["val"].age) for splits in joined
    ):
        raise ValueError("too few or too short episodes: collect at least 20, of several wingbeats")
    return joined


def _calls(
    own: Quantities,
    part: Part,
    episodes: Any,
    shares: tuple[float, float],
    in_order: bool,
    random: np.random.Generator,
) -> Calls:
    """Calls follow each other from some offset into an episode. An env's own offset is 0."""
    span, (share, detail) = own.span, shares
    count = math.ceil(share * span)
    offsets = (np.arange(count) + random.random((len(episodes), count))) * span / count
    offsets = offsets.astype(int) * (np.arange(count) > 0)
    episodes, ages = episodes.repeat(count), np.arange(-(-part.lengths.max() // span))
    starts = offsets.reshape(-1, 1) + span * ages
    flights = np.broadcast_to(episodes[:, None], starts.shape)
    chance = random.random((len(starts), 1) if in_order else starts.shape)
    kept = (chance < share * span / count) | ((starts == 0) & (not in_order))
    kept = kept & (starts + span < part.lengths[flights])

    # Of each sample of the stride, the share of each part that it makes up.
    edges = np.arange(1, own.parts + 1)[:, None] - np.arange(span + 1) * own.parts / span
    means = -np.diff(edges.clip(0, 1), axis=1).astype(np.float32)
    later = starts.reshape(-1, 1) + np.arange(1, span + 1)
    ahead = means @ part.take("action" if span > 1 else "command", flights.reshape(-1, 1), later)
    signals = own.signals(part.at(flights.ravel(), starts.ravel()), ahead)
    signals, recent = signals.reshape(*starts.shape, own.signal_count).swapaxes(0, 1).copy(), []
    for keep in own.keeps(float(part.fixed["beat"][0, 0])):
        averages = signals.copy()
        for k in ages[1:]:
            averages[k] += keep * (averages[k - 1] - averages[k])
        recent.append(averages.swapaxes(0, 1)[kept])

    flights, rows, flat = flights[kept], starts[kept], kept.ravel()
    start = part.at(flights, rows)
    gusts = means @ part.take("wind", flights[:, None], later[flat]) - start("wind")[:, None]
    inputs = own.inputs(start, ahead[flat], gusts, recent)
    period = part.fixed["sample_period"][0, 0]
    ends = own.change(start, part.at(flights, rows + span), span * period)
    detailed = np.flatnonzero(random.random(len(rows)) < detail)
    first, samples = rows[detailed].repeat(span), np.tile(np.arange(1, span + 1), len(detailed))
    places = flights[detailed].repeat(span)
    seconds = samples[:, None].astype(np.float32) * period
    inside = own.change(part.at(places, first), part.at(places, first + samples), seconds)
    if not all(np.isfinite(values).all() for values in (inputs, ends, inside)):
        raise ValueError("the flights hold numbers that are not finite")
    return Calls(
        _halves(inputs, own.input_halves),
        _halves(ends, own.output_halves),
        torch.from_numpy(np.broadcast_to(ages, kept.shape)[kept]),
        torch.from_numpy(detailed),
        _halves(inside, own.output_halves).view(2, len(detailed), span, own.output_halves.shape[1]),
    )


def _halves(values: Any, halves: Any) -> torch.Tensor:
    return torch.from_numpy(values).float() @ torch.from_numpy(halves).float().mT


def _join(parts: list[Calls]) -> Calls:
    """The parts are used up, so that the memory does not hold both."""
    firsts = np.cumsum([0, *(len(part.age) for part in parts)])
    age = torch.cat([part.age for part in parts])
    detailed = torch.cat([part.detailed + int(k) for part, k in zip(parts, firsts, strict=False)])
    columns = [[part.inputs, part.ends, part.inside] for part in parts]
    parts.clear()
    inputs, ends, inside = (torch.cat([each.pop(0) for each in columns], 1) for _ in range(3))
    return Calls(inputs, ends, age, detailed, inside)

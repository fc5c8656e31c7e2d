"""The numbers that a fit may change, as one vector in which a change of 1 is large."""

import fnmatch
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Floats
from flapenv.vehicles.numbers import number, numbers, with_numbers
from flapenv.vehicles.vehicle import Vehicle

MAX_UNKNOWNS = 40
# Of numbers that may have either sign, what counts as a large change. Both are our choice.
PLACE, ANGLE = 0.1, 0.2  # wing lengths; radians
_PLACES = {"center_of_mass", "center_of_volume", "hinge", "position", "leading_edge"}
_ANGLES = {"rest", "bias", "phase", "stroke_plane", "incidence", "twist_offset", "twist_phase"}


class Trial(NamedTuple):
    vehicle: Vehicle
    extras: Mapping[str, float]  # what is no part of a vehicle, such as a delay; 0 if absent


class Unknown(NamedTuple):
    name: str
    values: dict[str, float]  # the numbers that it sets, by name, as they are at first
    scale: float | None  # what a change of 1 adds to each. With None it multiplies them by e.

    @property
    def first(self) -> float:
        return next(iter(self.values.values()))

    @property
    def factor(self) -> bool:
        """Whether it is one of a wing's `coefficients`."""
        return all(".coefficients." in name for name in self.values)

    def moved(self, change: float) -> dict[str, float]:
        if self.scale is None:
            return {name: value * math.exp(change) for name, value in self.values.items()}
        return {name: value + self.scale * change for name, value in self.values.items()}

    def value(self, change: float) -> float:
        return next(iter(self.moved(change).values()))

    def slope(self, change: float) -> float:
        return self.scale or abs(self.value(change))


def scalars(vehicle: Vehicle) -> dict[str, float]:
    """Each entry of a vector by itself. Of an inertia tensor, only the diagonal."""
    return {
        ".".join([name, *map(str, place)]): float(value)
        for name, values in numbers(vehicle).items()
        for place, value in np.ndenumerate(values)
        if len(set(place)) < 2
    }


def present(vehicle: Vehicle, patterns: Iterable[str]) -> list[str]:
    """Those of the patterns that match a number other than zero."""
    known = [name for name, value in scalars(vehicle).items() if value]
    return [pattern for pattern in patterns if fnmatch.filter(known, pattern)]


class Unknowns:
    """A name stands for each number under it. One with a `*` is one unknown for all it matches.

    `extras` gives the scale of each unknown that the data have, and the vehicle does not.
    """

    def __init__(self, vehicle: Vehicle, names: Iterable[str], extras: Mapping[str, float]) -> None:
        self.vehicle, self._extras = vehicle, extras
        self.each = [found for name in names for found in self._find(str(name).lower())]
        if not 1 <= len(self.each) <= MAX_UNKNOWNS:
            raise ValueError(f"fit 1 to {MAX_UNKNOWNS} parameters, not {len(self.each)}")
        every = [name for unknown in self.each for name in unknown.values]
        if doubled := [name for name in every if every.count(name) > 1]:
            raise ValueError(f"{doubled[0]} is named twice among the parameters to fit")
        self.lowest = np.array(
            [
                -min(u.values.values()) if u.factor or u.name == "delay" else -np.inf
                for u in self.each
            ]
        )

    def __len__(self) -> int:
        return len(self.each)

    def trial(self, changes: Floats) -> Trial:
        """A ValueError says why, if there can be no such vehicle."""
        pairs = zip(self.each, changes.tolist(), strict=True)
        values = {n: v for each, change in pairs if change for n, v in each.moved(change).items()}
        extras = {name: values.pop(name) for name in self._extras if name in values}
        return Trial(with_numbers(self.vehicle, values) if values else self.vehicle, extras)

    def _find(self, name: str) -> Iterator[Unknown]:
        known = scalars(self.vehicle) | dict.fromkeys(self._extras, 0.0)
        if "*" in name:
            if not (matched := fnmatch.filter(known, name)):
                raise ValueError(f"{self.vehicle.name} has no number that matches {name!r}")
            label = matched[0] if len(matched) == 1 else name
            yield self._unknown(label, {each: known[each] for each in matched})
            return
        under = {n: value for n, value in known.items() if f"{n}.".startswith(f"{name}.")}
        if not under:  # it is in degrees, or names a part by its place, or is a mistake
            values = number(self.vehicle, name)
            under = {".".join([name, *map(str, k)]): float(v) for k, v in np.ndenumerate(values)}
        yield from (self._unknown(each, {each: value}) for each, value in under.items())

    def _unknown(self, label: str, values: dict[str, float]) -> Unknown:
        name = next(iter(values))
        words = {word.removesuffix("_deg") for word in name.split(".")}
        if name in self._extras:
            return Unknown(label, values, self._extras[name])
        if "coefficients" in words:
            return Unknown(label, values, 1.0)
        if words & _PLACES:
            return Unknown(label, values, PLACE * self.vehicle.wing.length)
        if words & _ANGLES and not words & {"motor", "piezo"}:
            return Unknown(label, values, math.degrees(ANGLE) if "_deg" in name else ANGLE)
        if not any(values.values()):
            raise ValueError(f"{label} is zero, so its size is unknown: put a guess in the file")
        return Unknown(label, values, None)

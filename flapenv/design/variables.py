"""The numbers of a vehicle that a design may change, and what else changes with them."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flapenv import checks
from flapenv.arrays import Floats
from flapenv.vehicles.numbers import number, numbers, with_numbers
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import OUTLINE, MountedWing

MAX_VARIABLES = 12
BATTERY_ENERGY = 130.0  # Wh/kg; our estimate for a small lithium polymer pack with its leads
# The power of a wing's length by which each of its numbers grows: the same shape and materials.
_GROWTH = {
    **dict.fromkeys([*OUTLINE, "center_of_mass", "spar.center_of_mass"], 1),
    **dict.fromkeys(["mass", "volume", "spar.mass", "flex.stiffness"], 3),
    "flex.damping": 4,
    **dict.fromkeys(["inertia", "spar.inertia"], 5),
}
_CRANK_PACE = (0.25, 3.0)  # of the nominal frequency, where the user gives no bounds
_SWING = (math.radians(2), math.radians(120))  # likewise, of a stroke that a voltage makes
# What a file says of the nominal commands, which "wingbeat" actions add to.
_SETTING = re.compile(
    r"(.*\.)?(stroke\.(amplitude|bias|twist_\w+)|(motor|piezo)\.(amplitude|bias))"
    r"|cranks\..*\.throttle"
)


class Variable(NamedTuple):
    """Numbers that take one value. The search moves its logarithm, if it stays positive."""

    names: tuple[str, ...]
    low: float
    high: float

    @property
    def label(self) -> str:
        return ",".join(self.names)

    def place(self, value: float) -> float:
        value = min(max(value, self.low), self.high)
        return math.log(value) if self.low > 0 else (value - self.low) / (self.high - self.low)

    def value(self, place: float) -> float:
        value = math.exp(place) if self.low > 0 else self.low + place * (self.high - self.low)
        return min(max(float(f"{value:.13g}"), self.low), self.high)  # a bound is met exactly


class Variables:
    """Those that the user `asked` for, and then the frequency and amplitude if trim sets them.

    The air's coefficients follow the nominal stroke, so that must be the one which is flown.
    """

    def __init__(self, base: Vehicle, vary: Mapping[str, tuple[float, float]]) -> None:
        if not isinstance(vary, Mapping):
            raise ValueError('vary must be a dict, such as {"wing.length": (0.05, 0.09)}')
        checks.whole("the number of parameters to vary", len(vary), 1, MAX_VARIABLES)
        self.base, self._numbers, self._wings = base, numbers(base), _wings(base)
        self.asked = [self._read(label, bounds) for label, bounds in vary.items()]
        named = [_plain(name) for each in self.asked for name in each.names]
        if twice := {name for name in named if named.count(name) > 1}:
            raise ValueError(f"{min(twice)} is varied twice")
        self._refuse_followers(named)

        own = "wing.stroke.amplitude"
        self.amplitude = own if own in self._numbers else "stroke.amplitude"
        self.all, stroke = list(self.asked), base.stroke
        if base.cranks and "stroke.frequency" not in named:
            slow, fast = _CRANK_PACE
            self.all.append(
                Variable(("stroke.frequency",), slow * stroke.frequency, fast * stroke.frequency)
            )
        self.resonant = bool(base.wing.flap and (base.wing.flap.motor or base.wing.flap.piezo))
        servo = base.servo.flap or (base.wing.flap and base.wing.flap.servo)
        if self.amplitude not in named and (servo or self.resonant):
            nominal, reach = self.given(self.amplitude), stroke.authority.amplitude
            low, high = (max(nominal - reach, _SWING[0]), nominal + reach) if servo else _SWING
            self.all += [Variable((self.amplitude,), low, high)] * (low < high)
        self.low = np.array([each.place(each.low) for each in self.all])
        self.high = np.array([each.place(each.high) for each in self.all])
        self.start = np.array([each.place(self.given(each.names[0])) for each in self.all])
        # Those that set a command take the place of an action, and trim may move them.
        effects = [np.sum([wave_effect(base, name) for name in v.names], axis=0) for v in self.all]
        self.waves = np.any(effects, axis=0)
        self.trimming = np.any(effects, axis=1)
        self.trimming[len(self.asked) :] = True
        self.trimming[self.places("stroke.frequency")] = bool(base.cranks)
        self.trimming[self.places(self.amplitude)] |= self.resonant

    def _read(self, label: str, bounds: tuple[float, float]) -> Variable:
        try:
            first, last = bounds
        except (TypeError, ValueError):
            raise ValueError(f"the bounds of {label} must be (low, high), not {bounds!r}") from None
        low, high = (checks.finite(f"a bound of {label}", bound) for bound in (first, last))
        if not low < high:
            raise ValueError(f"the range of {label} must rise, not go from {low:g} to {high:g}")
        names = tuple(self._spelled(name.strip().lower()) for name in str(label).split(","))
        for name in names:
            if re.search(rf"\.({'|'.join(OUTLINE)})(\.|$)", name):
                raise ValueError(f"{name} would grow a wing for nothing: vary wing.length instead")
            if self._is_length(name) or name == "battery.capacity_ah":
                checks.positive(f"the lower bound of {name}", low)
            if not self._is_length(name) and number(self.base, name).shape:
                raise ValueError(f"{name} has several entries: name one, such as {name}.0")
            if name == "stroke.speed":
                raise ValueError("stroke.speed is the flight that is asked for: give it as speed")
        return Variable(names, low, high)

    def _spelled(self, name: str) -> str:
        """A part of a list by its name, if it was given by its place."""
        kind, _, rest = name.partition(".")
        place, _, key = rest.partition(".")
        if kind in ("wings", "links", "cranks") and place.isdecimal():
            parts = list(
                dict.fromkeys(n.split(".")[1] for n in self._numbers if n.startswith(kind))
            )
            return f"{kind}.{parts[int(place)]}.{key}" if int(place) < len(parts) else name
        return name

    def _refuse_followers(self, named: list[str]) -> None:
        lengths = [name.removesuffix(".length") for name in named if self._is_length(name)]
        grown = self._wings if "wing" in lengths else lengths
        led = {f"{wing}.{key}": "the wing's length" for wing in grown for key in _GROWTH}
        if "battery.capacity_ah" in named:
            led |= dict.fromkeys(["body.mass", "battery.resistance"], "battery.capacity_ah")
        for name in named:
            if leader := led.get(re.sub(r"(\.\d+)+$", "", name)):
                raise ValueError(f"{name} follows {leader}: vary only one of them")

    def _is_length(self, name: str) -> bool:
        return name.endswith(".length") and name.removesuffix(".length") in self._wings

    def places(self, name: str) -> list[int]:
        return [k for k, each in enumerate(self.all) if name in map(_plain, each.names)]

    def given(self, name: str) -> float:
        """Its value in the vehicle that the search starts from."""
        if self._is_length(name):
            return self._wings[name.removesuffix(".length")].length
        return float(number(self.base, name))

    def vehicle(self, places: Floats) -> Vehicle:
        """With each of `all` at its place. A ValueError says why there is no such vehicle."""
        values: dict[str, float | Floats] = {
            name: each.value(place)
            for each, place in zip(self.all, places, strict=True)
            for name in each.names
        }
        main = values.get("wing.length", self.base.wing.length) / self.base.wing.length
        for part, wing in self._wings.items():
            growth = values.pop(f"{part}.length", main * wing.length) / wing.length
            for key, power in _GROWTH.items():
                if (name := f"{part}.{key}") in self._numbers and name not in values:
                    values[name] = self._numbers[name] * growth**power
        if (battery := self.base.battery) and "battery.capacity_ah" in values:
            capacity, volts = (
                values["battery.capacity_ah"],
                battery.voltage + battery.lowest_voltage,
            )
            added = (capacity - battery.capacity_ah) * volts / 2 / BATTERY_ENERGY
            values["body.mass"] = self.base.body.mass + added
            values["battery.resistance"] = battery.resistance * battery.capacity_ah / capacity
        changed = {n: v for n, v in values.items() if np.any(v != self._numbers.get(n, math.nan))}
        return with_numbers(self.base, changed)


def _plain(name: str) -> str:
    return name.removesuffix("_deg")


def _wings(vehicle: Vehicle) -> dict[str, MountedWing]:
    """By what comes before the names of their numbers."""
    parts = [name.removesuffix(".span") for name in numbers(vehicle) if name.endswith(".span")]
    return dict(zip(parts, (vehicle.wing, *vehicle.wings), strict=True))


def _waves(vehicle: Vehicle) -> Floats:
    return np.ravel([hinge.wave for hinge in vehicle.tree.driven])


def wave_effect(vehicle: Vehicle, name: str) -> Floats:
    """What a unit of this number adds to the drives' nominal waves, all in one row."""
    if not _SETTING.fullmatch(_plain(name)):
        return 0 * _waves(vehicle)
    for step in (1e-6, -1e-6):
        try:
            moved = with_numbers(vehicle, {name: number(vehicle, name) + step})
        except ValueError:  # it stands at a limit on this side
            continue
        return np.round((_waves(moved) - _waves(vehicle)) / step, 6)
    return 0 * _waves(vehicle)


def action_effects(vehicle: Vehicle) -> Floats:
    """(waves, actions): the same of each "wingbeat" action."""
    tree = vehicle.tree
    names = tree.form.action_names("wingbeat")
    return np.array(
        [
            reach * np.equal(names, name)
            for k, hinge in zip(tree.form.drives, tree.driven, strict=True)
            for name, reach in zip(tree.form.joints[k].wave, hinge.authority, strict=True)
        ]
    )


def centred(vehicle: Vehicle, action: Floats) -> Vehicle:
    """With this action as its nominal stroke, as far as a file can say it."""
    effects = {name: wave_effect(vehicle, name) for name in numbers(vehicle)}
    names = [name for name, effect in effects.items() if effect.any()]
    if not names:
        return vehicle
    matrix = np.transpose([effects[name] for name in names])
    steps = np.linalg.lstsq(matrix, action_effects(vehicle) @ action)[0]
    moved = zip(names, steps, strict=True)
    return with_numbers(vehicle, {n: number(vehicle, n) + s for n, s in moved if abs(s) > 1e-9})


def flown_waves(vehicle: Vehicle, actions: Floats) -> Floats:
    """(..., drives, 4): amplitude, bias, phase and split cycle under (..., actions)."""
    waves = _waves(vehicle) + actions @ action_effects(vehicle).T
    return np.reshape(waves, (*waves.shape[:-1], -1, 4))

"""The numbers of a vehicle that a design may change, and what else changes with them."""

import contextlib
import itertools
import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flapenv import checks
from flapenv.arrays import Floats
from flapenv.engine.trim.strokes import action_effects, nominal_waves
from flapenv.vehicles.numbers import Parameter, find, number, numbers, with_numbers
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import OUTLINE

MAX_VARIABLES = 12
BATTERY_ENERGY = 130.0  # Wh/kg; our estimate for a small lithium polymer pack with its leads
_CRANK_PACE = (0.25, 3.0)  # of the nominal frequency, where the user gives no bounds
_SWING = (math.radians(2), math.radians(120))  # likewise, of a stroke that a voltage makes
# What a file says of the nominal commands, which "wingbeat" actions add to.
_SETTING = re.compile(
    r"(.*\.)?(stroke\.(amplitude|bias|twist_\w+)|(motor|piezo|elastomer)\.(amplitude|bias))"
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
    """The variables of a design search.

    They are those that the user `asked` for, and then the frequency and amplitude if trim sets
    them, so that the design's nominal stroke is the one which is flown.

    Attributes:
        all: Every variable. `low`, `high` and `start` hold their places.
        resonant: Whether a voltage drives the flap, so that its amplitude is a result.
        waves: Which numbers of the drives' waves a variable sets, in the place of an action.
        trimming: Which variables trim may move.
    """

    def __init__(self, base: Vehicle, vary: Mapping[str, tuple[float, float]]) -> None:
        if not isinstance(vary, Mapping):
            raise ValueError('vary must be a dict, such as {"wing.length": (0.05, 0.09)}')
        checks.whole("the number of parameters to vary", len(vary), 1, MAX_VARIABLES)
        self.base = base
        self.asked = [self._read(label, bounds) for label, bounds in vary.items()]
        named = [find(base, name) for each in self.asked for name in each.names]
        _refuse_conflicts(named)

        flap = base.wing.flap
        self.resonant = bool(flap and (flap.motor or flap.actuator))
        own_stroke = "wing.stroke.amplitude" in numbers(base)
        amplitude = "wing.stroke.amplitude" if own_stroke else "stroke.amplitude"
        names = [each.si_name for each in named]
        trimmed = self._trimmed_stroke(amplitude)
        self.all = self.asked + [each for each in trimmed if each.label not in names]
        self.low = np.array([each.place(each.low) for each in self.all])
        self.high = np.array([each.place(each.high) for each in self.all])
        self.start = np.array([each.place(self.given(each.names[0])) for each in self.all])
        self._given = {name: self.given(name) for each in self.all for name in each.names}

        effects = [np.sum([wave_effect(base, name) for name in v.names], axis=0) for v in self.all]
        self.waves = np.any(effects, axis=0)
        self.trimming = np.any(effects, axis=1)
        self.trimming[len(self.asked) :] = True
        self.trimming[self.places("stroke.frequency")] = bool(base.cranks)
        self.trimming[self.places(amplitude)] |= self.resonant

    def _read(self, label: str, bounds: tuple[float, float]) -> Variable:
        try:
            first, last = bounds
        except (TypeError, ValueError):
            raise ValueError(f"the bounds of {label} must be (low, high), not {bounds!r}") from None
        low, high = (checks.finite(f"a bound of {label}", bound) for bound in (first, last))
        if not low < high:
            raise ValueError(f"the range of {label} must rise, not go from {low:g} to {high:g}")
        parameters = [find(self.base, name) for name in str(label).split(",")]
        for parameter in parameters:
            name = parameter.name
            if not set(OUTLINE).isdisjoint(parameter.keys):
                raise ValueError(f"{name} would grow a wing for nothing: vary wing.length instead")
            if parameter.is_wing_length or name == "battery.capacity_ah":
                checks.positive(f"the lower bound of {name}", low)
            if parameter.value.shape:
                raise ValueError(f"{name} has several entries: name one, such as {name}.0")
            if name == "stroke.speed":
                raise ValueError("stroke.speed is the flight that is asked for: give it as speed")
        return Variable(tuple(parameter.name for parameter in parameters), low, high)

    def _trimmed_stroke(self, amplitude: str) -> list[Variable]:
        """The numbers of the nominal stroke that trim sets, with our own bounds."""
        base, stroke = self.base, self.base.stroke
        found = []
        if base.cranks:
            slow, fast = (share * stroke.frequency for share in _CRANK_PACE)
            found.append(Variable(("stroke.frequency",), slow, fast))
        if base.servo.flap or (base.wing.flap and base.wing.flap.servo):
            nominal, authority = self.given(amplitude), stroke.authority.amplitude
            low = max(nominal - authority, _SWING[0])
            found.append(Variable((amplitude,), low, nominal + authority))
        elif self.resonant:
            found.append(Variable((amplitude,), *_SWING))
        return [each for each in found if each.low < each.high]

    def places(self, name: str) -> list[int]:
        """Which of `all` set the number of this name."""
        keys = find(self.base, name).keys
        return [
            k
            for k, each in enumerate(self.all)
            if any(find(self.base, own).keys == keys for own in each.names)
        ]

    def given(self, name: str) -> float:
        """A number's value in the vehicle that the search starts from."""
        return float(number(self.base, name))

    def vehicle(self, places: Floats) -> Vehicle:
        """The vehicle with each of `all` at its place. A ValueError says why there is none."""
        values = {
            name: each.value(place)
            for each, place in zip(self.all, places, strict=True)
            for name in each.names
        }
        # A wing's length is always given, for otherwise it would follow the main wing's.
        changed = {n: v for n, v in values.items() if v != self._given[n] or n.endswith(".length")}
        battery = self.base.battery
        if battery and "battery.capacity_ah" in changed:
            capacity = changed["battery.capacity_ah"]
            volts = (battery.voltage + battery.lowest_voltage) / 2
            added = (capacity - battery.capacity_ah) * volts / BATTERY_ENERGY
            changed["body.mass"] = self.base.body.mass + added
            changed["battery.resistance"] = battery.resistance * battery.capacity_ah / capacity
        return with_numbers(self.base, changed)


def _refuse_conflicts(named: list[Parameter]) -> None:
    for one, other in itertools.permutations(named, 2):
        if one.overlaps(other):
            raise ValueError(f"{one.si_name} is varied twice")
        if one.follows(other):
            raise ValueError(f"{one.name} follows the wing's length: vary only one of them")
        if other.name == "battery.capacity_ah" and one.name in ("body.mass", "battery.resistance"):
            raise ValueError(f"{one.name} follows {other.name}: vary only one of them")


def wave_effect(vehicle: Vehicle, name: str) -> Floats:
    """What a unit of this number adds to the drives' nominal waves, all in one row."""
    waves = nominal_waves(vehicle).ravel()
    if _SETTING.fullmatch(name.removesuffix("_deg")):
        for step in (1e-6, -1e-6):
            with contextlib.suppress(ValueError):  # it stands at a limit on this side
                moved = with_numbers(vehicle, {name: number(vehicle, name) + step})
                return np.round((nominal_waves(moved).ravel() - waves) / step, 6)
    return np.zeros_like(waves)


def centred(vehicle: Vehicle, action: Floats) -> Vehicle:
    """The vehicle with this action as its nominal stroke, as far as a file can say it."""
    effects = {name: wave_effect(vehicle, name) for name in numbers(vehicle)}
    names = [name for name, effect in effects.items() if effect.any()]
    if not names:
        return vehicle
    matrix = np.transpose([effects[name] for name in names])
    steps = np.linalg.lstsq(matrix, action_effects(vehicle) @ action)[0]
    moved = zip(names, steps, strict=True)
    return with_numbers(vehicle, {n: number(vehicle, n) + s for n, s in moved if abs(s) > 1e-9})

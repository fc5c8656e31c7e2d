"""Draw each episode's wind and vehicle."""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv import noise, streams
from flapenv.aero.strips import STRIPS
from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.layout import LANES, WINGS, Block
from flapenv.engine.memory import Mask
from flapenv.engine.parameters import derive
from flapenv.engine.wind import start_wind
from flapenv.envs.options import Randomization, Wind
from flapenv.jit import inline, kernel, pointer

Seeds = NDArray[np.int64]
Ranges = NDArray[np.float64]
MASS, INERTIA, SERVO, DENSITY, DAMAGE = range(5)
MIN_CONVECTION = 3.0  # intensities: how fast eddies pass a vehicle at rest, by our estimate


class Conditions:
    def __init__(self, engine: Engine, wind: Wind, randomize: Randomization) -> None:
        self._engine, self._wind = engine, wind
        speed = engine.per_vehicle(lambda vehicle: vehicle.stroke.speed)
        self._airspeed = speed * (engine.mount == "free")
        self.steady = np.outer(self._airspeed - speed, [1.0, 0.0, 0.0])
        if wind.steady is not None:
            self.steady[:] = wind.steady
        engine.set(row.MEAN_WIND, self.steady)
        rate = engine.sample_rate
        gusts = (wind.gust_speed, wind.gust_duration * rate, wind.gust_interval * rate)
        engine.set(row.GUST_SETTING, gusts)
        self._unsteady = bool(wind.random or wind.gust_speed or wind.turbulence)
        self._ranges = randomize.factors()
        self._nominal = engine.flat.copy() if randomize != Randomization() else None

    def draw(self, mask: Mask, seeds: Seeds) -> None:
        flat, wind = self._engine.flat, self._wind
        if self._unsteady:
            setting = (wind.random, wind.turbulence, wind.length_scale)
            _draw_wind(flat, mask, seeds, self.steady, self._airspeed, setting)
        if self._nominal is not None:
            _draw_vehicles(flat, self._nominal, mask, seeds, self._ranges)


def make_stiffest(randomize: Randomization, flat: Block) -> None:
    """Turn these vehicles into the fastest-moving ones that can be drawn, to size the step by."""
    if randomize != Randomization():
        extreme = randomize.factors()[range(5), [0, 0, 1, 1, 0]]
        count = len(flat) // row.SIZE * LANES
        every, seeds = np.ones(count, bool), np.zeros(count, np.int64)
        _draw_vehicles(flat, flat.copy(), every, seeds, np.column_stack([extreme, extreme]))


@kernel
def _draw_wind(
    flat: Block,
    mask: Mask,
    seeds: Seeds,
    steady: NDArray[np.float64],
    airspeed: NDArray[np.float64],
    setting: tuple[float, float, float],
) -> None:
    largest, intensity, length_scale = setting
    b = pointer(flat, 0)
    for n in range(len(mask)):
        if not mask[n]:
            continue
        at, key = row.origin(n), noise.scramble(seeds[n], streams.WIND)
        size, bearing, _ = noise.in_cube(key, -1)
        x = steady[n, 0] + largest * abs(size) * math.cos(math.pi * bearing)
        y = steady[n, 1] + largest * abs(size) * math.sin(math.pi * bearing)
        row.put(b, at + row.MEAN_WIND, (x, y, steady[n, 2]))
        row.put(b, at + row.WIND, (x, y, steady[n, 2]))
        # A forward flier meets the eddies head on. Otherwise the mean wind carries them past.
        speed = airspeed[n] if airspeed[n] > 0 else math.hypot(x, y)
        bearing = 0.0 if airspeed[n] > 0 else math.atan2(y, x)
        flown = max(speed, MIN_CONVECTION * intensity) * b[at + row.SAMPLE_PERIOD] / length_scale
        row.put(b, at + row.TURBULENCE_SETTING, (intensity, flown, math.cos(bearing)))
        b[at + row.TURBULENCE_SETTING + 3 * LANES] = math.sin(bearing)
        start_wind(b, at, noise.scramble(key, 0))


@inline
def _factor(key: int, counter: int, ranges: Ranges, which: int) -> float:
    return noise.uniform(key, counter, ranges[which, 0], ranges[which, 1])


@inline
def _damage(flat: Block, nominal: Block, j: int, kept: float) -> None:
    """Keep this share of a wing's area. The membrane is light, so the wing's mass stays."""
    area = kept * nominal[j % LANES + j // row.SIZE * row.SIZE + row.REFERENCE_AREA] / 2
    for index in range(STRIPS):
        at = j + row.STRIP + (4 * index + 1) * WINGS
        flat[at] = nominal[at] if kept == 1 else min(nominal[at], area)
        area -= flat[at]


@kernel
def _draw_vehicles(flat: Block, nominal: Block, mask: Mask, seeds: Seeds, ranges: Ranges) -> None:
    for n in range(len(mask)):
        if not mask[n]:
            continue
        at, key = row.origin(n), noise.scramble(seeds[n], streams.VEHICLE)
        flat[at + row.BODY_MASS] = nominal[at + row.BODY_MASS] * _factor(key, 0, ranges, MASS)
        flat[at + row.DENSITY] = nominal[at + row.DENSITY] * _factor(key, 1, ranges, DENSITY)
        for axis in range(3):
            k = at + row.BODY_INERTIA + axis * LANES
            flat[k] = nominal[k] * _factor(key, 2 + axis, ranges, INERTIA)
        for servo in range(4):
            k = at + servo % 2 * LANES + row.SERVOS + 6 * (servo // 2) * WINGS
            gain = _factor(key, 5 + servo, ranges, SERVO)
            flat[k], flat[k + WINGS] = gain * nominal[k], gain * nominal[k + WINGS]
            flat[k + 2 * WINGS] = nominal[k + 2 * WINGS] * _factor(key, 9 + servo, ranges, SERVO)
        damaged = noise.scramble(key, 13) % 2
        for side in range(2):
            kept = _factor(key, 14, ranges, DAMAGE) if side == damaged else 1.0
            _damage(flat, nominal, at + side * LANES, kept)
        derive(pointer(flat, 0), at)

"""The wind at each vehicle: steady, plus gusts, plus Dryden turbulence, held over a sample."""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv import noise, streams
from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, Indices, offset
from flapenv.jit import callback, inline, kernel, pointer
from flapenv.vectors import Vec, add, scale

ROOT3 = math.sqrt(3)
MIN_CONVECTION = 3.0  # intensities: how fast eddies pass a vehicle at rest, by our estimate
_KEY, _GUSTS, _SETTING = map(offset, ("wind_key", "gust_setting", "turbulence_setting"))
_FILTERS, _MEAN, _WIND = map(offset, ("turbulence", "mean_wind", "wind"))
_CLOCK, _RUNNING, _PERIOD = map(offset, ("clock", "running", "sample_period"))


@inline
def _get(b: Block, at: int) -> Vec:
    return (b[at], b[at + LANES], b[at + 2 * LANES])


@inline
def _key(b: Block, i: int) -> int:
    return int(b[_KEY + i]) << 24 | int(b[_KEY + LANES + i])


@inline
def _gust(b: Block, i: int, key: int) -> Vec:
    """One "1 - cosine" gust (MIL-F-8785C) in each interval, at a random time, size and bearing."""
    speed, duration, interval = _get(b, _GUSTS + i)
    number = int(b[_CLOCK + i] / interval)
    start = number * interval + noise.uniform(key, -2 - 2 * number, 0.0, interval - duration)
    progress = (b[_CLOCK + i] - start) / duration
    if not 0 < progress < 1:
        return (0.0, 0.0, 0.0)
    return scale(math.sin(math.pi * progress) ** 2, noise.in_ball(key, -3 - 2 * number, speed))


@inline
def _cross_wind(b: Block, at: int, keep: float, kick: float) -> float:
    """Dryden's (1 + sqrt(3) T s) / (1 + T s)^2, as two first-order lags, with unit variance."""
    first = b[at] = keep * b[at] + kick
    second = b[at + LANES] = keep * b[at + LANES] + (1 - keep) * first
    return float((ROOT3 * first + (1 - ROOT3) * second) * math.sqrt(0.5))


@inline
def _turbulence(b: Block, i: int, key: int, flown: float) -> Vec:
    intensity = b[_SETTING + i]
    cos, sin = b[_SETTING + 2 * LANES + i], b[_SETTING + 3 * LANES + i]
    keep = 1 / (1 + flown * (1 + flown / 2))
    # The filters sum hundreds of kicks, so uniform ones give Gaussian turbulence.
    kick = scale(math.sqrt(3 * (1 - keep * keep)), noise.in_cube(key, int(b[_CLOCK + i])))
    at = _FILTERS + i
    along = b[at] = keep * b[at] + kick[0]
    across = _cross_wind(b, at + LANES, keep, kick[1])
    up = _cross_wind(b, at + 3 * LANES, keep, kick[2])
    return scale(intensity, (cos * along - sin * across, sin * along + cos * across, up))


@inline
def _blow(b: Block, i: int, elapsed_samples: int) -> None:
    """Set one vehicle's wind for its current sample."""
    key = _key(b, i)
    wind = add(_get(b, _MEAN + i), (0.0, 0.0, 0.0))
    if b[_GUSTS + i] > 0:
        wind = add(wind, _gust(b, i, key))
    if b[_SETTING + i] > 0:
        flown = elapsed_samples * b[_SETTING + LANES + i]
        wind = add(wind, _turbulence(b, i, key, flown))
    b[_WIND + i], b[_WIND + LANES + i], b[_WIND + 2 * LANES + i] = wind


@inline
def _seed(b: Block, key: int) -> None:
    """Seed one vehicle's wind, with its turbulence already fully developed."""
    b[_KEY], b[_KEY + LANES] = key >> 24 & 0xFFFFFF, key & 0xFFFFFF
    if b[_SETTING] > 0:
        b[_FILTERS] = noise.normal(key, 0)
        for k in (1, 3):
            first = b[_FILTERS + k * LANES] = noise.normal(key, k)
            b[_FILTERS + (k + 1) * LANES] = (first + noise.normal(key, k + 1)) / 2


@inline
def move_on(b: Block) -> None:
    """Move the wind of one block's running vehicles on by a sample."""
    for i in range(LANES):
        if b[_RUNNING + i] > 0:
            _blow(b, i, 1)


@callback
def blow(b: Block) -> None:
    move_on(b)


@callback
def start(b: Block) -> None:
    """Set the first wind of the vehicles that were just restarted."""
    for i in range(LANES):
        if b[_RUNNING + i] > 0:
            _blow(b, i, 0)


@kernel
def draw(
    flat: Block,
    origins: Indices,
    envs: Indices,
    seeds: Indices,
    steady: NDArray[np.float64],
    airspeed: NDArray[np.float64],
    setting: tuple[float, float, float],
) -> None:
    """Draw the wind of these envs, each from its own seed, for `start`."""
    largest, intensity, length_scale = setting
    for index in range(len(envs)):
        n, key = envs[index], noise.scramble(seeds[index], streams.WIND)
        b = pointer(flat, origins[n])
        size, bearing, _ = noise.in_cube(key, -1)
        x = steady[n, 0] + largest * abs(size) * math.cos(math.pi * bearing)
        y = steady[n, 1] + largest * abs(size) * math.sin(math.pi * bearing)
        b[_MEAN], b[_MEAN + LANES], b[_MEAN + 2 * LANES] = x, y, steady[n, 2]
        # A forward flier meets the eddies head on. Otherwise the mean wind carries them past.
        speed = airspeed[n] if airspeed[n] > 0 else math.hypot(x, y)
        bearing = 0.0 if airspeed[n] > 0 else math.atan2(y, x)
        b[_SETTING] = intensity
        b[_SETTING + LANES] = max(speed, MIN_CONVECTION * intensity) * b[_PERIOD] / length_scale
        b[_SETTING + 2 * LANES], b[_SETTING + 3 * LANES] = math.cos(bearing), math.sin(bearing)
        _seed(b, noise.scramble(key, 0))

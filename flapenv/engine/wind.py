"""The wind at each vehicle: steady, plus gusts, plus Dryden turbulence, held over a sample."""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv import noise, streams
from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, Indices, offset
from flapenv.jit import HALF, ONE, ZERO, callback, f32, inline, kernel, pointer
from flapenv.vectors import Vec

MIN_CONVECTION = 3.0  # intensities: how fast eddies pass a vehicle at rest, by our estimate
_KEY, _GUSTS, _SETTING = map(offset, ("wind_key", "gust_setting", "turbulence_setting"))
_FILTERS, _KICKS, _MEAN, _WIND = map(offset, ("turbulence", "kicks", "mean_wind", "wind"))
_CLOCK, _RUNNING, _PERIOD, _GUST = map(offset, ("clock", "running", "sample_period", "gust"))
_LEAK, _KICK, _PEAK = _SETTING + 3 * LANES, _SETTING + 4 * LANES, _GUST + 2 * LANES
# Dryden's (1 + sqrt(3) T s) / (1 + T s)^2 across the wind, from two lags, with unit variance.
_FIRST, _SECOND = f32(math.sqrt(1.5)), f32((1 - math.sqrt(3)) * math.sqrt(0.5))
_COSINE = tuple(f32((-(math.pi**2)) ** k / math.factorial(2 * k)) for k in range(6, -1, -1))


@inline
def _get(b: Block, at: int) -> Vec:
    return (b[at], b[at + LANES], b[at + 2 * LANES])


@inline
def _key(b: Block, i: int) -> int:
    return int(b[_KEY + i]) << 24 | int(b[_KEY + LANES + i])


@inline
def _interval(b: Block, i: int) -> float:
    return np.floor(b[_CLOCK + i] / b[_GUSTS + 2 * LANES + i])  # type: ignore[no-any-return]


@inline
def _draw_gust(b: Block, i: int) -> None:
    """One "1 - cosine" gust (MIL-F-8785C) in each interval, at a random time, size and bearing."""
    speed, duration, interval = _get(b, _GUSTS + i)
    key, number = _key(b, i), int(_interval(b, i))
    wait = noise.uniform(key, -2 - 2 * number, 0.0, interval - duration)
    b[_GUST + i], b[_GUST + LANES + i] = number, number * interval + wait
    x, y, z = noise.in_ball(key, -3 - 2 * number, speed)
    b[_PEAK + i], b[_PEAK + LANES + i], b[_PEAK + 2 * LANES + i] = x, y, z


@inline
def _gust_share(b: Block, i: int) -> float:
    """Of its peak. Taylor's series works on all lanes at once, where a library's cosine cannot."""
    late = (b[_CLOCK + i] - b[_GUST + LANES + i]) / b[_GUSTS + LANES + i] - HALF
    cosine = ZERO
    for coefficient in _COSINE:
        cosine = cosine * (late * late) + coefficient
    return cosine * cosine if abs(late) < HALF else ZERO


@inline
def _stir(b: Block) -> None:
    """Move the turbulence on. Its filters sum hundreds of kicks, so uniform ones will do."""
    for i in range(LANES):
        kicks = noise.in_cube(_key(b, i), int(b[_CLOCK + i]))
        b[_KICKS + i], b[_KICKS + LANES + i], b[_KICKS + 2 * LANES + i] = kicks
    for i in range(LANES):
        leak, size = b[_RUNNING + i] * b[_LEAK + i], b[_RUNNING + i] * b[_KICK + i]
        for axis in range(3):
            at = _FILTERS + max(0, 2 * axis - 1) * LANES + i
            b[at] += size * b[_KICKS + axis * LANES + i] - leak * b[at]
            if axis:
                b[at + LANES] += leak * (b[at] - b[at + LANES])


@inline
def _blow(b: Block) -> None:
    """Set the running vehicles' wind for their current sample."""
    for i in range(LANES):
        if _interval(b, i) != b[_GUST + i]:
            _draw_gust(b, i)
    for i in range(LANES):
        (intensity, cos, sin), at, gust = _get(b, _SETTING + i), _FILTERS + i, _gust_share(b, i)
        along, across = b[at], _FIRST * b[at + LANES] + _SECOND * b[at + 2 * LANES]
        up = _FIRST * b[at + 3 * LANES] + _SECOND * b[at + 4 * LANES]
        _add_up(b, i, 0, gust, intensity * (cos * along - sin * across))
        _add_up(b, i, LANES, gust, intensity * (sin * along + cos * across))
        _add_up(b, i, 2 * LANES, gust, intensity * up)


@inline
def _add_up(b: Block, i: int, row: int, gust: float, eddy: float) -> None:
    wind, old = b[_MEAN + row + i] + gust * b[_PEAK + row + i] + eddy, b[_WIND + row + i]
    b[_WIND + row + i] = wind if b[_RUNNING + i] > 0 else old


@inline
def move_on(b: Block) -> None:
    """Move the wind of one block's running vehicles on by a sample."""
    _stir(b)
    _blow(b)


@callback
def blow(b: Block) -> None:
    move_on(b)


@callback
def start(b: Block) -> None:
    """Set the first wind of the vehicles that were just restarted."""
    _blow(b)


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
        flown = max(speed, MIN_CONVECTION * intensity) * b[_PERIOD] / length_scale
        keep = 1 / (1 + flown * (1 + flown / 2))
        b[_SETTING], b[_LEAK], b[_KICK] = intensity, 1 - keep, math.sqrt(3 * (1 - keep * keep))
        b[_SETTING + LANES], b[_SETTING + 2 * LANES] = math.cos(bearing), math.sin(bearing)
        key = noise.scramble(key, 0)
        b[_KEY], b[_KEY + LANES], b[_GUST] = key >> 24 & 0xFFFFFF, key & 0xFFFFFF, -ONE
        b[_FILTERS] = noise.normal(key, 0)  # the turbulence is already fully developed
        for k in (1, 3):
            first = b[_FILTERS + k * LANES] = noise.normal(key, k)
            b[_FILTERS + (k + 1) * LANES] = (first + noise.normal(key, k + 1)) / 2

"""The wind at each vehicle: steady, plus gusts, plus Dryden turbulence, held over a sample."""

import math

from flapenv import noise
from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, Block, get, put
from flapenv.jit import inline
from flapenv.vectors import Vec, add, scale, sincos

ROOT3 = math.sqrt(3)


@inline
def _key(b: Block, i: int) -> int:
    return int(b[row.WIND_KEY + i]) << 24 | int(b[row.WIND_KEY + LANES + i])


@inline
def _gust(b: Block, i: int, key: int) -> Vec:
    """One "1 - cosine" gust (MIL-F-8785C) in each interval, at a random time, size and bearing."""
    speed, duration, interval = get(b, row.GUST_SETTING + i)
    number = int(b[row.CLOCK + i] / interval)
    start = number * interval + noise.uniform(key, -2 - 2 * number, 0.0, interval - duration)
    progress = (b[row.CLOCK + i] - start) / duration
    if not 0 < progress < 1:
        return (0.0, 0.0, 0.0)
    return scale(sincos(math.pi * progress)[0] ** 2, noise.in_ball(key, -3 - 2 * number, speed))


@inline
def _cross_wind(b: Block, at: int, keep: float, kick: float) -> float:
    """Dryden's (1 + sqrt(3) T s) / (1 + T s)^2, as two first-order lags, with unit variance."""
    first = b[at] = keep * b[at] + kick
    second = b[at + LANES] = keep * b[at + LANES] + (1 - keep) * first
    return float((ROOT3 * first + (1 - ROOT3) * second) * math.sqrt(0.5))


@inline
def _turbulence(b: Block, i: int, key: int, flown: float) -> Vec:
    intensity = b[row.TURBULENCE_SETTING + i]
    cos, sin = b[row.TURBULENCE_SETTING + 2 * LANES + i], b[row.TURBULENCE_SETTING + 3 * LANES + i]
    keep = 1 / (1 + flown * (1 + flown / 2))
    # The filters sum hundreds of kicks, so uniform ones give Gaussian turbulence.
    kick = scale(math.sqrt(3 * (1 - keep * keep)), noise.in_cube(key, int(b[row.CLOCK + i])))
    at = row.TURBULENCE + i
    along = b[at] = keep * b[at] + kick[0]
    across = _cross_wind(b, at + LANES, keep, kick[1])
    up = _cross_wind(b, at + 3 * LANES, keep, kick[2])
    return scale(intensity, (cos * along - sin * across, sin * along + cos * across, up))


@inline
def blow(b: Block, i: int, elapsed_samples: int) -> None:
    """Set one vehicle's wind for its current sample."""
    key = _key(b, i)
    wind = add(get(b, row.MEAN_WIND + i), (0.0, 0.0, 0.0))
    if b[row.GUST_SETTING + i] > 0:
        wind = add(wind, _gust(b, i, key))
    if b[row.TURBULENCE_SETTING + i] > 0:
        flown = elapsed_samples * b[row.TURBULENCE_SETTING + LANES + i]
        wind = add(wind, _turbulence(b, i, key, flown))
    put(b, row.WIND + i, wind)


@inline
def start_wind(b: Block, i: int, key: int) -> None:
    """Seed one vehicle's wind, with its turbulence already fully developed."""
    b[row.WIND_KEY + i], b[row.WIND_KEY + LANES + i] = key >> 24 & 0xFFFFFF, key & 0xFFFFFF
    if b[row.TURBULENCE_SETTING + i] > 0:
        b[row.TURBULENCE + i] = noise.normal(key, 0)
        for k in (1, 3):
            first = b[row.TURBULENCE + k * LANES + i] = noise.normal(key, k)
            b[row.TURBULENCE + (k + 1) * LANES + i] = (first + noise.normal(key, k + 1)) / 2
    blow(b, i, 0)

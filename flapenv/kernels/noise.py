"""Counter-based random numbers: a draw is a function of its key and counter, with no state.

So an episode depends on its seed alone, never on the batch, the threads or what was drawn before.
"""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv.kernels.jit import inline, kernel
from flapenv.kernels.vectors import Vec

_BITS_OF_ROOT_HALF = np.float64(0.5**0.5).view(np.int64)


@inline
def scramble(key: int, counter: int) -> int:
    """A 63-bit hash, by the SplitMix64 finaliser (Steele, Lea and Flood 2014)."""
    z = np.uint64(key) * np.uint64(0xD1342543DE82EF95)
    z += np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1))  # type: ignore[return-value]


@inline
def uniform(key: int, counter: int, low: float, high: float) -> float:
    return low + (high - low) * (scramble(key, counter) * 2.0**-63)


@inline
def in_cube(key: int, counter: int) -> Vec:
    """Three independent numbers, uniform on (-1, 1)."""
    bits, mask, step = scramble(key, counter), 2**21 - 1, 2.0**-20
    return (
        ((bits & mask) + 0.5) * step - 1,
        ((bits >> 21 & mask) + 0.5) * step - 1,
        ((bits >> 42) + 0.5) * step - 1,
    )


@inline
def in_ball(key: int, counter: int, radius: float) -> Vec:
    """A point that is uniform in a ball."""
    z, turn, size = in_cube(key, counter)
    r = radius * abs(size) ** (1 / 3)
    ring = r * math.sqrt(1 - z * z)
    return (ring * math.cos(math.pi * turn), ring * math.sin(math.pi * turn), r * z)


@inline
def normal(key: int, counter: int) -> float:
    """A standard normal number, by Box and Muller's transform."""
    size, turn, _ = in_cube(key, counter)
    return math.sqrt(-2 * _log(abs(size))) * _sin(math.pi * (0.5 - abs(turn)))


# The C library's functions cannot be vectorised. These two series are good to 1e-9.
@inline
def _sin(x: float) -> float:
    """Within a quarter of a turn of zero."""
    total = 1.0
    for k in range(12, 0, -2):
        total = 1 - total * (x * x * (1 / (k * (k + 1))))
    return x * total


@inline
def _log(x: float) -> float:
    bits = np.float64(x).view(np.int64)
    doublings = (bits - _BITS_OF_ROOT_HALF) >> 52
    near_one = np.int64(bits - (doublings << 52)).view(np.float64)
    ratio, total = (near_one - 1) / (near_one + 1), 0.0
    for k in range(11, 0, -2):
        total = 2 / k + total * (ratio * ratio)
    return float(math.log(2) * doublings + ratio * total)


def scrambled(keys: NDArray[np.int64], counter: int) -> NDArray[np.int64]:
    """`scramble` for an array of keys."""
    result = np.empty_like(keys)
    _scramble_each(keys, counter, result)
    return result


@kernel
def _scramble_each(keys: NDArray[np.int64], counter: int, result: NDArray[np.int64]) -> None:
    for n in range(len(keys)):
        result[n] = scramble(keys[n], counter)

"""Random numbers for a task's start."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import noise
from flapenv.jit import kernel

Floats = NDArray[np.float64]
Seeds = NDArray[np.int64]
Size = int | tuple[int, ...]
_UNIFORM, _NORMAL, _CUBE, _BALL = range(4)


class Random:
    """Each draw has one row for each env, which depends on that episode's seed alone.

    Draws are numbered in the order in which they are made. `at` names their numbers instead.
    """

    def __init__(self, seeds: Seeds, stream: int | None = None) -> None:
        self.seeds, self._stream, self._drawn = seeds, stream, 0

    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Size = (),
        at: ArrayLike | None = None,
    ) -> Floats:
        """(envs, *size)."""
        return np.asarray(
            np.add(low, np.subtract(high, low) * self._draw(_UNIFORM, size, at)[..., 0])
        )

    def normal(self, mean: ArrayLike = 0.0, deviation: ArrayLike = 1.0, size: Size = ()) -> Floats:
        """(envs, *size)."""
        return np.asarray(mean + np.multiply(deviation, self._draw(_NORMAL, size, None)[..., 0]))

    def cube(self, size: Size = (), at: ArrayLike | None = None) -> Floats:
        """(envs, *size, 3), each from -1 to 1."""
        return self._draw(_CUBE, size, at)

    def ball(self, radius: ArrayLike = 1.0, size: Size = ()) -> Floats:
        """(envs, *size, 3), uniform in a ball."""
        return np.asarray(np.asarray(radius)[..., None] * self._draw(_BALL, size, None))

    def _draw(self, kind: int, size: Size, at: ArrayLike | None) -> Floats:
        if at is None:
            first = self._drawn
            self._drawn += size if isinstance(size, int) else math.prod(size)
            at = np.arange(first, self._drawn).reshape(size)
        numbers = np.asarray(at, np.int64)
        drawn = np.empty((len(self.seeds), numbers.size, 3))
        _fill(
            self.seeds, -1 if self._stream is None else self._stream, numbers.ravel(), kind, drawn
        )
        return drawn.reshape(len(self.seeds), *numbers.shape, 3)


@kernel
def _fill(seeds: Seeds, stream: int, numbers: Seeds, kind: int, drawn: Floats) -> None:
    for n in range(len(seeds)):
        key = seeds[n] if stream < 0 else noise.scramble(seeds[n], stream)
        for k in range(len(numbers)):
            if kind == _BALL:
                x, y, z = noise.in_ball(key, numbers[k], 1.0)
            elif kind == _CUBE:
                x, y, z = noise.in_cube(key, numbers[k])
            elif kind == _NORMAL:
                x = y = z = noise.normal(key, numbers[k])
            else:
                x = y = z = noise.uniform(key, numbers[k], 0.0, 1.0)
            drawn[n, k, 0], drawn[n, k, 1], drawn[n, k, 2] = x, y, z

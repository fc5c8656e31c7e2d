"""Random numbers for a task's start."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Floats
from flapenv.kernels import noise
from flapenv.kernels.jit import kernel, pointer

Seeds = NDArray[np.int64]
Plan = NDArray[np.int64]  # (draws, 3): the stream, the number and the kind of each
Size = int | tuple[int, ...]
_UNIFORM, _NORMAL, _CUBE, _BALL = range(4)


class Random:
    """Each draw has one row for each env, which depends on that episode's seed alone.

    Draws are numbered in the order in which they are made. `at` names their numbers instead.
    """

    def __init__(
        self, seeds: Seeds, stream: int, source: Callable[[Plan], Any] | None = None
    ) -> None:
        """`source` gives the values of a plan, in place of `draw`."""
        self.seeds, self._stream, self._drawn, self._source = seeds, stream, 0, source

    def other(self, stream: int) -> "Random":
        """Another stream from the same seeds. -1 is that of the seeds themselves."""
        fresh = copy.copy(self)
        fresh._stream, fresh._drawn = stream, 0
        return fresh

    def uniform(
        self,
        low: Any = 0.0,
        high: Any = 1.0,
        size: Size = (),
        at: ArrayLike | None = None,
    ) -> Any:
        """An array of `(envs, *size)`."""
        return low + (high - np.asanyarray(low)) * self._draw(_UNIFORM, size, at)[..., 0]

    def normal(self, mean: Any = 0.0, deviation: Any = 1.0, size: Size = ()) -> Any:
        """An array of `(envs, *size)`."""
        return mean + deviation * self._draw(_NORMAL, size, None)[..., 0]

    def cube(self, size: Size = (), at: ArrayLike | None = None) -> Any:
        """`(envs, *size, 3)`, each from -1 to 1."""
        return self._draw(_CUBE, size, at)

    def ball(self, radius: Any = 1.0, size: Size = ()) -> Any:
        """`(envs, *size, 3)`, uniform in a ball."""
        return np.asanyarray(radius)[..., None] * self._draw(_BALL, size, None)

    def _draw(self, kind: int, size: Size, at: ArrayLike | None) -> Any:
        if at is None:
            first = self._drawn
            self._drawn += size if isinstance(size, int) else math.prod(size)
            at = np.arange(first, self._drawn).reshape(size)
        numbers = np.asarray(at, np.int64)
        plan = np.empty((numbers.size, 3), np.int64)
        plan[:, 0], plan[:, 1], plan[:, 2] = self._stream, numbers.ravel(), kind
        drawn = self._source(plan) if self._source else draw(self.seeds, plan)
        return drawn.reshape(len(drawn), *numbers.shape, 3)


def draw(seeds: Seeds, plan: Plan) -> Floats:
    """(envs, draws, 3)."""
    drawn = np.empty((len(seeds), len(plan), 3))
    fill(seeds, plan, drawn, plan.size * np.arange(len(seeds)), 0, 1)
    return drawn


@kernel
def fill(
    seeds: Seeds, plan: Plan, target: NDArray[Any], origins: NDArray[np.int64], at: int, gap: int
) -> None:
    """Write each seed's numbers from its origin plus `at` on, `gap` apart."""
    for n in range(len(seeds)):
        drawn = pointer(target, origins[n] + at)
        for k in range(len(plan)):
            stream, number, kind = plan[k, 0], plan[k, 1], plan[k, 2]
            key = seeds[n] if stream < 0 else noise.scramble(seeds[n], stream)
            if kind == _BALL:
                x, y, z = noise.in_ball(key, number, 1.0)
            elif kind == _CUBE:
                x, y, z = noise.in_cube(key, number)
            elif kind == _NORMAL:
                x = y = z = noise.normal(key, number)
            else:
                x = y = z = noise.uniform(key, number, 0.0, 1.0)
            drawn[3 * k * gap], drawn[(3 * k + 1) * gap], drawn[(3 * k + 2) * gap] = x, y, z

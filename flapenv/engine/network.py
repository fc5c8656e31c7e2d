"""A small neural network as a program of a script, with one vehicle in each lane.

Its weights are too many to compile in. They lie in a table of steps, which work on rows of scratch
memory. Each lane's sums have one order, so results depend on neither the batch nor the threads.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from flapenv.compiler.library import LANES
from flapenv.engine.dense import VECTOR, Code, after, dense, native, pack, pointer_to, stack
from flapenv.engine.layout import Block, offset
from flapenv.jit import ONE, ZERO, callback, f32, inline

_READ, _WRITE, _DENSE, _SPARSE, _SUM_AND_DIFFERENCE, _SILU, _PEAK = range(7)
_ADDRESS, _RUNNING = offset("network_address"), offset("running")


class Steps:
    """Builds a table. Values are ranges of scratch rows, of which row 0 holds ones."""

    def __init__(self) -> None:
        self._rows, self._steps = 1, list[NDArray[Any]]()

    def _add(self, kind: int, source: range, target: range, numbers: Any = ()) -> range:
        head = [kind, source.start, len(source), target.start, len(target), np.size(numbers)]
        self._steps.append(np.concatenate([head, np.ravel(numbers)]))
        return target

    def _new(self, count: int) -> range:
        self._rows += count
        return range(self._rows - count, self._rows)

    def read(self, *fields: range) -> range:
        """These rows of the block, end to end."""
        parts = [self._add(_READ, rows, self._new(len(rows))) for rows in fields]
        return range(parts[0].start, parts[-1].stop)

    def write(self, values: range, rows: range) -> None:
        """To these rows of the block, in the lanes that are running."""
        self._add(_WRITE, values, rows)

    def dense(self, values: range, matrix: NDArray[Any], bias: Any = 0.0) -> range:
        """values @ matrix + bias"""
        numbers = pack(matrix, bias)
        target = self._new(len(numbers) // (1 + len(values)))
        return self._add(_DENSE, values, target, numbers)[: matrix.shape[1]]

    def sparse(self, values: Sequence[int], matrix: NDArray[Any], bias: Any = 0.0) -> range:
        """The same, where the matrix is mostly zeros."""
        whole = np.vstack([np.broadcast_to(bias, matrix.shape[1]), matrix])
        rows, columns = np.nonzero(whole)
        entries = np.column_stack([np.take([0, *values], rows), columns, whole[rows, columns]])
        return self._add(_SPARSE, range(0), self._new(matrix.shape[1]), entries)

    def sum_and_difference(self, first: range, second: range) -> None:
        """In the place of the two."""
        self._add(_SUM_AND_DIFFERENCE, first, second)

    def silu(self, values: range) -> range:
        return self._add(_SILU, values, values)

    def peak(self, *values: range) -> range:
        """The largest magnitude among these."""
        largest = self.sparse([], np.zeros((0, 1)))
        for some in values:
            self._add(_PEAK, some, largest)
        return largest

    def table(self) -> Block:
        head = [self._rows, len(self._steps)]
        return np.concatenate([head, *self._steps], dtype=np.float32)


def address(table: Block) -> list[int]:
    """For the field `network_address`. Set it before each run: a copy's table lies elsewhere."""
    return [table.ctypes.data >> shift & 0xFFFFFF for shift in (0, 24, 48)]


@native(numba.void)
def _add_multiple(code: Code, target: Any, source: Any, factor: Any) -> None:
    code.store(
        code.call("fmuladd", code.spread(factor), code.load(source), code.load(target)), target
    )


@native(numba.void)
def _keep_peak(code: Code, target: Any, source: Any) -> None:
    new, old = code.call("fabs", code.load(source)), code.load(target)
    code.store(code.builder.select(code.builder.fcmp_ordered(">", new, old), new, old), target)


@native(numba.void)
def _copy_where(code: Code, target: Any, source: Any, mask: Any) -> None:
    chosen = code.builder.fcmp_ordered(">", code.load(mask), VECTOR(None))
    code.store(code.builder.select(chosen, code.load(source), code.load(target)), target)


@inline
def _silu(x: float) -> float:
    """x / (1 + exp(-x)), with the exponential as the 32nd power of a Taylor series."""
    y = f32(-1 / 32) * min(max(x, f32(-20)), f32(20))
    e = ONE + y * (ONE + y * (f32(1 / 2) + y * (f32(1 / 6) + y * (f32(1 / 24) + y * f32(1 / 120)))))
    for _ in range(5):
        e *= e
    return x / (ONE + e)


@callback
def run(b: Block) -> None:
    low, middle, high = int(b[_ADDRESS]), int(b[_ADDRESS + LANES]), int(b[_ADDRESS + 2 * LANES])
    table = pointer_to((low | middle << 24 | high << 48,))
    scratch, step = stack((int(table[0]),)), after((table, 2))
    for i in range(LANES):
        scratch[i] = ONE
    for _ in range(int(table[1])):
        kind, inputs, outputs, size = int(step[0]), int(step[2]), int(step[4]), int(step[5])
        source = after((b if kind == _READ else scratch, LANES * int(step[1])))
        target = after((b if kind == _WRITE else scratch, LANES * int(step[3])))
        numbers, step = after((step, 6)), after((step, 6 + size))
        if kind == _READ:
            for i in range(LANES * inputs):
                target[i] = source[i]
        elif kind == _WRITE:
            for i in range(0, LANES * inputs, LANES):
                _copy_where((after((target, i)), after((source, i)), after((b, _RUNNING))))
        elif kind == _DENSE:
            dense(target, source, numbers, (inputs, outputs), inputs, None)
        elif kind == _SPARSE:
            for i in range(LANES * outputs):
                target[i] = ZERO
            for k in range(0, size, 3):
                total = after((target, LANES * int(numbers[k + 1])))
                value = after((scratch, LANES * int(numbers[k])))
                _add_multiple((total, value, after((numbers, k + 2))))
        elif kind == _SUM_AND_DIFFERENCE:
            for i in range(LANES * inputs):
                source[i], target[i] = source[i] + target[i], source[i] - target[i]
        elif kind == _SILU:
            for i in range(LANES * inputs):
                target[i] = _silu(target[i])
        else:
            for i in range(0, LANES * inputs, LANES):
                _keep_peak((target, after((source, i))))

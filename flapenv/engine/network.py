"""A small neural network as a program of a script, with one vehicle in each lane.

Its weights are too many to compile in. They lie in a table of steps, which work on rows of scratch
memory. Each lane's sums have one order, so results depend on neither the batch nor the threads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from flapenv.compiler.library import LANES
from flapenv.engine.dense import GROUP, dense, pack, twin_dense
from flapenv.engine.lanes import Code, Row, after, native, pointer_to, stack
from flapenv.engine.layout import Block, offset
from flapenv.kernels.jit import ONE, ZERO, callback

_READ, _WRITE, _DENSE, _TWIN, _SPARSE, _SUM_AND_DIFFERENCE, _SILU, _PEAK = range(8)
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

    def twin(self, sides: Sequence[range], matrix: NDArray[Any], bias: Any = 0.0) -> list[range]:
        """`dense` on each of two values."""
        numbers = pack(matrix, bias, twin=True)
        first, second = (self._new(len(numbers) // (1 + len(matrix))) for _ in sides)
        self._add(_TWIN, sides[0], first, [sides[1].start, *numbers])
        return [first[: matrix.shape[1]], second[: matrix.shape[1]]]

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
        """In the place of a dense layer's result, whose last `GROUP` it takes whole."""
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
    new, old = Row(code, code.call("fabs", code.load(source))), code.read(target)
    code.store(new.choose(">", old, new, old).value, target)


@native(numba.void)
def _copy_where(code: Code, target: Any, source: Any, mask: Any) -> None:
    code.store(code.read(mask).choose(">", 0, code.read(source), code.read(target)).value, target)


@native(numba.void)
def _silu(code: Code, rows: Any) -> None:
    """x / (1 + exp(-x)), with the exponential as the 32nd power of a Taylor series.

    Each operation waits for the last, so the rows of a `GROUP` take turns.
    """
    xs = [code.read(rows, k) for k in range(GROUP)]
    ys = [x.choose(">", -20, x, -20) for x in xs]
    ys = [y.choose("<", 20, y, 20) for y in ys]
    terms = [(-1 / 32) ** k / math.factorial(k) for k in range(6)]
    powers = [Row(code, terms.pop())] * GROUP
    for term in reversed(terms):
        powers = [power * y + term for power, y in zip(powers, ys, strict=True)]
    for _ in range(5):
        powers = [power * power for power in powers]
    for k, (x, power) in enumerate(zip(xs, powers, strict=True)):
        code.store((x / (power + 1)).value, rows, k)


@callback
def run(b: Block) -> None:
    low, middle, high = int(b[_ADDRESS]), int(b[_ADDRESS + LANES]), int(b[_ADDRESS + 2 * LANES])
    table = pointer_to((low | middle << 24 | high << 48,))
    scratch, step = stack((int(table[0]),)), after((table, 2))
    everyone = True
    for i in range(LANES):
        scratch[i] = ONE
        everyone &= b[_RUNNING + i] > 0
    for _ in range(int(table[1])):
        kind, inputs, outputs, size = int(step[0]), int(step[2]), int(step[4]), int(step[5])
        source = after((b if kind == _READ else scratch, LANES * int(step[1])))
        target = after((b if kind == _WRITE else scratch, LANES * int(step[3])))
        numbers, step = after((step, 6)), after((step, 6 + size))
        if kind == _READ or (kind == _WRITE and everyone):  # a masked store is slow
            for i in range(LANES * inputs):
                target[i] = source[i]
        elif kind == _WRITE:
            for i in range(0, LANES * inputs, LANES):
                _copy_where((after((target, i)), after((source, i)), after((b, _RUNNING))))
        elif kind == _DENSE:
            dense(target, source, numbers, (inputs, outputs), inputs, None)
        elif kind == _TWIN:
            sources = source, after((scratch, LANES * int(numbers[0])))
            targets = target, after((target, LANES * outputs))
            twin_dense(targets, sources, after((numbers, 1)), inputs, outputs)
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
            for i in range(0, LANES * inputs, LANES * GROUP):
                _silu((after((target, i)),))
        else:
            for i in range(0, LANES * inputs, LANES):
                _keep_peak((target, after((source, i))))

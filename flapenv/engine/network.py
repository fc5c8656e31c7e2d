"""A small neural network as a program of a script, with one vehicle in each lane.

Its weights are too many to compile in. They lie in a table of steps, which work on rows of scratch
memory. Each lane's sums have one order, so results depend on neither the batch nor the threads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, offset
from flapenv.jit import ONE, ZERO, callback, f32, inline

_TILE = 8  # sums in flight, which keep two multipliers busy
_READ, _WRITE, _DENSE, _SPARSE, _SUM_AND_DIFFERENCE, _SILU, _PEAK = range(7)
_ADDRESS, _RUNNING = offset("network_address"), offset("running")
_POINTER, _VECTOR = numba.types.CPointer(numba.float32), ir.VectorType(ir.FloatType(), LANES)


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
        width = matrix.shape[1]
        tiles = np.zeros((1 + len(values), -(-width // _TILE) * _TILE))
        tiles[0, :width], tiles[1:, :width] = bias, matrix
        numbers = tiles.reshape(len(tiles), -1, _TILE).swapaxes(0, 1)
        return self._add(_DENSE, values, self._new(tiles.shape[1]), numbers)[:width]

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


class _Code:
    """An LLVM builder with whole rows for its values."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, pointer: Any, index: Any) -> Any:
        return self.builder.gep(
            pointer, [ir.IntType(64)(index) if isinstance(index, int) else index]
        )

    def row(self, pointer: Any, index: Any = 0) -> Any:
        return self.at(self.builder.bitcast(pointer, _VECTOR.as_pointer()), index)

    def load(self, pointer: Any, index: Any = 0) -> Any:
        return self.builder.load(self.row(pointer, index), align=4)

    def store(self, value: Any, pointer: Any, index: Any = 0) -> None:
        self.builder.store(value, self.row(pointer, index), align=4)

    def spread(self, pointer: Any, index: Any = 0) -> Any:
        number = self.builder.load(self.at(pointer, index))
        first = self.builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def call(self, name: str, *values: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * len(values))
        name = f"llvm.{name}.v{LANES}f32"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )


def _native(result: Any, *kinds: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function of a `_Code` and of LLVM values one that Numba calls with a tuple of them."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            made = emit(_Code(builder), *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value() if made is None else made

        return intrinsic(lambda context, values: (result(numba.types.Tuple(kinds)), build))

    return decorate


@_native(_POINTER, numba.int64)
def _pointer_to(code: _Code, place: Any) -> Any:
    return code.builder.inttoptr(place, ir.FloatType().as_pointer())


@_native(_POINTER, _POINTER, numba.int64)
def _after(code: _Code, pointer: Any, count: Any) -> Any:
    return code.at(pointer, count)


@_native(_POINTER, numba.int64)
def _stack(code: _Code, rows: Any) -> Any:
    return code.builder.bitcast(code.builder.alloca(_VECTOR, rows), ir.FloatType().as_pointer())


@_native(numba.void, _POINTER, _POINTER, _POINTER, numba.int64)
def _tile(code: _Code, target: Any, source: Any, weights: Any, count: Any) -> None:
    builder = code.builder
    sums = [cgutils.alloca_once_value(builder, code.spread(weights, k)) for k in range(_TILE)]
    with cgutils.for_range(builder, count) as loop:
        value = code.load(source, loop.index)
        own = code.at(weights, builder.mul(loop.index, loop.index.type(_TILE)))
        for k, total in enumerate(sums):
            weight = code.spread(own, _TILE + k)
            builder.store(code.call("fmuladd", weight, value, builder.load(total)), total)
    for k, total in enumerate(sums):
        code.store(builder.load(total), target, k)


@_native(numba.void, _POINTER, _POINTER, _POINTER)
def _add_multiple(code: _Code, target: Any, source: Any, factor: Any) -> None:
    code.store(
        code.call("fmuladd", code.spread(factor), code.load(source), code.load(target)), target
    )


@_native(numba.void, _POINTER, _POINTER)
def _keep_peak(code: _Code, target: Any, source: Any) -> None:
    new, old = code.call("fabs", code.load(source)), code.load(target)
    code.store(code.builder.select(code.builder.fcmp_ordered(">", new, old), new, old), target)


@_native(numba.void, _POINTER, _POINTER, _POINTER)
def _copy_where(code: _Code, target: Any, source: Any, mask: Any) -> None:
    chosen = code.builder.fcmp_ordered(">", code.load(mask), _VECTOR(None))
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
    table = _pointer_to((low | middle << 24 | high << 48,))
    scratch, step = _stack((int(table[0]),)), _after((table, 2))
    for i in range(LANES):
        scratch[i] = ONE
    for _ in range(int(table[1])):
        kind, inputs, outputs, size = int(step[0]), int(step[2]), int(step[4]), int(step[5])
        source = _after((b if kind == _READ else scratch, LANES * int(step[1])))
        target = _after((b if kind == _WRITE else scratch, LANES * int(step[3])))
        numbers, step = _after((step, 6)), _after((step, 6 + size))
        if kind == _READ:
            for i in range(LANES * inputs):
                target[i] = source[i]
        elif kind == _WRITE:
            for i in range(0, LANES * inputs, LANES):
                _copy_where((_after((target, i)), _after((source, i)), _after((b, _RUNNING))))
        elif kind == _DENSE:
            for k in range(0, outputs, _TILE):
                weights = _after((numbers, k * (1 + inputs)))
                _tile((_after((target, LANES * k)), source, weights, inputs))
        elif kind == _SPARSE:
            for i in range(LANES * outputs):
                target[i] = ZERO
            for k in range(0, size, 3):
                total = _after((target, LANES * int(numbers[k + 1])))
                value = _after((scratch, LANES * int(numbers[k])))
                _add_multiple((total, value, _after((numbers, k + 2))))
        elif kind == _SUM_AND_DIFFERENCE:
            for i in range(LANES * inputs):
                source[i], target[i] = source[i] + target[i], source[i] - target[i]
        elif kind == _SILU:
            for i in range(LANES * inputs):
                target[i] = _silu(target[i])
        else:
            for i in range(0, LANES * inputs, LANES):
                _keep_peak((target, _after((source, i))))

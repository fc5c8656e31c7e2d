"""A dense layer on rows of memory, with one vehicle in each lane, for every learned model.

It is written in LLVM's own vectors, which stay in registers whatever its optimiser thinks. Each
lane's sums have one order, so results depend on neither the batch nor the threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block
from flapenv.jit import inline

GROUP = 4  # a layer has a multiple of this many outputs
POINTER, VECTOR = numba.types.CPointer(numba.float32), ir.VectorType(ir.FloatType(), LANES)
_LIST = numba.types.CPointer(numba.int64)


@inline
def _tile_width(left: int) -> int:
    """Outputs that are summed at once. Eight are fastest, and a last four join the eight before."""
    return left if left <= 3 * GROUP else 2 * GROUP


def pack(matrix: NDArray[Any], bias: Any = 0.0) -> Block:
    """The weights of `values @ matrix + bias` for `dense`, with zeros up to a whole `GROUP`."""
    inputs, outputs = matrix.shape
    left = np.zeros((1 + inputs, -(-outputs // GROUP) * GROUP), np.float32)
    left[0, :outputs], left[1:, :outputs] = bias, matrix
    tiles = [np.zeros(0, np.float32)]
    while left.size:
        tile, left = np.hsplit(left, [_tile_width(left.shape[1])])
        tiles.append(tile.ravel())
    return np.concatenate(tiles)


class Code:
    """An LLVM builder with whole rows for its values."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, pointer: Any, index: Any) -> Any:
        return self.builder.gep(
            pointer, [ir.IntType(64)(index) if isinstance(index, int) else index]
        )

    def row(self, pointer: Any, index: Any = 0) -> Any:
        return self.at(self.builder.bitcast(pointer, VECTOR.as_pointer()), index)

    def load(self, pointer: Any, index: Any = 0) -> Any:
        return self.builder.load(self.row(pointer, index), align=4)

    def store(self, value: Any, pointer: Any, index: Any = 0) -> None:
        self.builder.store(value, self.row(pointer, index), align=4)

    def spread(self, pointer: Any, index: Any = 0) -> Any:
        number = self.builder.load(self.at(pointer, index))
        first = self.builder.insert_element(VECTOR(None), number, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    def call(self, name: str, *values: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR] * len(values))
        name = f"llvm.{name}.v{LANES}f32"
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, kind, name), values
        )


def native(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a function of a `Code` and of LLVM values one that Numba calls with a tuple of them."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            made = emit(Code(builder), *cgutils.unpack_tuple(builder, arguments[0]))
            return context.get_dummy_value() if made is None else made

        return intrinsic(lambda context, values: (result(values), build))

    return decorate


@native(POINTER)
def pointer_to(code: Code, place: Any) -> Any:
    return code.builder.inttoptr(place, ir.FloatType().as_pointer())


@native(POINTER)
def after(code: Code, pointer: Any, count: Any) -> Any:
    return code.at(pointer, count)


@native(POINTER)
def stack(code: Code, rows: Any) -> Any:
    return code.builder.bitcast(code.builder.alloca(VECTOR, rows), ir.FloatType().as_pointer())


@native(_LIST)
def new_list(code: Code, count: Any) -> Any:
    return code.builder.alloca(ir.IntType(64), count)


@native(numba.boolean)
def any_lane(code: Code, row: Any) -> Any:
    """Whether a row holds anything but zeros."""
    lanes = code.builder.fcmp_unordered("!=", code.load(row), VECTOR(None))
    bits = ir.IntType(LANES)
    return code.builder.icmp_unsigned("!=", code.builder.bitcast(lanes, bits), bits(0))


def _tile(width: int) -> Any:
    def emit(code: Code, target: Any, source: Any, weights: Any, count: Any, rows: Any) -> None:
        builder, listed = code.builder, rows.type == ir.IntType(64).as_pointer()
        sums = [cgutils.alloca_once_value(builder, code.spread(weights, k)) for k in range(width)]
        with cgutils.for_range(builder, count) as loop:
            row = builder.load(code.at(rows, loop.index)) if listed else loop.index
            value, own = code.load(source, row), code.at(weights, builder.mul(row, row.type(width)))
            for k, total in enumerate(sums):
                weight = code.spread(own, width + k)
                builder.store(code.call("fmuladd", weight, value, builder.load(total)), total)
        for k, total in enumerate(sums):
            code.store(builder.load(total), target, k)

    return native(numba.void)(emit)


_NARROW, _MIDDLE, _WIDE = (_tile(groups * GROUP) for groups in (1, 2, 3))


@inline
def dense(
    target: Any, source: Any, weights: Any, shape: tuple[int, int], count: int, rows: Any
) -> Any:
    """Apply a packed layer of this (inputs, outputs), and return where its weights end.

    It reads the first `count` of the listed `rows` of the source, or with None its first `count`.
    Leaving out a row of zeros changes no sum.
    """
    inputs, left = shape
    while left > 0:
        width, arguments = _tile_width(left), (target, source, weights, count, rows)
        if width == GROUP:
            _NARROW(arguments)
        elif width == 2 * GROUP:
            _MIDDLE(arguments)
        else:
            _WIDE(arguments)
        target, weights = after((target, LANES * width)), after((weights, width * (1 + inputs)))
        left -= width
    return weights

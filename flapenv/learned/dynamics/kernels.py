"""A dynamics model's network on one block, with a vehicle in each lane of the vectors.

Each routine takes a table of offsets and sizes, which `stepper.py` fills in the same order. No lane
depends on another, so neither does a flight on its batch.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, Indices, offset
from flapenv.engine.wind import move_on
from flapenv.jit import HALF, ONE, ZERO, f32, inline, routine
from flapenv.vectors import clip

GROUP = 4  # outputs of each half that are summed at once: enough to keep the multipliers busy
_RUNNING, _CLOCK, _STOP, _WIND = map(offset, ("running", "clock", "stop", "wind"))


def pack(weights: NDArray[np.float32]) -> Block:
    """(2, inputs, outputs) in the order in which `_dense` reads them."""
    return weights.reshape(2, weights.shape[1], -1, GROUP).transpose(2, 1, 0, 3).ravel()


def _product(context: Any, b: Any, weights: Any, places: Any) -> Any:
    """Written in LLVM's own vectors, which stay in registers whatever its optimiser thinks."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, table, numbers = arguments
        first, count, *rows = cgutils.unpack_tuple(builder, numbers)
        vector = ir.VectorType(ir.FloatType(), LANES)
        kind = ir.FunctionType(vector, [vector] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f32")
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

        def row(start: Any, index: Any) -> Any:
            base = builder.bitcast(builder.gep(block, [start]), vector.as_pointer())
            return builder.gep(base, [index])

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(2 * GROUP)]
        with cgutils.for_range(builder, count) as loop:
            at = builder.add(first, builder.mul(loop.index, count.type(2 * GROUP)))
            inputs = [builder.load(row(start, loop.index), align=4) for start in rows[:2]]
            for k, total in enumerate(sums):
                weight = builder.load(builder.gep(table, [builder.add(at, count.type(k))]))
                alone = builder.insert_element(vector(None), weight, count.type(0))
                terms = (builder.shuffle_vector(alone, alone, lanes), inputs[k // GROUP])
                builder.store(builder.call(fused, [*terms, builder.load(total)]), total)
        for k, total in enumerate(sums):
            target = row(rows[2 + k // GROUP], count.type(k % GROUP))
            builder.store(builder.load(total), target, align=4)
        return context.get_dummy_value()

    return numba.void(b, weights, numba.types.UniTuple(numba.int64, 6)), build


# product(block, weights, (first weight, inputs, even input, odd input, even output, odd output))
product = cast(Callable[[Any, Any, tuple[int, ...]], None], intrinsic(_product))


@inline
def _dense(b: Block, table: Indices, weights: Block, first: int, count: int, outputs: int) -> int:
    """From the first `count` features to the answers. Returns where the next weights begin."""
    for k in range(0, outputs, GROUP):
        answers = (table[2] + k * LANES, table[3] + k * LANES)
        product(b, weights, (first + 2 * k * count, count, table[0], table[1], *answers))
    return first + 2 * outputs * count


@inline
def _butterfly(b: Block, even: int, odd: int, to_even: int, to_odd: int, rows: int) -> None:
    for k in range(rows):
        _add_and_subtract(
            b, (even + k * LANES, odd + k * LANES, to_even + k * LANES, to_odd + k * LANES)
        )


def _both(context: Any, b: Any, places: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.VectorType(ir.FloatType(), LANES).as_pointer()
        starts = cgutils.unpack_tuple(builder, arguments[1])
        rows = [builder.bitcast(builder.gep(arguments[0], [start]), kind) for start in starts]
        first, second = (builder.load(row, align=4) for row in rows[:2])
        builder.store(builder.fadd(first, second), rows[2], align=4)
        builder.store(builder.fsub(first, second), rows[3], align=4)
        return context.get_dummy_value()

    return numba.void(b, numba.types.UniTuple(numba.int64, 4)), build


_add_and_subtract = cast(Callable[[Any, tuple[int, ...]], None], intrinsic(_both))


@inline
def _half_silu(x: float) -> float:
    """Half of x / (1 + exp(-x)), from Lambert's continued fraction for tanh, to 1e-5."""
    y = clip(HALF * x, f32(-6.2), f32(6.2))
    s = y * y
    above = y * (f32(34459425) + s * (f32(4729725) + s * (f32(135135) + s * (f32(990) + s))))
    below = f32(34459425) + s * (f32(16216200) + s * (f32(945945) + s * (f32(13860) + s * f32(45))))
    return f32(0.25) * x * (ONE + above / below)


@routine
def think(b: Block, table: Indices, weights: Block, queue: Block, depth: int) -> None:
    """Table: the halves, then the features that are given, all features, width and sketch."""
    even, odd, given, size, width, at = table[2], table[3], table[4], table[5], table[6], 0
    for count in range(given, size, width):
        at = _dense(b, table, weights, at, count, 2 * width)
        _butterfly(b, even, odd, even, odd, 2 * width)
        for half in range(2, 4):  # one loop for both, so that a flight and its image round alike
            gate, value = table[half], table[half] + width * LANES
            for k in range(width * LANES):
                b[gate + k] = _half_silu(b[gate + k]) * b[value + k]
        _butterfly(b, even, odd, table[0] + count * LANES, table[1] + count * LANES, width)
    _dense(b, table, weights, at, size, table[7])


@inline
def _stride_sample(b: Block, at: int) -> int:
    """Running lanes are all at the same one, and the others hold 0."""
    latest = 0
    for i in range(LANES):
        latest = max(latest, np.int32(b[at + i]))  # type: ignore[assignment]
    return latest


@routine
def answer(b: Block, table: Indices, weights: Block, queue: Block, depth: int) -> None:
    """Table: the halves, then features, outputs and `stride_sample`."""
    first = _stride_sample(b, table[6]) * 2 * table[4] * table[5]
    _dense(b, table, weights, first, table[4], table[5])


@inline
def _later_share(part: int, length: float, sample: float) -> float:
    """Of a part of the stride, the share that lies after so many of its samples."""
    return clip(f32(part + 1) - sample / length, ZERO, ONE)


@routine
def foresee_actions(b: Block, table: Indices, weights: Block, queue: Block, depth: int) -> None:
    """Table: `action`, `ahead`, actions, parts, span. The queue keeps what it has."""
    action, ahead, count, parts, span = table[0], table[1], table[2], table[3], table[4]
    for part in range(parts):
        for k in range(count * LANES):
            b[ahead + part * count * LANES + k] = b[action + k]
    for i in range(LANES if depth else 0):
        own, last = i * (1 + depth) * (1 + count), 0
        for waiting in range(int(queue[own + 1]) if b[_RUNNING + i] > 0 else 0):
            row = own + (1 + (int(queue[own]) + waiting) % depth) * (1 + count)
            sample = queue[row] - b[_CLOCK + i]
            if sample >= span:
                break
            for k in range(count):
                old = queue[last + 1 + k] if last else b[action + k * LANES + i]
                for part in range(parts):
                    share = _later_share(part, f32(span / parts), sample)
                    b[ahead + (part * count + k) * LANES + i] += share * (queue[row + 1 + k] - old)
            last = row


@routine
def foresee_wind(b: Block, table: Indices, weights: Block, queue: Block, depth: int) -> None:
    """Table: `winds`, `gusts`, parts, span, `flag`."""
    winds, gusts, parts, span, flag = table[0], table[1], table[2], table[3], table[4]
    size, length = 3 * LANES, f32(span / parts)
    for k in range(parts * size):
        b[gusts + k] = ZERO
    for k in range(size):
        b[winds + span * size + k] = b[_WIND + k]
    for sample in range(span):
        for i in range(LANES):
            b[_RUNNING + i] = b[flag + i] if b[_CLOCK + i] < b[_STOP + i] else ZERO
            b[_CLOCK + i] += b[flag + i]
        move_on(b)
        for k in range(size):
            b[winds + sample * size + k] = b[_WIND + k]
        for part in range(parts):
            share = _later_share(part, length, f32(sample)) - _later_share(
                part, length, f32(sample + 1)
            )
            for k in range(size if share else 0):
                b[gusts + part * size + k] += share * (b[_WIND + k] - b[winds + span * size + k])
    for i in range(LANES):
        b[_RUNNING + i], b[_CLOCK + i] = b[flag + i], b[_CLOCK + i] - f32(span) * b[flag + i]
    for k in range(size):
        b[_WIND + k] = b[winds + span * size + k]


@routine
def recall_wind(b: Block, table: Indices, weights: Block, queue: Block, depth: int) -> None:
    """Table: `winds`, `stride_sample`."""
    foreseen = table[0] + 3 * LANES * _stride_sample(b, table[1])
    for axis in range(0, 3 * LANES, LANES):
        for i in range(LANES):
            at = _WIND + axis + i
            b[at] = b[foreseen + axis + i] if b[_RUNNING + i] > 0 else b[at]

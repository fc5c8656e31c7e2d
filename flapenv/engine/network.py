"""The interpreter of small neural networks, which runs each vehicle in one lane of a vector.

A network's weights are too many to compile in. So `Steps` lists its operations in a table, and one
routine works through any such table. Each lane's sums have one order, so results depend on neither
the batch nor the threads.
"""

import math
from collections.abc import Sequence
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Indices
from flapenv.compiler.library import LANES
from flapenv.engine.dense import GROUP, dense, pack, twin_dense
from flapenv.engine.lanes import Code, Row, after, any_lane, native, new_list, stack
from flapenv.engine.layout import Block, offset
from flapenv.engine.memory import Memory, Routine
from flapenv.kernels.jit import HALF, ONE, ZERO, f32, inline, prefetch, routine
from flapenv.kernels.vectors import clip

_RUNNING = offset("running")
_FIELDS = -(2**32)  # the number that a value gives to the first row of the fields
_CACHE_LINE = 16  # numbers


class _Operation(IntEnum):
    DENSE = auto()
    READ = auto()
    WRITE = auto()
    TWIN_DENSE = auto()
    SPARSE = auto()
    SUM_AND_DIFFERENCE = auto()
    SILU = auto()
    HALF_GATED = auto()
    PEAK = auto()


class _TableLine(NamedTuple):
    """One line of a table. Places count numbers, in the fields or in the scratch memory."""

    operation: int
    source_in_fields: int
    source: int
    inputs: int
    target_in_fields: int
    target: int
    outputs: int
    weights: int  # where its own begin
    size: int  # how many they are, or for a layer that differs by sample, how many to each
    detail: int  # inputs that may be skipped, or the place of a twin's second source


class _Header(NamedTuple):
    """What precedes a table's steps."""

    scratch_rows: int
    steps: int
    longest_list: int  # the most inputs of any step
    sample: int  # the place of the field that chooses among layers that differ by sample, or -1
    next_block: int  # where that begins
    lines: int  # how many of its cache lines to ask for at each sample


_STEP_SIZE = len(_TableLine._fields)
_HEADER_SIZE = len(_Header._fields)


class Steps:
    """The operations of a network, in order, for an engine to run under one name.

    A value is a range of rows. Those of scratch memory count from 0, whose row holds ones, and
    last for one run. Those that `field` gives lie below 0, and are the engine's own.

    `sample` is the rows of a field that counts samples, for `dense_by_sample`. It must be the same
    for all running vehicles, and 0 for the others.
    """

    def __init__(self, sample: range | None = None) -> None:
        self._sample = -1 if sample is None else LANES * sample.start
        self._scratch_rows = 1
        self._steps: list[_TableLine] = []
        self._weights = [np.zeros(0, np.float32)]

    @staticmethod
    def field(rows: range) -> range:
        """A field's rows as a value, which is read and written in place, for every vehicle."""
        return range(_FIELDS + rows.start, _FIELDS + rows.stop)

    def read(self, *fields: range) -> range:
        """A copy of these fields' rows, end to end."""
        parts = [self._add(_Operation.READ, self.field(r), self._new(len(r))) for r in fields]
        return range(parts[0].start, parts[-1].stop)

    def write(self, values: range, rows: range) -> None:
        """Copy values to a field's rows, for the vehicles that are running."""
        self._add(_Operation.WRITE, values, self.field(rows))

    def dense(
        self,
        values: range,
        matrix: NDArray[Any],
        bias: ArrayLike = 0.0,
        *,
        into: range | None = None,
        often_zero: int = 0,
    ) -> range:
        """The layer `values @ matrix + bias`.

        `into` must have room for a multiple of four outputs. Of the first `often_zero` inputs,
        those that are zero for neighbouring vehicles are skipped, which changes no sum.
        """
        target = self._outputs(matrix.shape[1], into)
        self._add(_Operation.DENSE, values, target, pack(matrix, bias), size=0, detail=often_zero)
        return target[: matrix.shape[1]]

    def dense_by_sample(
        self,
        values: range,
        layers: Sequence[tuple[NDArray[Any], ArrayLike]],
        *,
        into: range | None = None,
        often_zero: int = 0,
    ) -> range:
        """`dense` with the matrix and the bias of the present sample, of those in `layers`."""
        packed = np.array([pack(matrix, bias) for matrix, bias in layers])
        outputs = layers[0][0].shape[1]
        target = self._outputs(outputs, into)
        self._add(_Operation.DENSE, values, target, packed, size=packed.shape[1], detail=often_zero)
        return target[:outputs]

    def twin(
        self, sides: Sequence[range], matrix: NDArray[Any], bias: ArrayLike = 0.0
    ) -> list[range]:
        """`dense` on each of two values in scratch memory, which is faster than one by one."""
        first, second = (self._outputs(matrix.shape[1]) for _ in sides)
        weights = pack(matrix, bias, twin=True)
        self._add(_Operation.TWIN_DENSE, sides[0], first, weights, detail=LANES * sides[1].start)
        return [first[: matrix.shape[1]], second[: matrix.shape[1]]]

    def sparse(self, values: Sequence[int], matrix: NDArray[Any], bias: ArrayLike = 0.0) -> range:
        """`dense` on any rows of scratch memory, for a matrix that is mostly zeros."""
        whole = np.vstack([np.broadcast_to(bias, matrix.shape[1]), matrix])
        rows, columns = np.nonzero(whole)
        entries = np.column_stack([np.take([0, *values], rows), columns, whole[rows, columns]])
        return self._add(_Operation.SPARSE, range(0), self._new(matrix.shape[1]), entries)

    def sum_and_difference(self, first: range, second: range) -> None:
        """Replace the first value by the sum of the two, and the second by their difference."""
        self._add(_Operation.SUM_AND_DIFFERENCE, first, second)

    def silu(self, values: range) -> range:
        """Activate a dense layer's result in place."""
        return self._add(_Operation.SILU, values, values)

    def half_gated(self, values: range, into: range) -> range:
        """Half the SiLU of the first half of the values, times their second half."""
        return self._add(_Operation.HALF_GATED, values, into[: len(values) // 2])

    def peak(self, *values: range) -> range:
        """The largest magnitude among these."""
        largest = self.sparse([], np.zeros((0, 1)))
        for some in values:
            self._add(_Operation.PEAK, some, largest)
        return largest

    def bind(self, engine: Memory, name: str, prefetch_over: int = 0) -> None:
        """Make these steps the kernel `name` of an engine.

        If it runs at each of `prefetch_over` samples that leave the memory idle, it meanwhile
        fetches the vehicles that come next. That makes a large batch about 8% faster.
        """
        block = engine.blocks[0].size
        prefetching = prefetch_over > 1 and engine.block_count > 1
        header = _Header(
            scratch_rows=self._scratch_rows,
            steps=len(self._steps),
            longest_list=max(step.inputs for step in self._steps),
            sample=self._sample,
            next_block=block,
            lines=block // (_CACHE_LINE * prefetch_over) if prefetching else 0,
        )
        table = np.concatenate([header, *self._steps], dtype=np.int64)
        engine.bind(name, Routine(interpret, table, np.concatenate(self._weights)))

    def _new(self, count: int) -> range:
        self._scratch_rows += count
        return range(self._scratch_rows - count, self._scratch_rows)

    def _outputs(self, count: int, into: range | None = None) -> range:
        """The rows that a dense layer writes, which are whole `GROUP`s."""
        rows = -(-count // GROUP) * GROUP
        assert into is None or len(into) >= rows
        return self._new(rows) if into is None else into[:rows]

    def _add(
        self,
        operation: _Operation,
        source: range,
        target: range,
        weights: ArrayLike = (),
        size: int | None = None,
        detail: int = 0,
    ) -> range:
        numbers = np.asarray(weights, np.float32).ravel()
        step = _TableLine(
            operation=operation,
            source_in_fields=source.start < 0,
            source=LANES * (source.start % -_FIELDS),
            inputs=len(source),
            target_in_fields=target.start < 0,
            target=LANES * (target.start % -_FIELDS),
            outputs=len(target),
            weights=sum(map(len, self._weights)),
            size=len(numbers) if size is None else size,
            detail=detail,
        )
        self._steps.append(step)
        self._weights.append(numbers)
        return target


@native(numba.void)
def _add_multiple(code: Code, target: Any, source: Any, factor: Any) -> None:
    code.store(
        code.call("fmuladd", code.spread(factor), code.load(source), code.load(target)), target
    )


@native(numba.void)
def _keep_peak(code: Code, target: Any, source: Any) -> None:
    new = Row(code, code.call("fabs", code.load(source)))
    old = code.read(target)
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


@inline
def _half_silu(x: float) -> float:
    """Half of x / (1 + exp(-x)), from Lambert's continued fraction for tanh, to 1e-5."""
    y = clip(HALF * x, f32(-6.2), f32(6.2))
    s = y * y
    above = y * (f32(34459425) + s * (f32(4729725) + s * (f32(135135) + s * (f32(990) + s))))
    below = f32(34459425) + s * (f32(16216200) + s * (f32(945945) + s * (f32(13860) + s * f32(45))))
    return f32(0.25) * x * (ONE + above / below)


@inline
def present_sample(b: Block, place: int) -> int:
    """The count in a field that is the same in all running lanes, and 0 in the others."""
    latest = 0
    for i in range(LANES):
        latest = max(latest, np.int32(b[place + i]))  # type: ignore[assignment]
    return latest


@inline
def _list_inputs(source: Block, inputs: int, often_zero: int, rows: Indices) -> int:
    """List the inputs but those of the first that are zero in every lane, and count them."""
    count = 0
    for row in range(often_zero):
        rows[count] = row
        count += any_lane((after((source, row * LANES)),))
    for k in range(inputs - often_zero):
        rows[count + k] = often_zero + k
    return count + inputs - often_zero


@inline
def _write_running(b: Block, target: Block, source: Block, rows: int) -> None:
    everyone = True
    for i in range(LANES):
        everyone &= b[_RUNNING + i] > 0
    if everyone:  # a masked store is slow
        for i in range(LANES * rows):
            target[i] = source[i]
    else:
        for i in range(0, LANES * rows, LANES):
            _copy_where((after((target, i)), after((source, i)), after((b, _RUNNING))))


@inline
def _sparse(target: Block, outputs: int, scratch: Block, entries: Block, size: int) -> None:
    """Each entry is three numbers: the row of its input, the row of its output, and its weight."""
    for i in range(LANES * outputs):
        target[i] = ZERO
    for k in range(0, size, 3):
        value = after((scratch, LANES * int(entries[k])))
        total = after((target, LANES * int(entries[k + 1])))
        _add_multiple((total, value, after((entries, k + 2))))


@native(numba.types.CPointer(numba.int64))
def _after_in_table(code: Code, table: Any, count: Any) -> Any:
    return code.at(table, count)


@inline
def _step_at(table: Indices, index: int) -> _TableLine:
    n = _after_in_table((table, _HEADER_SIZE + index * _STEP_SIZE))
    return _TableLine(n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7], n[8], n[9])


@routine
def interpret(b: Block, table: Indices, all_weights: Block, queue: Block, depth: int) -> None:
    """Run a table of `Steps` on one block."""
    header = _Header(table[0], table[1], table[2], table[3], table[4], table[5])
    scratch = stack((header.scratch_rows,))
    listed = new_list((header.longest_list,))
    for i in range(LANES):
        scratch[i] = ONE
    sample = present_sample(b, header.sample) if header.sample >= 0 else 0
    for line in range(sample * header.lines, (sample + 1) * header.lines):
        prefetch(after((b, header.next_block + _CACHE_LINE * line)))
    for index in range(header.steps):
        step = _step_at(table, index)
        source = after((b if step.source_in_fields else scratch, step.source))
        target = after((b if step.target_in_fields else scratch, step.target))
        weights = after((all_weights, step.weights))
        if step.operation == _Operation.DENSE.value:
            weights = after((weights, sample * step.size))
            shape = (step.inputs, step.outputs)
            if step.detail:
                count = _list_inputs(source, step.inputs, step.detail, listed)
                dense(target, source, weights, shape, count, listed)
            else:
                dense(target, source, weights, shape, step.inputs, None)
        elif step.operation == _Operation.READ.value:
            for i in range(LANES * step.inputs):
                target[i] = source[i]
        elif step.operation == _Operation.WRITE.value:
            _write_running(b, target, source, step.inputs)
        elif step.operation == _Operation.TWIN_DENSE.value:
            sources = source, after((scratch, step.detail))
            targets = target, after((target, LANES * step.outputs))
            twin_dense(targets, sources, weights, step.inputs, step.outputs)
        elif step.operation == _Operation.SPARSE.value:
            _sparse(target, step.outputs, scratch, weights, step.size)
        elif step.operation == _Operation.SUM_AND_DIFFERENCE.value:
            for i in range(LANES * step.inputs):
                source[i], target[i] = source[i] + target[i], source[i] - target[i]
        elif step.operation == _Operation.SILU.value:
            for i in range(0, LANES * step.inputs, LANES * GROUP):
                _silu((after((target, i)),))
        elif step.operation == _Operation.HALF_GATED.value:
            for i in range(LANES * step.outputs):
                target[i] = _half_silu(source[i]) * source[LANES * step.outputs + i]
        else:
            for i in range(0, LANES * step.inputs, LANES):
                _keep_peak((target, after((source, i))))

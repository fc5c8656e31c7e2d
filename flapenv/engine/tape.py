"""Run the engine's kernels so that they can be run backwards, for exact gradients.

This is reverse-mode differentiation with checkpoints. The way forward keeps a checkpoint for each
step. The way back flies one step again from its checkpoint, notes what each kernel read, and runs
the kernels' adjoints in reverse.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Indices, Mask, Reals
from flapenv.compiler.library import LANES, library
from flapenv.engine.batch import Engine
from flapenv.engine.kernels import identity
from flapenv.engine.load_surrogate import SURROGATE_STATE, LoadSurrogate
from flapenv.engine.memory import aligned
from flapenv.engine.schedule import FINISH, MOVE, NOTHING, SAMPLE, Schedule, Stage
from flapenv.engine.tape_network import (
    ROW_BYTES,
    NetworkBuilder,
    TapedNetwork,
    run_adjoint,
    run_network,
)
from flapenv.kernels import threads
from flapenv.kernels.jit import call, copy_bytes, inline, kernel, pointer

NETWORK = "taped_network"  # the stage that stands for a load model's network
CONSULT = Schedule("gather_inputs", NETWORK, "hold_outputs")  # ask it, and hold its answer
# A kernel's entry in a plan's table. After the count come that many rows, which its adjoint reads.
_ADDRESS, _ADJOINT, _READ_COUNT, _READ_ROWS = range(4)
_THE_NETWORK = 0  # in place of an address


def corrected_sample(correction: Stage) -> Schedule:
    """One sample, after which `correction` sets the residual loads, as a backend would."""
    return Schedule(MOVE, "rates", correction, "measure", "rates", FINISH)


def taped_sample(load_surrogate: LoadSurrogate | None) -> Schedule:
    """One sample, on this load model or on the blade elements alone."""
    return SAMPLE if load_surrogate is None else corrected_sample(CONSULT)


class TapePlan(NamedTuple):
    """What a tape runs. `first` and `each` list kernels by the place of their entry in `table`."""

    table: Indices
    first: Indices
    each: Indices
    inputs: Indices  # the rows that are written before each step
    outputs: Indices  # the rows that are read at the start and after each step
    changing: Indices  # the rows that a checkpoint holds
    shadow: int  # the gradient of row k is in row k + shadow


class ForwardPass(NamedTuple):
    """What the way back needs of the way forward."""

    plan: TapePlan
    blocks: Reals
    checkpoints: Reals


class _Scratch(NamedTuple):
    """One thread's working memory."""

    notes: Reals  # what the kernels of one step read
    values: Reals  # of the network's nodes, as are the next two
    derivatives: Reals
    gradients: Reals


class Tape:
    """The kernels that `schedule` names in `engine`, differentiable in the `varied` fields.

    It runs only traced kernels, and the network of a load model that is attached to the engine. So
    it has no queue, no random wind and no plug-in. It takes no step again, and flies on past the
    end of an episode. A vehicle's *values* are all its fields in one vector.
    """

    def __init__(
        self,
        engine: Engine,
        schedule: Stage,
        varied: Iterable[str],
        double: bool,
        load_surrogate: LoadSurrogate | None = None,
    ) -> None:
        self._engine = engine
        self.size = engine.layout.size
        self.dtype = np.dtype(np.float64 if double else np.float32)
        self._lanes = ROW_BYTES // self.dtype.itemsize

        builder = NetworkBuilder()
        if load_surrogate is not None:
            load_surrogate.lay_out(builder, engine)
            varied = (*varied, *SURROGATE_STATE)
        self._network = builder.build(self.dtype)
        read = self._network.reads[:, 1].tolist()
        written = self._network.writes[:, 1].tolist()

        layout = engine.layout
        tracers = [tracer for _, tracer in engine.tracers]
        names = sorted(set(engine.traced_kernels(schedule)) - {NETWORK})
        rows = sorted({*self.columns(varied).tolist(), *written})

        def source() -> tuple[str, int]:
            from flapenv.engine.equations.adjoints import translate

            return translate(layout, tracers, names, rows, written, double)

        code = library((repr(tracers), identity(layout), names, rows, written, double), source)
        table = [_THE_NETWORK, _THE_NETWORK, len(read), *read]
        self._entries = {NETWORK: 0}
        for name in ("derive", *names):
            self._entries[name] = len(table)
            kept = code.numbers(f"kept_{name}")
            table += [code.address(name), code.address(f"back_{name}"), len(kept), *kept]
        self._code = code
        self._table = np.array(table, np.int64)

    def columns(self, names: Iterable[str]) -> Indices:
        """Where these fields or channels lie among a vehicle's values."""
        return np.array([row for name in names for row in self._engine.rows_of(name)], np.int64)

    def values(self) -> Reals:
        """(vehicles, values): what the engine holds now."""
        return self._engine.values()[:, : self.size].astype(self.dtype)

    def plan(
        self,
        first: Stage,
        each: Stage = NOTHING,
        *,
        inputs: Sequence[int] | Indices = (),
        outputs: Sequence[int] | Indices,
    ) -> TapePlan:
        """Run `first` once, and `each` at every step. The inputs and outputs are `columns`."""

        def entries(stage: Stage) -> Indices:
            names = self._engine.traced_kernels(stage)
            return np.array([self._entries[name] for name in names], np.int64)

        (shadow,) = self._code.numbers("shadow")
        return TapePlan(
            table=self._table,
            first=entries(Schedule("derive", first)),
            each=entries(each),
            inputs=np.array(inputs, np.int64),
            outputs=np.array(outputs, np.int64),
            changing=np.array(sorted({*self._code.numbers("changing"), *inputs}), np.int64),
            shadow=shadow,
        )

    def forward(self, plan: TapePlan, values: Reals, inputs: Reals) -> tuple[Reals, ForwardPass]:
        """Fly (vehicles, values) under (vehicles, steps, inputs).

        It gives (vehicles, 1 + steps, outputs), and what `backward` needs.
        """
        given = self._blocked(inputs)
        count, steps = given.shape[:2]
        blocks = self._empty(count, self._code.rows)
        blocks[:, : self.size] = self._blocked(values)
        outputs = np.empty((count, 1 + steps, len(plan.outputs), self._lanes), self.dtype)
        checkpoints = np.empty((count, 1 + steps, len(plan.changing), self._lanes), self.dtype)
        record = ForwardPass(plan, blocks, checkpoints)

        def work(first: int, last: int) -> None:
            _forward(record, self._network, self._scratch(0), given, outputs, first, last)

        self._share(work, count)
        return _unblocked(outputs, len(values)), record

    def backward(self, record: ForwardPass, gradients: Reals) -> tuple[Reals, Reals]:
        """From the gradients of what `forward` returned to those of its values and its inputs.

        A vehicle's steps after its last gradient that is not zero count for nothing, even if the
        flight has diverged in them.
        """
        plan, blocks, _ = record
        of_outputs = self._blocked(gradients)
        count, steps = len(blocks), gradients.shape[1] - 1
        of_inputs = np.empty((count, steps, len(plan.inputs), self._lanes), self.dtype)
        read = np.count_nonzero(gradients, axis=2)
        read_from_here_on = np.cumsum(read[:, ::-1], axis=1)[:, ::-1]
        counted = self._blocked(read_from_here_on) > 0
        blocks[:, plan.shadow : 2 * plan.shadow] = 0
        noted = max(plan.table[part + _READ_COUNT].sum() for part in (plan.first, plan.each))

        def work(first: int, last: int) -> None:
            scratch = self._scratch(noted)
            _backward(record, self._network, scratch, of_inputs, of_outputs, counted, first, last)

        self._share(work, count)
        of_values = blocks[:, plan.shadow : plan.shadow + self.size]
        return _unblocked(of_values, len(gradients)), _unblocked(of_inputs, len(gradients))

    def snapshot(self, changes: Mapping[str, Reals]) -> Reals:
        """The engine as it is now, but for these (vehicles, numbers) of some fields."""
        blocks = self._engine.blocks[:, : self.size].copy()
        for name, values in changes.items():
            blocks[:, self._engine.rows_of(name)] = self._blocked(values)
        return blocks

    def pull_back(self, plan: TapePlan, snapshot: Reals, gradients: Reals) -> Reals:
        """Like `backward` for a plan's `first`, which the engine itself ran from a snapshot."""
        blocks = self._empty(len(snapshot), self._code.rows)
        blocks[:, : self.size] = snapshot
        checkpoints = np.ascontiguousarray(snapshot[:, None, plan.changing])
        return self.backward(ForwardPass(plan, blocks, checkpoints), gradients[:, None])[0]

    def _share(self, work: Callable[[int, int], None], blocks: int) -> None:
        threads.share(work, blocks, min(self._engine.threads, blocks))

    def _empty(self, *shape: int) -> Reals:
        """(..., lanes) of zeros, aligned as the kernels require."""
        return aligned((*shape, LANES)).view(self.dtype)

    def _scratch(self, notes: int) -> _Scratch:
        return _Scratch(self._empty(notes), *self._empty(3, len(self._network.kinds)))

    def _blocked(self, values: Reals) -> Reals:
        """(blocks, ..., lanes). Spare lanes copy a vehicle, to compute with ordinary numbers."""
        count = math.ceil(len(values) / self._lanes)
        spare = count * self._lanes - len(values)
        if spare:
            values = np.concatenate([values, np.repeat(values[:1], spare, axis=0)])
        lanes = values.reshape(count, self._lanes, *values.shape[1:])
        return np.array(np.moveaxis(lanes, 1, -1), self.dtype, order="C")


def _unblocked(blocks: Reals, count: int) -> Reals:
    lanes = np.moveaxis(blocks, -1, 1).copy()
    return lanes.reshape(len(lanes) * lanes.shape[1], *lanes.shape[2:])[:count]


@inline
def _gather(blocks: Reals, block: int, rows: Indices, count: int, target: Reals, at: int) -> None:
    """Copy some rows of a block to `target`, from its row `at` on."""
    lanes = blocks.shape[2]
    for k in range(count):
        source = pointer(blocks, (block * blocks.shape[1] + rows[k]) * lanes)
        copy_bytes(pointer(target, (at + k) * lanes), source, ROW_BYTES)


@inline
def _scatter(blocks: Reals, block: int, rows: Indices, count: int, source: Reals, at: int) -> None:
    """The opposite of `_gather`."""
    lanes = blocks.shape[2]
    for k in range(count):
        target = pointer(blocks, (block * blocks.shape[1] + rows[k]) * lanes)
        copy_bytes(target, pointer(source, (at + k) * lanes), ROW_BYTES)


@inline
def _run(address: int, b: Reals, network: TapedNetwork, scratch: _Scratch) -> None:
    if address == _THE_NETWORK:
        run_network(network, b, scratch.values, scratch.derivatives)
    else:
        call(address, b)


@kernel
def _forward(
    record: ForwardPass,
    network: TapedNetwork,
    scratch: _Scratch,
    inputs: Reals,
    outputs: Reals,
    first_block: int,
    last_block: int,
) -> None:
    plan, blocks, checkpoints = record
    steps = inputs.shape[1]
    given, saved, taken = len(plan.inputs), len(plan.changing), len(plan.outputs)
    for block in range(first_block, last_block):
        b = pointer(blocks, block * blocks.shape[1] * blocks.shape[2])
        for step in range(1 + steps):
            slot = block * (1 + steps) + step
            if step:
                at = (block * steps + step - 1) * given
                _scatter(blocks, block, pointer(plan.inputs, 0), given, inputs, at)
            _gather(blocks, block, pointer(plan.changing, 0), saved, checkpoints, slot * saved)
            entries = plan.each if step else plan.first
            for k in range(len(entries)):
                _run(plan.table[entries[k] + _ADDRESS], b, network, scratch)
            _gather(blocks, block, pointer(plan.outputs, 0), taken, outputs, slot * taken)


@kernel
def _backward(
    record: ForwardPass,
    network: TapedNetwork,
    scratch: _Scratch,
    of_inputs: Reals,
    of_outputs: Reals,
    counted: Mask,
    first_block: int,
    last_block: int,
) -> None:
    plan, blocks, checkpoints = record
    table, shadow = plan.table, plan.shadow
    steps, saved, lanes = of_inputs.shape[1], len(plan.changing), blocks.shape[2]
    for block in range(first_block, last_block):
        b = pointer(blocks, block * blocks.shape[1] * lanes)
        for step in range(steps, -1, -1):
            slot = block * (1 + steps) + step
            _scatter(blocks, block, pointer(plan.changing, 0), saved, checkpoints, slot * saved)
            entries = plan.each if step else plan.first
            at = 0
            for k in range(len(entries)):
                entry = entries[k]
                count = table[entry + _READ_COUNT]
                _gather(blocks, block, pointer(table, entry + _READ_ROWS), count, scratch.notes, at)
                at += count
                _run(table[entry + _ADDRESS], b, network, scratch)

            for k in range(len(plan.outputs)):
                for lane in range(lanes):
                    b[(shadow + plan.outputs[k]) * lanes + lane] += of_outputs[block, step, k, lane]
            for k in range(len(entries) - 1, -1, -1):
                entry = entries[k]
                count = table[entry + _READ_COUNT]
                at -= count
                rows = pointer(table, entry + _READ_ROWS)
                _scatter(blocks, block, rows, count, scratch.notes, at)
                if table[entry + _ADJOINT] == _THE_NETWORK:
                    run_adjoint(
                        network, b, shadow, scratch.values, scratch.derivatives, scratch.gradients
                    )
                else:
                    call(table[entry + _ADJOINT], b)

            for lane in range(lanes):
                if not counted[block, step, lane]:  # zero times a diverged flight would be NaN
                    for row in range(shadow, 2 * shadow):
                        b[row * lanes + lane] = 0
            for k in range(len(plan.inputs) if step else 0):
                for lane in range(lanes):
                    place = (shadow + plan.inputs[k]) * lanes + lane
                    of_inputs[block, step - 1, k, lane] = b[place]
                    b[place] = 0

"""A batch's blocks: read and written by name from Python, and worked on by schedules."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Floats, Indices, Singles
from flapenv.compiler.library import LANES
from flapenv.engine import step, wind
from flapenv.engine.fields import Field, Role
from flapenv.engine.kernels import Tracer, compiled, equations
from flapenv.engine.layout import Block, FieldLayout, layout_of
from flapenv.engine.queue import make_queue
from flapenv.engine.schedule import IfFlagged, IfRunning, Repeat, Schedule, Stage
from flapenv.engine.state import State
from flapenv.kernels import threads
from flapenv.kernels.jit import Compiled
from flapenv.vehicles.topology import Topology

BLOCK_SAMPLES_PER_THREAD = 64  # with less work than this, waking a thread costs more than it saves
NO_ACTIONS = np.zeros((0, 0), np.float32)
FEW = 32  # vehicles: up to this, picking numbers is quicker than transposing rows
_SPARE = {"running": 0, "end": 1}
# Kernels that are not traced: those that Numba compiles, and those of the interpreter itself.
_NUMBA = {"blow": wind.blow, "start_wind": wind.start}
_OPS = {op.name.lower(): op for op in step.Op if op >= step.Op.MARK_CHOSEN}
_JUMPS = {IfRunning: step.Op.IF_RUNNING, IfFlagged: step.Op.IF_FLAGGED, Repeat: step.Op.NEXT_SAMPLE}
_TRANSIENT = ("_linked", "_arrays")


class Routine(NamedTuple):
    """A kernel that is a `jit.routine`, with the table and the data that it is called on."""

    code: Compiled
    table: Indices
    data: Block


class _Address(NamedTuple):
    """Where the numbers of a field or a channel lie among those of all blocks."""

    offsets: Indices  # from a vehicle's origin
    shape: tuple[int, ...]  # of one vehicle's value
    everyone: Indices | None  # the place of every vehicle's numbers, if there are only `FEW`


class Memory:
    """The fields of `size` vehicles of one topology, and the kernels that work on them.

    `action` says which actions the vehicles take.
    """

    def __init__(self, topology: Topology, size: int, action: str, threads: int = 1) -> None:
        self.size = size
        self.threads = threads
        self.block_count = -(-size // LANES)
        self.action = action
        self.action_names = topology.action_names(action)
        self.layout = layout_of(topology)
        self.blocks = np.zeros((self.block_count, 0, LANES), np.float32)
        self._status = np.zeros((4, size), np.int64)
        self._status[step.RECORDED_AS] = -1
        self._copied_rows = np.zeros((5, 1), np.int64)
        self.tracers: list[tuple[FieldLayout, Tracer]] = []
        self._definitions: dict[str, Stage] = {}
        self._routines: dict[str, Routine] = {}
        self._linked: dict[tuple[Stage, ...], Indices] = {}
        self._addresses: dict[str, _Address] = {}
        self._stale = False  # whether a parameter has changed since `derive` ran
        self.queue = make_queue(0, 0, 0)
        self.knots = np.zeros(0)  # of the goal
        self.pieces = np.zeros((0, 0, 0), np.float32)
        self.rows, self.history = (np.zeros((0, 1, 0), np.float32) for _ in range(2))
        self.observations = np.zeros((0, 0), np.float32)
        self.scores = np.zeros((0, 0))
        self.attach(equations("flight"))
        self._point(step.ACTIONS, self.rows_of("action"))

    @property
    def clock(self) -> Indices:
        """Each vehicle's samples since its reset. Like `end`, it changes in place."""
        return self._status[step.CLOCK]  # type: ignore[no-any-return]

    @property
    def end(self) -> Indices:
        """Why each vehicle's episode has ended, or 0."""
        return self._status[step.END]  # type: ignore[no-any-return]

    def attach(self, tracer: Tracer | None, fields: Iterable[Field] = ()) -> None:
        """Add fields, and the kernels of a tracer, which may use them."""
        layout = self.layout.extended(fields)
        if tracer is not None:
            self.tracers = [*self.tracers, (layout, tracer)]
            derived = Field(
                f"derived_{len(self.tracers)}", Role.SCRATCH, compiled(layout, tracer).rows
            )
            layout = layout.extended([derived])
            self._stale = True
        old = self.blocks
        self.layout = layout
        # An odd number of cache lines, so that like rows of two blocks do not evict each other.
        line = 16 // LANES
        self.blocks = aligned((self.block_count, (-(-layout.size // line) | 1) * line, LANES))
        self.blocks[:, : old.shape[1]] = old
        numbers = np.arange(self.size)
        self.origins = numbers // LANES * self.blocks[0].size + numbers % LANES
        self._linked = {}
        self._addresses = {}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            vars(self).pop("_arrays", None)
        super().__setattr__(name, value)

    @functools.cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        """The first arguments of `step.run`, kept until any array is replaced."""
        tables = (self.queue, self.knots, self.pieces, self.rows, self.history)
        return (
            self.blocks,
            self._status,
            self._copied_rows,
            *tables,
            self.observations,
            self.scores,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["blocks"].shape[2] != LANES:
            raise ValueError("this env was saved on a processor with another width of vector")
        vars(self).update(saved, blocks=aligned(saved["blocks"].shape), _linked={})
        self.blocks[:] = saved["blocks"]

    def blank_copy(self) -> Self:
        """A copy with the same fields, kernels and present values, in memory of its own."""
        twin = copy.copy(self)
        twin._status = self._status.copy()
        twin._copied_rows = self._copied_rows.copy()
        return twin

    def rows_of(self, name: str) -> range:
        """The rows that hold a field or a channel."""
        if name not in self.layout.places:
            row = self.layout.channels[name].row
            return range(row, row + 1)
        place = self.layout.places[name]
        return place.rows[: len(self.action_names)] if place.field.per == "action" else place.rows

    def shape_of(self, name: str) -> tuple[int, ...]:
        """The shape of one vehicle's value of a field or a channel."""
        place = self.layout.places.get(name)
        if place is None:
            return ()
        return (len(self.action_names),) if place.field.per == "action" else place.shape

    def get(self, name: str, envs: Indices | None = None) -> Block:
        """A copy of a field or a channel, for these vehicles or for all: (n, [parts,] [axes])."""
        offsets, shape, everyone = self._address(name)
        if envs is not None:
            picked: Block = self.blocks.take(self.origins[envs][:, None] + offsets)
            return picked.reshape(len(envs), *shape)
        if everyone is not None:
            return self.blocks.take(everyone)
        rows = self.rows_of(name)
        span = self.blocks[:, rows.start : rows.stop].transpose(0, 2, 1)
        return span.copy().reshape(self.block_count * LANES, *shape)[: self.size]

    def set(self, name: str, values: ArrayLike, envs: Indices | None = None) -> None:
        """Write what `get` would return, or what broadcasts to it."""
        offsets, shape, _ = self._address(name)
        count = self.size if envs is None else len(envs)
        full = np.empty((self.block_count * LANES if envs is None else count, *shape), np.float32)
        full[:count] = values
        if envs is None:
            # Spare lanes copy a real vehicle, so that they compute with ordinary numbers.
            full[count:] = _SPARE.get(name, full[0])
            rows = self.rows_of(name)
            lanes = full.reshape(self.block_count, LANES, len(offsets))
            self.blocks[:, rows.start : rows.stop] = lanes.transpose(0, 2, 1)
        else:
            step.scatter(self.blocks, self.origins[envs], offsets, full.reshape(-1))
        if name in ("clock", "end"):
            self.run()
        elif name in self.layout.places and self.layout.places[name].field.role is Role.PARAMETER:
            self._stale = True

    def _address(self, name: str) -> _Address:
        if name not in self._addresses:
            offsets = LANES * np.array(self.rows_of(name), np.int64)
            shape = self.shape_of(name)
            everyone = None
            if self.size <= FEW:
                everyone = (self.origins[:, None] + offsets).reshape(self.size, *shape)
            self._addresses[name] = _Address(offsets, shape, everyone)
        return self._addresses[name]

    def state(self, envs: Indices | None = None) -> State:
        """A view that follows these vehicles, or all."""
        return State(self.layout, functools.partial(self.get, envs=envs), envs)

    def frozen_state(self) -> State:
        """A view of a copy, which later steps leave alone."""
        return copy.copy(self).state()

    def values(self) -> Singles:
        """A (vehicles, rows) copy of every number of each vehicle, in the order of `rows_of`."""
        by_vehicle = self.blocks[:, : self.layout.size].transpose(0, 2, 1).copy()
        return by_vehicle.reshape(-1, self.layout.size)[: self.size]

    def send_observations_to(self, observations: Singles) -> None:
        """Have "copy_observations" write the field `observation` to this array's first columns."""
        if observations is self.observations:
            return
        if not len(self.observations):
            self._point(step.OBSERVED, self.rows_of("observation"))
        self.observations = observations

    def send_scores_to(self, scores: Floats) -> None:
        """Have "copy_scores" write the field `scores` to this array."""
        self._point(step.SCORED, self.rows_of("scores"))
        self.scores = scores

    def _point(self, which: int, rows: Sequence[int] | Indices) -> None:
        """Say which rows an `Op` copies."""
        where = np.zeros((5, max(self._copied_rows.shape[1], 1 + len(rows))), np.int64)
        where[:, : self._copied_rows.shape[1]] = self._copied_rows
        where[which, : 1 + len(rows)] = [len(rows), *(LANES * row for row in rows)]
        self._copied_rows = where

    def define(self, **stages: Stage) -> None:
        """Let each name stand for a stage, from now on and in every schedule."""
        self._definitions = self._definitions | stages
        self._linked = {}

    def bind(self, name: str, routine: Routine) -> None:
        """Let a schedule call a routine by this name."""
        self._routines = self._routines | {name: routine}
        self._linked = {}

    def run(self, *stages: Stage, samples: int = 1, actions: Block = NO_ACTIONS) -> None:
        """Run these stages on every vehicle, on as many threads as the work is worth."""
        if self._stale:
            self._stale = False
            self.run("derive")
        code = self._linked.get(stages)
        if code is None:
            code = self._linked[stages] = self._link(Schedule(*stages))
        blocks = self.block_count
        count = min(self.threads, blocks, blocks * samples // BLOCK_SAMPLES_PER_THREAD)
        if count < 2 or len(code) < 4:
            step.run(*self._arrays, code, actions, samples, 0, blocks)  # type: ignore[call-arg, arg-type]
        else:
            work = functools.partial(step.run, *self._arrays, code, actions, samples)  # type: ignore[call-arg, arg-type]
            threads.share(work, blocks, count)

    def kernels(self, stage: Stage) -> list[str]:
        """The kernels of one pass through a stage, in order, but for the flagged ones."""
        if isinstance(stage, IfFlagged):
            return []
        if isinstance(stage, Schedule):
            return [name for part in stage.stages for name in self.kernels(part)]
        return self.kernels(self._definitions[stage]) if stage in self._definitions else [stage]

    def is_traced(self, kernel: str) -> bool:
        """Whether a kernel was traced from equations, and so has an adjoint."""
        return not (kernel in _OPS or kernel in _NUMBA or kernel in self._routines)

    def traced_kernels(self, stage: Stage) -> list[str]:
        """Those of a stage's `kernels` that were traced."""
        return [name for name in self.kernels(stage) if self.is_traced(name)]

    def _link(self, schedule: Schedule) -> Indices:
        """The numbers that `step.run` interprets."""
        libraries = [compiled(*each) for each in self.tracers]

        @functools.cache
        def link(stage: Stage) -> list[int]:
            if isinstance(stage, Schedule):
                body = [number for part in stage.stages for number in link(part)]
                if isinstance(stage, Repeat):
                    body.append(step.Op.REPEAT)
                jump = _JUMPS.get(type(stage))
                return body if jump is None else [jump, len(body), *body]
            if stage in self._definitions:
                return link(self._definitions[stage])
            if stage in self._routines:
                code, table, data = self._routines[stage]
                return [step.Op.CALL_ROUTINE, code(), table.ctypes.data, data.ctypes.data]
            if stage in _OPS:
                return [_OPS[stage]]
            if stage in _NUMBA:
                return [_NUMBA[stage]()]
            addresses = list(filter(None, (each.address(stage) for each in libraries)))
            if not addresses and stage != "derive":  # which only some tracers need
                raise KeyError(f"there is no kernel {stage!r}")
            return addresses

        return np.array(link(schedule), np.int64)


def aligned(shape: tuple[int, ...]) -> Block:
    """An array of zeros that starts on a cache line, as the kernels require."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)

"""A batch's blocks: read and written by name from Python, and worked on by scripts."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.arrays import Indices
from flapenv.compiler.library import LANES
from flapenv.engine import network, step, wind
from flapenv.engine.fields import Field, Role
from flapenv.engine.layout import Block, Layout, layout_of
from flapenv.engine.programs import Tracer, compiled, equations
from flapenv.engine.queue import make_queue
from flapenv.engine.state import State
from flapenv.kernels import threads
from flapenv.kernels.jit import Compiled
from flapenv.vehicles.tree import Form

Script = tuple[
    str, ...
]  # of programs, of `step.Op` or END_IF in capitals, and of names given to `define`
BLOCK_SAMPLES_PER_THREAD = 64  # with less work than this, waking a thread costs more than it saves
_NO_ACTIONS = np.zeros((0, 0), np.float32)
FEW = 32  # vehicles: up to this, picking numbers is quicker than transposing rows
_SPARE = {"running": 0, "end": 1}
# Programs that are not traced.
_NUMBA = {"blow": wind.blow, "start_wind": wind.start, "run_network": network.run}
_TRANSIENT = ("_scripts", "_arrays")


class Routine(NamedTuple):
    """A `jit.routine`, with what it is called on."""

    code: Compiled
    table: Indices
    data: Block


class Memory:
    """The fields of `size` vehicles of one form. `action` says which actions they take."""

    def __init__(self, form: Form, size: int, action: str, threads: int = 1) -> None:
        self.size, self.threads, self.block_count = size, threads, -(-size // LANES)
        self.action, self.action_names = action, form.action_names(action)
        self.layout = layout_of(form)
        self.blocks = np.zeros((self.block_count, 0, LANES), np.float32)
        self._status = np.zeros((4, size), np.int64)
        self._status[2] = -1
        self._where = np.zeros((5, 1), np.int64)
        self.tracers: list[tuple[Layout, Tracer]] = []
        self._macros: dict[str, Script] = {}
        self._routines: dict[str, Routine] = {}
        self._scripts: dict[Script, Indices] = {}
        self._places: dict[str, tuple[Indices, tuple[int, ...]]] = {}
        self._stale = False  # whether a parameter has changed since `derive` ran
        self.queue = make_queue(0, 0, 0)
        self.knots, self.pieces = np.zeros(0), np.zeros((0, 0, 0), np.float32)  # of the goal
        self.rows, self.history = (np.zeros((0, 1, 0), np.float32) for _ in range(2))
        self.observations, self.scores = np.zeros((0, 0), np.float32), np.zeros((0, 0))
        self.attach(equations("flight"))
        self.point(step.ACTIONS, self.rows_of("action"))

    @property
    def clock(self) -> Indices:
        """Each vehicle's samples since its reset. Like `end`, it changes in place."""
        return self._status[0]  # type: ignore[no-any-return]

    @property
    def end(self) -> Indices:
        """Why each vehicle's episode has ended, or 0."""
        return self._status[1]  # type: ignore[no-any-return]

    def attach(self, tracer: Tracer | None, fields: Iterable[Field] = ()) -> None:
        """Add fields, and programs that may use them."""
        layout = self.layout.extended(fields)
        if tracer is not None:
            self.tracers = [*self.tracers, (layout, tracer)]
            derived = Field(
                f"derived_{len(self.tracers)}", Role.SCRATCH, compiled(layout, tracer).rows
            )
            layout, self._stale = layout.extended([derived]), True
        old, self.layout = self.blocks, layout
        # An odd number of cache lines, so that like rows of two blocks do not evict each other.
        line = 16 // LANES
        self.blocks = aligned((self.block_count, (-(-layout.size // line) | 1) * line, LANES))
        self.blocks[:, : old.shape[1]] = old
        numbers = np.arange(self.size)
        self.origins = numbers // LANES * self.blocks[0].size + numbers % LANES
        self._scripts, self._places = {}, {}

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            vars(self).pop("_arrays", None)
        super().__setattr__(name, value)

    @functools.cached_property
    def _arrays(self) -> tuple[NDArray[Any], ...]:
        tables = (self.queue, self.knots, self.pieces, self.rows, self.history)
        return (self.blocks, self._status, self._where, *tables, self.observations, self.scores)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in _TRANSIENT}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if saved["blocks"].shape[2] != LANES:
            raise ValueError("this env was saved on a processor with another width of vector")
        vars(self).update(saved, blocks=aligned(saved["blocks"].shape), _scripts={})
        self.blocks[:] = saved["blocks"]

    def blank_copy(self) -> Self:
        """The same fields and programs, with their present values, in memory of its own."""
        twin = copy.copy(self)
        twin._status, twin._where = self._status.copy(), self._where.copy()
        return twin

    def rows_of(self, name: str) -> range:
        """Of a field or a channel."""
        if name not in self.layout.places:
            row = self.layout.channels[name].row
            return range(row, row + 1)
        place = self.layout.places[name]
        return place.rows[: len(self.action_names)] if place.field.per == "action" else place.rows

    def shape_of(self, name: str) -> tuple[int, ...]:
        place = self.layout.places.get(name)
        if place is None:
            return ()
        return (len(self.action_names),) if place.field.per == "action" else place.shape

    def get(self, name: str, envs: Indices | None = None) -> Block:
        """A copy of a field or a channel, for these vehicles or for all: (n, [parts,] [axes])."""
        offsets, shape = self._place(name)
        if envs is not None or self.size <= FEW:
            places = (self.origins if envs is None else self.origins[envs])[:, None] + offsets
            picked: Block = self.blocks.take(places)
            return picked.reshape(len(places), *shape)
        rows = self.rows_of(name)
        span = self.blocks[:, rows.start : rows.stop].transpose(0, 2, 1)
        return span.copy().reshape(self.block_count * LANES, *shape)[: self.size]

    def set(self, name: str, values: ArrayLike, envs: Indices | None = None) -> None:
        """Write what `get` would return, or what broadcasts to it."""
        (offsets, shape), count = self._place(name), self.size if envs is None else len(envs)
        full = np.empty((self.block_count * LANES if envs is None else count, *shape), np.float32)
        full[:count] = values
        if envs is None:
            # Spare lanes copy a real vehicle, so that they compute with ordinary numbers.
            full[count:] = _SPARE.get(name, full[0])
            rows, lanes = self.rows_of(name), full.reshape(self.block_count, LANES, len(offsets))
            self.blocks[:, rows.start : rows.stop] = lanes.transpose(0, 2, 1)
        else:
            self.blocks.put(self.origins[envs][:, None] + offsets, full)
        if name in ("clock", "end"):
            self.run(())
        elif name in self.layout.places and self.layout.places[name].field.role is Role.PARAMETER:
            self._stale = True

    def _place(self, name: str) -> tuple[Indices, tuple[int, ...]]:
        if name not in self._places:
            self._places[name] = LANES * np.array(self.rows_of(name), np.int64), self.shape_of(name)
        return self._places[name]

    def state(self, envs: Indices | None = None) -> State:
        """A view that follows these vehicles, or all."""
        return State(self.layout, functools.partial(self.get, envs=envs), envs)

    def frozen_state(self) -> State:
        """A view of a copy, which later steps leave alone."""
        return copy.copy(self).state()

    def point(self, which: int, rows: Sequence[int] | Indices) -> None:
        """Say which rows an `Op` copies."""
        where = np.zeros((5, max(self._where.shape[1], 1 + len(rows))), np.int64)
        where[:, : self._where.shape[1]] = self._where
        where[which, : 1 + len(rows)] = [len(rows), *(LANES * row for row in rows)]
        self._where = where

    def define(self, **scripts: Script) -> None:
        """Let each name stand for a script."""
        self._macros = self._macros | scripts
        self._scripts.clear()

    def bind(self, name: str, routine: Routine) -> None:
        """Let a script call a routine by this name."""
        self._routines = self._routines | {name: routine}

    def run(self, script: Script, samples: int = 1, actions: Block = _NO_ACTIONS) -> None:
        """On as many threads as the work is worth."""
        if self._stale:
            self._stale = False
            self.run(("derive",))
        code = self._scripts.get(script)
        if code is None:
            code = self._scripts[script] = np.array(self._link(script), np.int64)
        blocks = self.block_count
        count = min(self.threads, blocks, blocks * samples // BLOCK_SAMPLES_PER_THREAD)
        if count < 2 or len(code) < 4:
            step.run(*self._arrays, code, actions, samples, 0, blocks)  # type: ignore[call-arg, arg-type]
        else:
            work = functools.partial(step.run, *self._arrays, code, actions, samples)  # type: ignore[call-arg, arg-type]
            threads.share(work, blocks, count)

    def is_traced(self, name: str) -> bool:
        """Whether a name in a `spelled` script is that of a traced program."""
        return not (name.isupper() or name in _NUMBA or name in self._routines)

    def spelled(self, script: Script) -> Script:
        """With each defined name replaced by what it stands for."""
        parts = (self.spelled(self._macros[n]) if n in self._macros else (n,) for n in script)
        return tuple(name for part in parts for name in part)

    def _link(self, script: Script) -> list[int]:
        libraries = [compiled(*each) for each in self.tracers]

        @functools.cache
        def code(name: str) -> list[int]:
            if routine := self._routines.get(name):
                places = (routine.table.ctypes.data, routine.data.ctypes.data)
                return [step.Op.CALL_ROUTINE.value, routine.code(), *places]
            if name.isupper():
                return [step.Op[name].value]
            found = (
                [_NUMBA[name]()] if name in _NUMBA else [each.address(name) for each in libraries]
            )
            assert any(found) or name == "derive", f"there is no program {name}"
            return list(filter(None, found))

        numbers, opened = list[int](), 0
        for name in self.spelled(script):
            if name == "END_IF":
                numbers[opened - 1] = opened - len(numbers)  # negative, so never taken for an Op
            elif name == "IF_FLAGGED":
                numbers += [*code(name), 0]
                opened = len(numbers)
            else:
                numbers += code(name)
        return numbers


def aligned(shape: tuple[int, ...]) -> Block:
    """Zeros that start on a cache line, as the programs require."""
    size = int(np.prod(shape))
    spare = np.zeros(size + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size].reshape(shape)

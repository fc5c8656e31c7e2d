"""The interpreter that runs a linked schedule over blocks of vehicles.

A linked schedule is a list of numbers. A large one is the address of a kernel. A small one is an
`Op`: a jump, or work that differs from vehicle to vehicle and so cannot be done on whole rows.
"""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Indices
from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, offset
from flapenv.engine.queue import Queue, take_due
from flapenv.kernels.jit import ONE, ZERO, call, call_routine, inline, kernel, pointer, prefetch
from flapenv.kernels.vectors import clip


class Op(IntEnum):
    """An instruction. A schedule calls those from `MARK_CHOSEN` on by their names in lower case."""

    # Each of the first three is followed by how many numbers it skips if no vehicle needs them.
    IF_RUNNING = auto()
    IF_FLAGGED = auto()
    NEXT_SAMPLE = auto()  # mark who has further to fly as running
    REPEAT = auto()  # from the NEXT_SAMPLE, up to `samples` times
    CALL_ROUTINE = auto()  # whose address follows, and then those of its table and its data
    MARK_CHOSEN = auto()  # as running
    TAKE_ACTIONS = auto()
    SET_STOP = auto()  # `samples` from now
    TAKE_QUEUED = auto()
    FOLLOW_GOAL = auto()
    COPY_ROW = auto()
    NEXT_HISTORY_SLOT = auto()
    COPY_HISTORY = auto()
    COPY_OBSERVATIONS = auto()
    COPY_SCORES = auto()


# The rows of `status`, each of which has a number for each vehicle.
CLOCK, END, RECORDED_AS, CHOSEN = range(4)
# The rows of `where`, each of which holds a count, and then that many offsets.
ACTIONS, STORED, REMEMBERED, OBSERVED, SCORED = range(5)
_RUNNING, _CLOCK, _STOP, _END, _FLAG = map(offset, ("running", "clock", "stop", "end", "flag"))
_CUBIC, _PIECE, _START = map(offset, ("goal_cubic", "goal_piece", "goal_start"))
HISTORY_SLOT, LATEST_SLOT = map(offset, ("history_slot", "latest_slot"))
_LAST_OP = max(Op).value
_LINE = 16  # numbers in a cache line
_FETCHED_AT_ONCE = 6 * _LINE  # of the next block, before each kernel of a flight


@inline
def _fetch(array: Block, first: int, count: int) -> None:
    """Bring these numbers into the cache, ahead of their use. They may lie past the array's end."""
    for at in range(first, first + count, _LINE):
        prefetch(pointer(array, at))


@inline
def _choose_running(b: Block) -> None:
    """Mark the vehicles that have further to fly as running."""
    for i in range(LANES):
        b[_RUNNING + i] = ONE if (b[_END + i] == 0) & (b[_CLOCK + i] < b[_STOP + i]) else ZERO


@inline
def _any(b: Block, row: int) -> bool:
    anyone = False
    for i in range(LANES):
        anyone |= b[row + i] > 0
    return anyone


@inline
def _follow_goal(lane: Block, knots: NDArray[np.float64], pieces: Block, n: int) -> None:
    """Load the cubic piece of one vehicle's goal that holds at its clock."""
    piece = int(lane[_PIECE])
    while piece + 1 < len(knots) and knots[piece + 1] <= lane[_CLOCK]:
        piece += 1
    if piece != lane[_PIECE] or lane[_CLOCK] == 0:
        lane[_PIECE] = piece
        lane[_START] = knots[piece]
        for k in range(pieces.shape[2]):
            lane[_CUBIC + k * LANES] = pieces[min(n, len(pieces) - 1), piece, k]


@inline
def _gather(lane: Block, where: Indices, which: int, target: Block) -> None:
    """Copy the rows that `where[which]` lists, of one vehicle, to `target`."""
    offsets = pointer(where, which * where.shape[1])
    for k in range(offsets[0]):
        target[k] = lane[offsets[1 + k]]


@inline
def _remember(b: Block, where: Indices, history: Block, block: int) -> None:
    """Copy a block's remembered rows to the present slot of its history."""
    for i in range(LANES):
        b[LATEST_SLOT + i] = b[HISTORY_SLOT] if b[_RUNNING + i] > 0 else b[LATEST_SLOT + i]
    _, slots, width = history.shape
    slot = int(b[HISTORY_SLOT])
    copy = pointer(history, (block * slots + slot) * width)
    _fetch(history, (block * slots + (slot + 1) % slots) * width, width)
    for k in range(where[REMEMBERED, 0]):
        at = where[REMEMBERED, 1 + k]
        for i in range(LANES):
            copy[k * LANES + i] = b[at + i]


@kernel
def run(
    blocks: Block,
    status: Indices,
    where: Indices,
    queue: Queue,
    knots: NDArray[np.float64],
    pieces: Block,
    rows: Block,
    history: Block,
    observations: Block,
    scores: NDArray[np.float64],
    code: Indices,
    actions: Block,
    samples: int,
    first_block: int,
    last_block: int,
) -> None:
    """Run `code` on each of these blocks, and leave their clocks and ends in `status`.

    `status[RECORDED_AS]` is each vehicle's place in `rows`, or -1 if it is not recorded.
    """
    size = blocks.shape[1] * LANES
    for block in range(first_block, last_block):
        base = block * size
        b = pointer(blocks, base)
        first = block * LANES
        count = min(LANES, status.shape[1] - first)
        at = 0
        loop_start = 0
        samples_left = samples
        # A large batch does not fit in the cache, so the next block is fetched while this flies.
        fetched = base + size
        unwanted = min(fetched + size, last_block * size)
        while at < len(code):
            op = code[at]
            at += 1
            if op > _LAST_OP:
                if samples_left < samples and fetched < unwanted:
                    _fetch(blocks, fetched, _FETCHED_AT_ONCE)
                    fetched += _FETCHED_AT_ONCE
                call(op, b)
            elif op == Op.NEXT_SAMPLE.value:
                _choose_running(b)
                loop_start = at - 1
                samples_left -= 1
                at += 1 if _any(b, _RUNNING) else 1 + code[at]
            elif op == Op.REPEAT.value:
                at = loop_start if samples_left > 0 else at
            elif op == Op.IF_RUNNING.value:
                at += 1 if _any(b, _RUNNING) else 1 + code[at]
            elif op == Op.IF_FLAGGED.value:
                at += 1 if _any(b, _FLAG) else 1 + code[at]
            elif op == Op.MARK_CHOSEN.value:
                for i in range(LANES):
                    b[_RUNNING + i] = status[CHOSEN, first + i] if i < count else ZERO
            elif op == Op.CALL_ROUTINE.value:
                own = pointer(queue, first * queue.shape[1] * queue.shape[2])
                call_routine(code[at], b, code[at + 1], code[at + 2], own, queue.shape[1] - 1)
                at += 3
            elif op == Op.SET_STOP.value:
                for i in range(LANES):
                    b[_STOP + i] = b[_CLOCK + i] + samples
            elif op == Op.NEXT_HISTORY_SLOT.value:
                slot = b[HISTORY_SLOT] + ONE
                b[HISTORY_SLOT] = slot if slot < history.shape[1] else ZERO
            elif op == Op.COPY_HISTORY.value:
                _remember(b, where, history, block)
            elif op == Op.TAKE_QUEUED.value:
                for i in range(count):
                    taken = take_due(queue, first + i, b[_CLOCK + i]) if b[_RUNNING + i] else 0
                    for k in range(queue.shape[2] - 1 if taken else 0):
                        b[where[ACTIONS, 1 + k] + i] = queue[first + i, taken, 1 + k]
            else:
                for i in range(count):
                    lane = pointer(blocks, base + i)
                    n = first + i
                    if op == Op.COPY_OBSERVATIONS.value:
                        _gather(
                            lane, where, OBSERVED, pointer(observations, n * observations.shape[1])
                        )
                    elif op == Op.COPY_SCORES.value:
                        _gather(lane, where, SCORED, pointer(scores, n * scores.shape[1]))
                    elif op == Op.TAKE_ACTIONS.value:
                        for k in range(actions.shape[1] if lane[_END] == 0 else 0):
                            lane[where[ACTIONS, 1 + k]] = clip(actions[n, k], -ONE, ONE)
                    elif lane[_RUNNING] == 0:
                        continue
                    elif op == Op.FOLLOW_GOAL.value:
                        _follow_goal(lane, knots, pieces, n)
                    elif status[RECORDED_AS, n] >= 0:
                        ring_row = int(lane[_CLOCK]) % rows.shape[1]
                        row = status[RECORDED_AS, n] * rows.shape[1] + ring_row
                        _gather(lane, where, STORED, pointer(rows, row * rows.shape[2]))
                        _fetch(rows, (row + 1) * rows.shape[2], rows.shape[2])
        for i in range(count):
            status[CLOCK, first + i] = b[_CLOCK + i]
            status[END, first + i] = b[_END + i]


@kernel
def scatter(blocks: Block, origins: Indices, offsets: Indices, values: Block) -> None:
    """Write each vehicle's values at these offsets from its origin, faster than NumPy's `put`."""
    for n in range(len(origins)):
        lane = pointer(blocks, origins[n])
        for k in range(len(offsets)):
            lane[offsets[k]] = values[n * len(offsets) + k]

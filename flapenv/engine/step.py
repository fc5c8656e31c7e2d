"""Runs a script over blocks of vehicles.

A script is a list of numbers. A large one is the address of a traced program, and a small one is
an `Op`: the work that differs from vehicle to vehicle, and so cannot be a vector's.
"""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Indices
from flapenv.compiler.library import LANES
from flapenv.engine.layout import Block, offset
from flapenv.engine.queue import Queue, take_due
from flapenv.kernels.jit import ONE, ZERO, call, call_routine, inline, kernel, pointer
from flapenv.kernels.vectors import clip


class Op(IntEnum):
    MARK_CHOSEN = auto()  # as running
    IF_RUNNING = auto()  # leave a block in which no lane is marked as running
    TAKE_ACTIONS = auto()
    SET_STOP = auto()  # `samples` from now
    NEXT_SAMPLE = auto()  # mark who has further to fly. If nobody has, go on after the REPEAT.
    REPEAT = auto()  # from the NEXT_SAMPLE, up to `samples` times
    IF_FLAGGED = auto()  # unless a lane has its `flag` set, skip. The next number is minus how far.
    CALL_ROUTINE = auto()  # whose address follows, and then those of its table and its data
    DEQUEUE = auto()
    FOLLOW_GOAL = auto()
    STORE_ROW = auto()
    ADVANCE_HISTORY = auto()
    REMEMBER = auto()
    COPY_OBSERVATIONS = auto()
    COPY_SCORES = auto()


# The rows of `where`, each of which holds a count, and then that many offsets.
ACTIONS, STORED, REMEMBERED, OBSERVED, SCORED = range(5)
_RUNNING, _CLOCK, _STOP, _END, _FLAG = map(offset, ("running", "clock", "stop", "end", "flag"))
_CUBIC, _PIECE, _START = map(offset, ("goal_cubic", "goal_piece", "goal_start"))
HISTORY_SLOT, LATEST_SLOT = map(offset, ("history_slot", "latest_slot"))
_LAST_OP = max(Op).value


@inline
def _choose_running(b: Block) -> None:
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
    piece = int(lane[_PIECE])
    while piece + 1 < len(knots) and knots[piece + 1] <= lane[_CLOCK]:
        piece += 1
    if piece != lane[_PIECE] or lane[_CLOCK] == 0:
        lane[_PIECE], lane[_START] = piece, knots[piece]
        for k in range(pieces.shape[2]):
            lane[_CUBIC + k * LANES] = pieces[min(n, len(pieces) - 1), piece, k]


@inline
def _gather(lane: Block, where: Indices, which: int, target: Block) -> None:
    offsets = pointer(where, which * where.shape[1])
    for k in range(offsets[0]):
        target[k] = lane[offsets[1 + k]]


@inline
def _remember(b: Block, where: Indices, history: Block, block: int) -> None:
    for i in range(LANES):
        b[LATEST_SLOT + i] = b[HISTORY_SLOT] if b[_RUNNING + i] > 0 else b[LATEST_SLOT + i]
    copy = pointer(history, (block * history.shape[1] + int(b[HISTORY_SLOT])) * history.shape[2])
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
    script: Indices,
    actions: Block,
    samples: int,
    first_block: int,
    last_block: int,
) -> None:
    """`status` gets each vehicle's clock and end. It holds its place in `rows`, or -1, and whether
    it is chosen.
    """
    for block in range(first_block, last_block):
        base, first = block * blocks.shape[1] * LANES, block * LANES
        b, count = pointer(blocks, base), min(LANES, status.shape[1] - first)
        at, loop, left = 0, 0, samples
        while at < len(script):
            op = script[at]
            at += 1
            if op > _LAST_OP:
                call(op, b)
            elif op == Op.NEXT_SAMPLE.value:
                _choose_running(b)
                loop, left = at - 1, left - 1
                if not _any(b, _RUNNING):
                    while at < len(script) and script[at - 1] != Op.REPEAT.value:
                        at += 1
            elif op == Op.REPEAT.value:
                at = loop if left > 0 else at
            elif op == Op.IF_RUNNING.value:
                at = at if _any(b, _RUNNING) else len(script)
            elif op == Op.MARK_CHOSEN.value:
                for i in range(LANES):
                    b[_RUNNING + i] = status[3, first + i] if i < count else ZERO
            elif op == Op.IF_FLAGGED.value:
                at += 1 if _any(b, _FLAG) else 1 - script[at]
            elif op == Op.CALL_ROUTINE.value:
                own = pointer(queue, first * queue.shape[1] * queue.shape[2])
                call_routine(script[at], b, script[at + 1], script[at + 2], own, queue.shape[1] - 1)
                at += 3
            elif op == Op.SET_STOP.value:
                for i in range(LANES):
                    b[_STOP + i] = b[_CLOCK + i] + samples
            elif op == Op.ADVANCE_HISTORY.value:
                slot = b[HISTORY_SLOT] + ONE
                b[HISTORY_SLOT] = slot if slot < history.shape[1] else ZERO
            elif op == Op.REMEMBER.value:
                _remember(b, where, history, block)
            else:
                for i in range(count):
                    lane, n = pointer(blocks, base + i), first + i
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
                    elif op == Op.DEQUEUE.value:
                        taken = take_due(queue, n, lane[_CLOCK])
                        for k in range(queue.shape[2] - 1 if taken else 0):
                            lane[where[ACTIONS, 1 + k]] = queue[n, taken, 1 + k]
                    elif status[2, n] >= 0:
                        row = status[2, n] * rows.shape[1] + int(lane[_CLOCK]) % rows.shape[1]
                        _gather(lane, where, STORED, pointer(rows, row * rows.shape[2]))
        for i in range(count):
            status[0, first + i], status[1, first + i] = b[_CLOCK + i], b[_END + i]

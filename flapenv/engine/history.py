"""Recent samples of whatever a task observes, for delayed sensors.

Each block keeps a ring of copies of some of its rows, which costs a few vector stores a sample.
"""

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block, get, put
from flapenv.jit import ONE, ZERO, inline, kernel, pointer
from flapenv.vectors import NOTHING, add, rotation

# Each run of rows: where it lies in a block, and its length.
_FELT = (row.SPECIFIC_FORCE, 3 * LANES)
_STATE = (row.POSITION, row.SET_POINT - row.POSITION)
_ACTION = (row.ACTION, row.COMMAND - row.ACTION)
_RUNS = (_FELT, _STATE, _ACTION, (row.PHASE, LANES), (row.FORCE, 3 * WINGS), (row.CZ, 3 * LANES))
WIDTH = sum(length for _, length in _RUNS)


def make_history(blocks: int, samples: int) -> Block:
    return np.zeros((blocks, samples, WIDTH), np.float32)


@inline
def _copy(source: Block, run: tuple[int, int], target: Block, at: int) -> int:
    for k in range(run[1]):
        target[at + k] = source[run[0] + k]
    return at + run[1]


@inline
def remember(b: Block, history: Block, block: int, advance: bool) -> None:
    """A new sample takes the next slot. A new episode's first shares the others' latest."""
    slot = b[row.HISTORY_SLOT] + (ONE if advance else ZERO)
    slot = b[row.HISTORY_SLOT] = slot if slot < history.shape[1] else ZERO
    for i in range(LANES):
        b[row.LATEST_SLOT + i] = slot if b[row.RUNNING + i] > 0 else b[row.LATEST_SLOT + i]
    copy, at = pointer(history, (block * history.shape[1] + int(slot)) * WIDTH), 0
    for k in range(len(_RUNS)):
        at = _copy(b, _RUNS[k], copy, at)


@kernel
def recall(
    flat: Block,
    history: Block,
    mask: NDArray[np.bool_],
    samples: NDArray[np.int64],
    averaged: int,
    past: Block,
) -> None:
    """Make `past` show the masked vehicles at `samples`, with an IMU's mean over `averaged`."""
    b, now, capacity = pointer(past, 0), pointer(flat, 0), history.shape[1]
    for n in range(len(mask)):
        if not mask[n]:
            continue
        at, first = row.origin(n), n // LANES * capacity
        slot = int(now[at + row.LATEST_SLOT] - now[at + row.CLOCK]) + samples[n]
        slot += capacity if slot < 0 else 0
        copy, offset = pointer(history, (first + slot) * WIDTH + n % LANES), 0
        for run in range(len(_RUNS)):
            for k in range(0, _RUNS[run][1], LANES):
                b[at + _RUNS[run][0] + k] = copy[offset + k]
            offset += _RUNS[run][1]
        axes = rotation(b[at + row.ATTITUDE], get(b, at + row.ATTITUDE + LANES))
        row.put_matrix(b, at + row.BODY_AXES, axes)
        put(b, at + row.MEAN_WIND, get(now, at + row.MEAN_WIND))
        b[at + row.CLOCK], b[at + row.ENDED] = samples[n], now[at + row.ENDED]
        felt, count = NOTHING, min(averaged, samples[n])
        for earlier in range(slot - count + 1, slot + 1):
            place = first + earlier + (capacity if earlier < 0 else 0)
            felt = add(felt, get(pointer(history, place * WIDTH + n % LANES), 0))
        put(b, at + row.SUM_SPECIFIC_FORCE, felt)
        b[at + row.SUM_COUNT] = count

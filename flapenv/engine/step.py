"""The order of one sample:

    action queue -> stroke generator -> servos -> loads -> integrator -> row buffer

The fast engine runs every stage in one call. A plug-in or another engine runs some of them, and
does its own work in between.
"""

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.commands import NEVER, Queue, issue
from flapenv.engine.dynamics import accelerate
from flapenv.engine.history import remember
from flapenv.engine.integrator import stage_count, take_stage
from flapenv.engine.layout import LANES, WINGS, Block, put
from flapenv.engine.loads import evaluate_loads
from flapenv.engine.measure import account, measure
from flapenv.engine.rows import store_rows
from flapenv.engine.wind import blow
from flapenv.jit import ONE, ZERO, f32, inline, kernel, pointer
from flapenv.vectors import NOTHING

BEGIN, ISSUE, INTEGRATE, TICK, LOADS, ACCELERATE, MEASURE, ACCOUNT, STORE = (
    1 << k for k in range(9)
)
EVALUATE = LOADS | ACCELERATE
MOVE = ISSUE | INTEGRATE | TICK
SENSE = EVALUATE | MEASURE
FINISH = ACCOUNT | STORE


@inline
def _begin(b: Block, samples: int) -> None:
    for i in range(LANES):
        b[row.STOP + i] = b[row.CLOCK + i] + f32(samples)
    for at in range(row.SUM_COUNT, row.SUMS_END):
        b[at] = ZERO


@inline
def _choose_running(b: Block) -> bool:
    count = ZERO
    for i in range(LANES):
        running = (b[row.ENDED + i] == 0) & (b[row.CLOCK + i] < b[row.STOP + i])
        b[row.RUNNING + i] = ONE if running else ZERO
        count += b[row.RUNNING + i]
    return bool(count > 0)


@inline
def _tick(b: Block) -> None:
    for at in range(2 * WINGS):
        b[row.SET_POINT + at] = b[row.COMMAND + at]  # what the ramp reached, without its rounding
    for i in range(LANES):
        b[row.CLOCK + i] += b[row.RUNNING + i]
    for i in range(LANES):
        unsteady = b[row.GUST_SETTING + i] + b[row.TURBULENCE_SETTING + i]
        if unsteady * b[row.RUNNING + i] > 0:
            blow(b, i, 1)


@kernel
def run(
    flat: Block,
    queue: Queue,
    rows: Block,
    slots: NDArray[np.int64],
    history: Block,
    first_block: int,
    last_block: int,
    samples: int,
    stages: int,
) -> None:
    """Take a range of blocks through `stages`, `samples` times.

    Without ISSUE no sample begins, and only the blocks with a lane marked as running are visited.
    """
    for block in range(first_block, last_block):
        b = pointer(flat, block * row.SIZE)
        if stages & BEGIN:
            _begin(b, samples)
        for _ in range(samples):
            if not (_choose_running(b) if stages & ISSUE else _any_running(b)):
                break
            if stages & ISSUE:
                issue(b, queue, block * LANES)
            if stages & INTEGRATE:
                for stage in range(stage_count(b)):
                    if stage:  # the first stage's rates are those measured at the last sample
                        evaluate_loads(b)
                        accelerate(b)
                    take_stage(b, stage)
            if stages & TICK:
                _tick(b)
            if stages & LOADS:
                evaluate_loads(b)
            if stages & ACCELERATE:
                accelerate(b)
            if stages & MEASURE:
                measure(b)
            if stages & ACCOUNT:
                account(b)
            if stages & STORE and len(rows):
                store_rows(b, rows, slots, block * LANES)
            if stages & STORE and len(history):
                remember(b, history, block, stages & ACCOUNT != 0)


@inline
def _any_running(b: Block) -> bool:
    count = ZERO
    for i in range(LANES):
        count += b[row.RUNNING + i]
    return bool(count > 0)


@inline
def _clear(flat: Block, at: int, first: int, last: int) -> None:
    for offset in range(first, last, LANES):
        flat[at + offset] = ZERO


@kernel
def restart(flat: Block, mask: NDArray[np.bool_]) -> None:
    """Put the masked vehicles at the origin, level and at rest, with their wings settled."""
    for n in range(len(mask)):
        at = row.origin(n)
        flat[at + row.RUNNING] = mask[n]
        if not mask[n]:
            continue
        _clear(flat, at, 0, row.RUNNING)
        _clear(flat, at, row.ENDED, row.QUEUE_DUE)
        _clear(flat, at, row.EXTRA_WING_LOAD, row.BODY_AXES)
        _clear(flat, at, row.SUM_COUNT, row.SUMS_END)
        flat[at + row.ATTITUDE] = ONE
        flat[at + row.QUEUE_DUE] = NEVER
        flat[at + row.PHASE] = (
            flat[at + row.BEAT] / 4
        )  # the end of the stroke, where the wing rests
        put(flat, at + row.TARGET, NOTHING)
        put(flat, at + row.WIND, row.get(flat, at + row.MEAN_WIND))
        for k in range(0, 2 * WINGS, LANES):
            flat[at + row.ANGLES + k] = flat[at + row.SETTLED + k]
            command = flat[at + row.SETTLED + 2 * WINGS + k]
            flat[at + row.SET_POINT + k] = flat[at + row.COMMAND + k] = command

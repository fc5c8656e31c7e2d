"""The classical fourth-order Runge-Kutta step, over one sample."""

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, Block, get, opaque, put
from flapenv.engine.loads import Aerodynamics
from flapenv.jit import HALF, ONE, TWO, ZERO, f32, inline
from flapenv.vectors import dot, scale


@inline
def _set_steps(b: Block, substep: int) -> None:
    changed = False
    for i in range(LANES):
        step = b[row.RUNNING + i] * b[row.SAMPLE_PERIOD + i] / b[row.SUBSTEPS + i]
        step = step if f32(substep) < b[row.SUBSTEPS + i] else ZERO
        changed |= step != b[row.STEP + i]
        b[row.STEP + i] = step
    if changed:
        for at in range(LANES, row.STATE_SIZE):
            b[row.STEP + at] = b[row.STEP + at - LANES]


@inline
def _finish(b: Block, size: int) -> None:
    for at in range(size):
        change = f32(1 / 6) * b[row.STEP + at] * (b[row.RATE_SUM + at] + b[row.RATE + at])
        b[row.RATE_SUM + at] = change
        b[at] = b[row.START + at] + change
    # Kahan's sum: far from the origin, float32 would round away a good part of each step.
    for at in range(opaque(3 * LANES)):
        start, error = b[row.START + row.POSITION + at], b[row.POSITION_ERROR + at]
        moving = b[row.STEP + at] > 0
        change = b[row.RATE_SUM + row.POSITION + at] - error if moving else ZERO
        end = b[row.POSITION + at] = start + change
        b[row.POSITION_ERROR + at] = (end - start) - change if moving else error
    for i in range(opaque(LANES)):
        w, v = b[row.ATTITUDE + i], get(b, row.ATTITUDE + LANES + i)
        # One Newton step towards unit length: no step takes it far from there.
        unit = f32(1.5) - HALF * (w * w + dot(v, v)) if b[row.STEP + i] > 0 else ONE
        b[row.ATTITUDE + i] = unit * w
        put(b, row.ATTITUDE + LANES + i, scale(unit, v))


@inline
def stage_count(b: Block) -> int:
    """Four for each physics step of the lane that needs most."""
    most = ZERO
    for i in range(LANES):
        most = max(most, b[row.SUBSTEPS + i])
    return 4 * int(most)


@inline
def take_stage(b: Block, stage: int) -> None:
    """Move the running lanes to the next stage's state. `RATE` must be that of the present one."""
    # Only attached flow has wake states.
    size = row.STATE_SIZE if b[row.MODEL] == Aerodynamics.ATTACHED.value else row.LAG
    if stage % 4 == 0:
        _set_steps(b, stage // 4)
        for at in range(size):
            start, rate = b[at], b[row.RATE + at]
            b[row.START + at], b[row.RATE_SUM + at] = start, rate
            b[at] = start + HALF * b[row.STEP + at] * rate
    elif stage % 4 < 3:
        reach = HALF if stage % 4 == 1 else ONE
        for at in range(size):
            b[row.RATE_SUM + at] += TWO * b[row.RATE + at]
            b[at] = b[row.START + at] + reach * b[row.STEP + at] * b[row.RATE + at]
    else:
        _finish(b, size)

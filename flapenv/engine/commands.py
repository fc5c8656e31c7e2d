"""From actions to servo commands: the timestamped queue, then the stroke generator."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block, opaque
from flapenv.jit import HALF, ONE, ZERO, f32, inline, kernel
from flapenv.vectors import clip, sincos
from flapenv.vehicles.vehicle import STROKE_PARAMETERS, Vehicle

ACTION_NAMES = {
    "angles": ("flap_left", "twist_left", "flap_right", "twist_right"),
    "wingbeat": (
        "frequency",
        *(f"{name}_{side}" for side in ("left", "right") for name in STROKE_PARAMETERS),
    ),
}
NEVER = f32(np.inf)
TURN = f32(2 * math.pi)
Queue = NDArray[np.float32]  # (vehicles, depth, 1 + actions): the sample when due, then the action


def scale_angles(vehicle: Vehicle, angles: ArrayLike) -> NDArray[np.float64]:
    """The "angles" action that commands these (..., 4) radians. Past 1, it will be clipped."""
    flap, twist = np.array(vehicle.servo.flap.range), np.array(vehicle.servo.twist.range)
    low, high = np.array([flap, twist, -flap[::-1], twist]).T
    return np.asarray((2 * np.asarray(angles) - (high + low)) / (high - low))


def stroke_actions(vehicle: Vehicle) -> NDArray[np.float64]:
    """(3, 4): the nominal stroke's "angles" actions from 1, sin and cos. It starts at its end."""
    stroke, zero = vehicle.stroke, scale_angles(vehicle, np.zeros(4))
    sin, cos = math.sin(stroke.twist_phase), math.cos(stroke.twist_phase)
    flap, twist = np.array([stroke.bias, 0, stroke.amplitude]), stroke.twist_amplitude
    twists = (stroke.twist_offset, -twist * sin, twist * cos)
    angles = np.column_stack([flap, twists, -flap, twists])
    return scale_angles(vehicle, angles) - np.outer([0, 1, 1], zero)


@inline
def schedule(flat: Block, queue: Queue, n: int, due: int, action: Block) -> None:
    """Queue one vehicle's action for a sample. It replaces those that were due no sooner."""
    at, depth = row.origin(n), queue.shape[1]
    head, waiting = int(flat[at + row.QUEUE_HEAD]), int(flat[at + row.QUEUE_COUNT])
    while waiting and queue[n, (head + waiting - 1) % depth, 0] >= due:
        waiting -= 1
    slot = (head + waiting) % depth
    queue[n, slot, 0] = due
    for k in range(len(action)):
        queue[n, slot, 1 + k] = clip(action[k], -ONE, ONE)
    flat[at + row.QUEUE_COUNT] = waiting + 1
    flat[at + row.QUEUE_DUE] = queue[n, head, 0]


@kernel
def first_bad(actions: Block) -> int:
    """The first row that is not finite, or -1."""
    for n in range(len(actions)):
        for k in range(actions.shape[1]):
            if not math.isfinite(actions[n, k]):
                return n
    return -1


@kernel
def enqueue(flat: Block, queue: Queue, actions: Block) -> None:
    for n in range(len(actions)):
        schedule(flat, queue, n, int(flat[row.origin(n) + row.CLOCK]), actions[n])


@kernel
def enqueue_series(flat: Block, queue: Queue, series: Block, last: NDArray[np.int64]) -> None:
    """Queue (vehicles, k, actions), one for each of the k samples up to `last`, and stop there."""
    for n in range(len(series)):
        at = row.origin(n)
        flat[at + row.STOP] = last[n]
        for due in range(int(flat[at + row.CLOCK]), 0 if flat[at + row.ENDED] else last[n]):
            changed = due == flat[at + row.CLOCK]
            for k in range(0 if changed else series.shape[2]):
                changed |= series[n, due - last[n], k] != series[n, due - last[n] - 1, k]
            if changed:
                schedule(flat, queue, n, due, series[n, due - last[n]])


@inline
def _dequeue(b: Block, i: int, queue: Queue, n: int) -> None:
    head = int(b[row.QUEUE_HEAD + i])
    for k in range(queue.shape[2] - 1):
        b[row.ACTION + k * LANES + i] = queue[n, head, 1 + k]
    head = head + 1 if head + 1 < queue.shape[1] else 0
    b[row.QUEUE_HEAD + i] = head
    b[row.QUEUE_COUNT + i] -= ONE
    b[row.QUEUE_DUE + i] = queue[n, head, 0] if b[row.QUEUE_COUNT + i] > 0 else NEVER


@inline
def stroke_angles(
    phase: float, amplitude: float, bias: float, twist: float, offset: float, lead: float
) -> tuple[float, float]:
    """Flap and twist of a stroke, at a phase in radians."""
    return bias + amplitude * _sin(phase), offset + twist * _sin(phase + lead)


@inline
def _sin(angle: float) -> float:
    return sincos(angle - TURN * np.floor(angle / TURN + HALF))[0]


@inline
def stroke_phase(b: Block, i: int) -> float:
    return f32(TURN * b[row.PHASE + i] / b[row.BEAT + i])


@inline
def _parameter(b: Block, i: int, side: int, k: int) -> float:
    at = k * WINGS + side * LANES + i
    action = b[row.ACTION + (1 + 5 * side + k) * LANES + i]
    return f32(b[row.STROKE + at] + b[row.STROKE_AUTHORITY + at] * action)


@inline
def _joint_range(b: Block, j: int, joint: int) -> tuple[float, float]:
    at = row.SERVOS + (6 * joint + 3) * WINGS + j
    return b[at], b[at + WINGS]


@inline
def _command(b: Block, i: int, side: int, joint: int, angle: float) -> None:
    low, high = _joint_range(b, side * LANES + i, joint)
    at = joint * WINGS + side * LANES + i
    old = b[row.COMMAND + at]
    new = clip(angle, low, high) if b[row.RUNNING + i] > 0 else old
    b[row.SET_POINT + at], b[row.COMMAND + at] = old, new
    b[row.RATE + row.SET_POINT + at] = (new - old) / b[row.SAMPLE_PERIOD + i]


@inline
def _from_stroke(b: Block, i: int, side: int) -> None:
    flap, twist = stroke_angles(
        stroke_phase(b, i),
        _parameter(b, i, side, 0),
        _parameter(b, i, side, 1),
        _parameter(b, i, side, 2),
        _parameter(b, i, side, 3),
        _parameter(b, i, side, 4),
    )
    _command(b, i, side, 0, flap)
    _command(b, i, side, 1, twist)


@inline
def _from_angle(b: Block, i: int, side: int, joint: int, sign: float) -> None:
    low, high = _joint_range(b, side * LANES + i, joint)
    action = sign * b[row.ACTION + (2 * side + joint) * LANES + i]
    _command(b, i, side, joint, HALF * (high + low) + HALF * (high - low) * action)


@inline
def issue(b: Block, queue: Queue, first_vehicle: int) -> None:
    """Give each running lane its command for the end of this sample."""
    for i in range(LANES):
        while b[row.RUNNING + i] > 0 and b[row.QUEUE_DUE + i] <= b[row.CLOCK + i]:
            _dequeue(b, i, queue, first_vehicle + i)
    if b[row.STROKE_MODE] > ZERO:
        for i in range(opaque(LANES)):
            pace = ONE + b[row.FREQUENCY_AUTHORITY + i] * b[row.ACTION + i]
            phase, beat = b[row.PHASE + i] + b[row.RUNNING + i] * pace, b[row.BEAT + i]
            b[row.PHASE + i] = phase - beat if phase >= beat else phase
            _from_stroke(b, i, 0)
            _from_stroke(b, i, 1)
    else:
        for i in range(opaque(LANES)):
            _from_angle(b, i, 0, 0, ONE)
            _from_angle(b, i, 0, 1, ONE)
            _from_angle(b, i, 1, 0, -ONE)
            _from_angle(b, i, 1, 1, ONE)

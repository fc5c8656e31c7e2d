"""Each env's loop on the simulated clock. Times here are in samples, and need not be whole.

Delays add up exactly. Only a command's arrival is rounded, once, up to the next sample.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Indices, Mask, Singles
from flapenv.engine.queue import Queue, schedule
from flapenv.envs.loop.settings import EXPONENTIAL_CUT
from flapenv.kernels import noise, streams
from flapenv.kernels.jit import ONE, inline, kernel, pointer
from flapenv.kernels.vectors import clip

Records = NDArray[np.void]
Seeds = NDArray[np.int64]
FIRST, PLAY, ALIGNED = range(3)
MAX_BACKLOG = 4  # periods: under overrun="queue", a tick that would wait longer is skipped
SLACK = 1e-6  # samples: a delay typed as a whole number of them must not round up to the next
STAMPS = ("sensed", "received", "started", "computed", "sent", "delivered", "applied")
_DELIVERED, _APPLIED = map(STAMPS.index, ("delivered", "applied"))
COUNTS = ("missed_deadlines", "lost_commands", "command_gaps")
_EPISODE, _UPLINK, _DISPATCH = range(3)

_WHOLE = (
    *("sensor_period", "period", "chunk", "chunk_length"),
    *("trace_start", "trace_length", "trips_start", "trips_length"),
)
_FLAGS = ("queues", "exponential", "idles")
_TIMES = (
    *("sensor_delay", "up_delay", "up_jitter", "up_loss", "compute", "compute_jitter", "command"),
    *("down_delay", "down_jitter", "down_loss", "actuator", "random", "expected"),
)
SETTING = np.dtype([(name, "i8") for name in _WHOLE + _FLAGS] + [(name, "f8") for name in _TIMES])
STATE = np.dtype(
    [(name, "i8") for name in ("ticking", "observed_at", "lands_at", "jobs", "valid_until", "told")]
    + [(name, "i8") for name in COUNTS]
    + [(name, "f8") for name in ("busy_until", "extra", "arrival")]
)


@inline
def _uniforms(seed: int, stream: int, counter: int) -> tuple[float, float, float]:
    """Three numbers, uniform on (0, 1)."""
    key = noise.scramble(noise.scramble(seed, streams.LOOP), stream)
    x, y, z = noise.in_cube(key, counter)
    return abs(x), abs(y), abs(z)


@inline
def next_sample(time: float) -> int:
    return math.ceil(time - SLACK)


@kernel
def begin(
    queue: Queue,
    mask: Mask,
    seeds: Seeds,
    settings: Records,
    states: Records,
    idle: Singles,
) -> None:
    """Queue the idle action, flown until the first command arrives. `states` start at zero."""
    for n in range(len(mask)):
        if mask[n]:
            states[n].extra = settings[n].random * _uniforms(seeds[n], _EPISODE, 0)[0]
            states[n].valid_until = -1
            schedule(queue, n, 0, idle[n])


@kernel
def receive(
    clock: Indices,
    ends: Indices,
    mask: Mask,
    seeds: Seeds,
    settings: Records,
    states: Records,
    oldest: int,
    new: Mask,
) -> None:
    """Decide who computes at this step, and on which reading. `new` marks a newer one."""
    for n in range(len(mask)):
        new[n] = False
        if not mask[n]:
            continue
        setting = settings[n]
        state = states[n]
        now = clock[n]
        ended = ends[n] != 0
        due = now % setting.period == 0 and not ended
        wait = state.busy_until - now - SLACK
        state.ticking = due and wait <= setting.queues * MAX_BACKLOG * setting.period
        state.missed_deadlines += due and wait > 0
        if not (state.ticking or ended):
            continue
        travel = setting.sensor_delay + setting.up_delay
        latest = math.floor((now - travel + SLACK) / setting.sensor_period) * setting.sensor_period
        for taken in range(latest, max(state.observed_at, now - oldest), -setting.sensor_period):
            late, luck, _ = _uniforms(seeds[n], _UPLINK, taken)
            arrival = taken + travel + setting.up_jitter * late
            if luck >= setting.up_loss and arrival <= now + SLACK:
                state.observed_at = taken
                state.arrival = arrival
                new[n] = True
                break
        lands = now + next_sample(max(wait, 0.0) + setting.expected + state.extra)
        state.lands_at = state.observed_at if setting.chunk == ALIGNED else lands


@inline
def _remember(told: Queue, state: Any, n: int, due: int, action: Singles) -> None:
    """Note what the controller may believe: that a command arrives, after the mean delay."""
    depth = told.shape[1]
    for _ in range(min(state.told, depth - 1)):
        if told[n, (state.told - 1) % depth, 0] < due:
            break
        state.told -= 1
    slot = state.told % depth
    told[n, slot, 0] = due
    for k in range(len(action)):
        told[n, slot, 1 + k] = clip(action[k], -ONE, ONE)
    state.told += 1


@kernel
def send(
    clock: Indices,
    queue: Queue,
    seeds: Seeds,
    settings: Records,
    states: Records,
    trace: NDArray[np.float64],
    plans: Singles,
    step: int,
    idle: Singles,
    told: Queue,
    stamps: NDArray[np.float64],
) -> None:
    """Start the ticking envs' (envs, commands, actions) plans on their way to the actuators."""
    for n in range(len(plans)):
        setting = settings[n]
        state = states[n]
        if not state.ticking:
            continue
        now = clock[n]
        is_random = setting.compute_jitter + setting.down_jitter + setting.down_loss
        slow, late, luck = _uniforms(seeds[n], _DISPATCH, now) if is_random else (0.5, 0.5, 0.5)
        slow = min(-math.log(slow), EXPONENTIAL_CUT) if setting.exponential else slow
        traced = trace[setting.trace_start + state.jobs % setting.trace_length]
        trip = trace[setting.trips_start + state.jobs % setting.trips_length]  # negative if lost
        carried = luck >= setting.down_loss and trip >= 0
        started = max(float(now), state.busy_until)
        state.busy_until = started + setting.compute + setting.compute_jitter * slow + traced
        state.jobs += 1
        sent = state.busy_until + setting.command
        delivered = sent + setting.down_delay + setting.down_jitter * late + max(trip, 0.0)
        applied = next_sample(delivered + setting.actuator + state.extra)
        believed = next_sample(started + setting.expected + state.extra)

        count = 1 if setting.chunk == FIRST else min(plans.shape[1], setting.chunk_length)
        first = state.observed_at if setting.chunk == ALIGNED else applied
        lasts = max(count * step, setting.period if count == 1 else 0)
        stale = applied >= first + lasts
        arrives = carried and not stale
        for k in range(count):
            meant = (first if setting.chunk == ALIGNED else believed) + k * step
            _remember(told, state, n, max(meant, believed), plans[n, k])
            if arrives:  # commands that are overdue on arrival replace each other
                schedule(queue, n, max(first + k * step, applied), plans[n, k])
        if arrives:
            state.command_gaps += 0 <= state.valid_until < applied
            state.valid_until = first + lasts
            if setting.idles:
                schedule(queue, n, state.valid_until, idle[n])
        state.lost_commands += not arrives
        times = (
            float(state.observed_at),
            state.arrival,
            started,
            state.busy_until,
            sent,
            delivered,
        )
        for k in range(len(times)):
            stamps[n, k] = times[k]
        stamps[n, _DELIVERED] = delivered if carried else np.nan
        stamps[n, _APPLIED] = applied if arrives else np.nan


@kernel
def believed(told: Queue, states: Records, idle: Singles, last: Seeds, commands: Singles) -> None:
    """Fill (envs, k, actions) with the commands on the way to the k samples up to `last`."""
    depth = told.shape[1]
    for n in range(len(commands)):
        entry = states[n].told - 1
        oldest = max(states[n].told - depth + 1, 0)
        for k in range(commands.shape[1] - 1, -1, -1):
            sample = last[n] - commands.shape[1] + k
            while entry >= oldest and told[n, entry % depth, 0] > sample:
                entry -= 1
            for index in range(commands.shape[2]):
                known = entry >= oldest
                commands[n, k, index] = (
                    told[n, entry % depth, 1 + index] if known else idle[n, index]
                )


@kernel
def queue_believed(
    told: Queue, states: Records, idle: Singles, first: Indices, last: Indices, queue: Queue
) -> None:
    """Queue the commands that `believed` gives, from each env's sample `first` to its `last`."""
    depth = told.shape[1]
    for n in range(len(told)):
        if last[n] <= first[n]:
            continue
        entry = states[n].told - 1
        oldest = max(states[n].told - depth + 1, 0)
        while entry >= oldest and told[n, entry % depth, 0] > first[n]:
            entry -= 1
        schedule(queue, n, first[n], told[n, entry % depth, 1:] if entry >= oldest else idle[n])
        for later in range(entry + 1, states[n].told):
            due = int(told[n, later % depth, 0])
            if due < last[n]:
                schedule(queue, n, due, told[n, later % depth, 1:])


@kernel
def note_issued(states: Records, plans: Singles, issued: Singles) -> None:
    """Put each ticking env's new command at the front of its issued ones."""
    for n in range(len(plans)):
        if states[n].ticking:
            own = pointer(issued, n * issued.shape[1] * issued.shape[2])
            size = issued.shape[2]
            for k in range(issued.shape[1] * size - 1, size - 1, -1):
                own[k] = own[k - size]
            for k in range(size):
                own[k] = clip(plans[n, 0, k], -ONE, ONE)


@kernel
def show(
    clock: Indices, period: float, states: Records, issued: Singles, observations: Singles
) -> None:
    """Fill in the observation's last columns: the issued actions, and the reading's age."""
    count = issued.shape[1] * issued.shape[2]
    width = observations.shape[1]
    for n in range(len(clock)):
        shown = pointer(observations, (n + 1) * width - count - 1)
        own = pointer(issued, n * count)
        for k in range(count):
            shown[k] = own[k]
        shown[count] = (clock[n] - states[n].observed_at) * period

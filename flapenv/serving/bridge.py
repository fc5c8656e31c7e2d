"""One flight against the wall clock: send each observation, and queue each command as it comes.

A step is flown once its time has passed, so every command that came during it acts from its own
sample. The arithmetic is the offline loop's, so that a replay of the round trips is exact.
"""

import math
from time import perf_counter

import numpy as np

from flapenv.engine.queue import schedule
from flapenv.envs.common import episode_steps
from flapenv.envs.core import BatchedEnv
from flapenv.envs.loop.clock import next_sample
from flapenv.envs.loop.runner import idle_actions
from flapenv.envs.loop.settings import MAX_TRACE
from flapenv.serving.messages import WRAP, Kind, Message, encode
from flapenv.serving.ports import Port
from flapenv.tasks.signals import SignalTask

OLDEST_S = 1.0  # of simulated time: a command that takes longer is stale
SPIN_S = 1e-3  # before a tick, poll rather than sleep: a sleeper wakes late
REPEAT_S = 0.1  # in lockstep, a hello sooner than this after an observation has crossed it
IGNORED = ("malformed", "not_finite", "doubled", "stale")
# For each observation. The delay is in simulated time, and the others by the wall clock.
TICK = np.dtype([(name, "f8") for name in ("late_ms", "round_trip_ms", "busy_ms", "delay_ms")])


class Bridge:
    """Steps one env for a client.

    `slow` is the wall clock's seconds in a simulated one, or None for lockstep.
    """

    def __init__(self, core: BatchedEnv, slow: float | None, preview: int) -> None:
        self._core = core
        self._slow = slow
        self._preview = preview
        most = episode_steps(core)
        if most > MAX_TRACE:
            raise ValueError(
                f"this flight has {most:,} steps, over the limit of {MAX_TRACE:,}: "
                "shorten its duration"
            )
        if preview and not isinstance(core.task, SignalTask):
            raise ValueError(f"{core.config['id']} has no reference signal to preview")
        self._ticks = np.full(most, np.nan, TICK)
        self._sent_at = np.zeros(most)
        self._count = 0  # of the observations sent
        self._newest = -1  # of those answered
        self.ignored = dict.fromkeys(IGNORED, 0)
        self.overruns = 0
        self.slipped_s = 0.0
        self._idle = idle_actions(core.engine)[0]
        core.engine.make_queue(math.ceil(OLDEST_S / core.dt) + 4)

    @property
    def ticks(self) -> np.ndarray:
        """A row for each observation so far. Those that went unanswered hold NaN."""
        return self._ticks[: self._count]

    def reset(self, seed: int) -> None:
        self._core.reset(self._core.everyone, np.array([seed]))
        schedule(self._core.engine.queue, 0, 0, self._idle)

    def step(self) -> None:
        self._core.step(None)  # type: ignore[arg-type]  # under the queued commands

    def await_hello(self, port: Port, seconds: float) -> None:
        until = perf_counter() + seconds
        while (left := until - perf_counter()) > 0:
            if any(message and message.kind == Kind.HELLO for message in port.receive(left)):
                return
        raise TimeoutError(f"no client said hello on {port.address} within {seconds:g} s")

    def fly(self, port: Port, patience: float) -> bool:
        """Fly the episode. False if a client in lockstep fell silent for `patience` seconds."""
        core = self._core
        due = perf_counter()
        period = core.dt * (self._slow or 0.0)
        while not core.engine.end[0]:
            tick = self._count
            data = self._observation()
            self._sent_at[tick] = now = perf_counter()
            port.send(data)
            self._count += 1
            if self._slow is None:
                if not self._await_command(port, data, now + patience):
                    return False
            else:
                self._ticks["late_ms"][tick] = 1000 * (now - due)
                if now - due > period:  # catching up would charge our own stall to the client
                    self.overruns += 1
                    self.slipped_s += now - due
                    due = now
                due += period
                self._listen(port, due)
            self.step()
        return True

    def _observation(self) -> bytes:
        core = self._core
        values = core.observations[0]
        if self._preview and isinstance(core.task, SignalTask):
            values = np.append(values, core.task.coming(core.engine.clock, self._preview))
        return encode(Kind.OBSERVATION, self._count, self._time_us(self._count), 0, values)

    def _time_us(self, tick: int) -> int:
        return round(tick * self._core.dt * 1e6) % WRAP

    def _listen(self, port: Port, until: float) -> None:
        left = until - perf_counter()
        while True:
            messages = port.receive(max(left - SPIN_S, 0.0))
            now = perf_counter()
            for message in messages:
                self._take(message, now)
            if (left := until - now) <= 0:
                return

    def _await_command(self, port: Port, observation: bytes, until: float) -> bool:
        tick = self._count - 1
        while self._newest < tick and (left := until - perf_counter()) > 0:
            for message in port.receive(left):
                now = perf_counter()
                self._take(message, now)
                hello = message and message.kind == Kind.HELLO
                if hello and self._newest < tick and now - self._sent_at[tick] > REPEAT_S:
                    port.send(observation)
        return self._newest == tick

    def _take(self, message: Message | None, now: float) -> None:
        if message and message.kind == Kind.HELLO:
            return
        if fault := self._fault(message, now):
            self.ignored[fault] += 1
            return
        assert message is not None
        core = self._core
        tick = message.sequence
        per_ms = core.engine.sample_rate / 1000
        taken = tick * core.step_samples
        trip = 1000 * (now - self._sent_at[tick])
        # It cannot act on samples that are flown already. Whole microseconds survive the file.
        delay = max(trip / (self._slow or math.inf), (core.engine.clock[0] - taken) / per_ms)
        delay = math.floor(1000 * delay) / 1000
        due = max(next_sample(taken + delay * per_ms), core.engine.clock[0])
        schedule(core.engine.queue, 0, due, message.values)
        self._ticks[tick] = (self._ticks["late_ms"][tick], trip, message.busy_us / 1000, delay)
        self._newest = tick

    def _fault(self, message: Message | None, now: float) -> str | None:
        if (
            message is None
            or message.kind != Kind.COMMAND
            or len(message.values) != len(self._idle)
            or message.sequence >= self._count
            or message.time_us != self._time_us(message.sequence)
        ):
            return "malformed"
        if not np.isfinite(message.values).all():
            return "not_finite"
        if not math.isnan(self._ticks["delay_ms"][message.sequence]):
            return "doubled"
        waited = (now - self._sent_at[message.sequence]) / (self._slow or math.inf)
        flown = (self._count - 1 - message.sequence) * self._core.dt
        return "stale" if message.sequence < self._newest or max(waited, flown) > OLDEST_S else None

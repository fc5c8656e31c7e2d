"""Turn a batch's row buffer into episodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv.engine.ends import End
from flapenv.engine.layout import Block, Indices, Mask
from flapenv.envs.core import Core
from flapenv.envs.loop.clock import STAMPS
from flapenv.jit import kernel
from flapenv.tasks.running import END, REWARD, Scores
from flaplog import Episodes

MAX_BUFFER_BYTES = 4_000_000_000
_ROWS_AT_ONCE = 200_000  # converted together, which bounds the memory that their copies take


def engine_channels(core: Core) -> list[str]:
    """The channels of the engine's fields that are recorded by default."""
    engine, stepper = core.engine, core.engine.stepper
    corrected = stepper is not None and stepper.corrects_loads
    names = [
        name
        for name, channel in engine.layout.channels.items()
        if channel.field.logged or (corrected and name.startswith("residual_"))
        if name != "stroke_phase" or engine.action == "wingbeat"
    ]
    return names if stepper is None else list(stepper.channels(names))


class Tape:
    """Listens to a batch, and hands `sink` each episode of `envs` as soon as it is over.

    With `wait` they stay until `finish`, and so come in the order of the envs.
    """

    def __init__(
        self, core: Core, envs: Indices, sink: Callable[[Episodes], None], wait: bool = False
    ) -> None:
        self._core, self._envs, self._sink, self._wait = core, envs, sink, wait
        self.steps, engine = core.sample_limit + 1, core.engine
        goals = core.task.goal.channels if core.task.goal else {}
        rows = {name: engine.rows_of(name)[0] for name in engine_channels(core)}
        rows |= {name: engine.rows_of("goal")[axis] for name, axis in goals.items()}
        self._names, stored = list(rows), [*rows.values(), *engine.rows_of("action")]
        each = 4 * self.steps * (len(stored) + 1)
        if len(envs) * each > MAX_BUFFER_BYTES:
            raise ValueError(
                f"recording {len(envs):,} envs of {self.steps:,} rows needs "
                f"{len(envs) * each / 1e9:.1f} GB; the limit is {MAX_BUFFER_BYTES / 1e9:g} GB: "
                f"choose at most {MAX_BUFFER_BYTES // each:,} with envs=, or a shorter duration"
            )
        if any(isinstance(listener, Tape) for listener in core.listeners):
            raise ValueError("this env is being recorded already")
        self._slots = np.arange(len(envs))
        self._rewards = np.zeros((len(envs), self.steps), np.float32)
        # What the loop issued at each env step, and when that passed each stage.
        self._ticks = None
        if core.loop:
            width = len(engine.action_names) + len(STAMPS)
            self._ticks = np.zeros((len(envs), 1 - -core.sample_limit // core.step_samples, width))
        self._open = np.zeros(len(envs), bool)
        engine.keep_rows(envs, self.steps, stored)
        self.channels = list(self._episodes(self._slots[:0], "").channels)
        core.listeners.append(self)

    def attributes(self) -> dict[str, Any]:
        """What a dataset needs for its episodes to be flown again."""
        engine = self._core.engine
        return {
            "sample_period": engine.sample_period,
            "vehicle": engine.vehicles[self._envs[0]].model_dump(),
            "config": self._core.config,
        }

    def before_reset(self, mask: Mask) -> None:
        chosen = mask[self._envs]
        self.finish("reset", chosen)
        self._rewards[chosen] = 0
        self._open |= chosen

    def after_step(self) -> None:
        core = self._core
        ended = _note_rewards(core.engine.clock, self._envs, core.scores, self._rewards)
        if self._ticks is not None and (loop := self._core.loop):
            clocks = core.engine.clock[self._envs]
            tick = np.hstack([loop.issued[self._envs, 0], loop.stamps[self._envs]])
            self._ticks[self._slots, -(-clocks // self._core.step_samples)] = tick
        if ended and not self._wait:
            self.finish("", core.ended[self._envs])

    def finish(self, reason: str = "", chosen: Mask | bool = True) -> None:
        """Hand over the chosen open episodes, for `reason` or else for the engine's own."""
        slots = np.flatnonzero(self._open & chosen)
        self._open[slots] = False
        slots = slots[self._core.engine.clock[self._envs[slots]] > 0]  # never stepped
        size = max(1, _ROWS_AT_ONCE // self.steps)
        for first in range(0, len(slots), size):
            self._sink(self._episodes(slots[first : first + size], reason))

    def detach(self) -> None:
        if self in self._core.listeners:
            self._core.listeners.remove(self)
            self._core.engine.keep_rows(self._envs[:0], 1, [])

    def _episodes(self, slots: Indices, reason: str) -> Episodes:
        core, engine, envs = self._core, self._core.engine, self._envs[slots]
        # The sample at which a vehicle diverged is not a state.
        length = engine.clock[envs] + (engine.end[envs] != End.DIVERGED)
        rows, count = int(length.max(initial=1)), len(self._names)
        stored = engine.rows[slots, :rows]
        channels: dict[str, NDArray[Any]] = {
            **dict(zip(self._names, stored[..., :count].transpose(2, 0, 1).copy(), strict=True)),
            "action": stored[..., count:],
            "time": np.broadcast_to(np.arange(rows) * engine.sample_period, (len(slots), rows)),
            "reward": self._rewards[slots, :rows],
        }
        if self._ticks is not None:
            ticks = self._ticks[slots[:, None], -(-np.arange(rows) // core.step_samples)]
            ticks[..., -len(STAMPS) :] *= engine.sample_period
            names = [f"issued_{name}" for name in engine.action_names]
            names += [f"{stage}_time" for stage in STAMPS]
            channels.update(zip(names, np.moveaxis(ticks, 2, 0), strict=True))
        reasons = np.full(len(slots), reason) if reason else core.runner.end_names[engine.end[envs]]
        return Episodes(channels, length, reasons, core.seeds[envs])


@kernel
def _note_rewards(clock: Indices, envs: Indices, scores: Scores, rewards: Block) -> bool:
    """Each on its step's last row. True if any of these episodes has ended."""
    ended = False
    for slot in range(len(envs)):
        n = envs[slot]
        rewards[slot, clock[n]] += scores[n, REWARD]
        ended |= scores[n, END] != End.RUNNING.value
    return ended

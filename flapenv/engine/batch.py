"""A batch of vehicles in flight."""

import copy
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import checks, threads
from flapenv.engine import commands, step
from flapenv.engine import layout as row
from flapenv.engine.history import make_history
from flapenv.engine.layout import Block
from flapenv.engine.loads import Aerodynamics
from flapenv.engine.memory import Mask, Memory
from flapenv.engine.parameters import derive_all
from flapenv.engine.rows import RowBuffer
from flapenv.engine.stiffness import MAX_SUBSTEPS, Stiffen, choose_substeps
from flapenv.vehicles.vehicle import Vehicle

MOUNTS = ("free", "vertical", "fixed")
SAMPLES_PER_BEAT = 48
MAX_VEHICLES = 1_000_000
MAX_SAMPLES = 2**24 - 1  # in an episode: the clock is a float32
BLOCK_SAMPLES_PER_THREAD = 64  # with less work than this, waking a thread costs more than it saves


class Stepper:
    """Flies a batch one sample at a time. Plug-ins and other engines override some of this."""

    corrects_loads = False  # whether it adds to the blade elements, which a recording then keeps

    def check(self, actions: Block) -> None:
        """Raise if these actions cannot be flown."""

    def start(self, engine: "Engine", mask: Mask) -> None:
        """Take up the masked vehicles' new state, and leave their measured rows current."""
        engine.run(step.SENSE)

    def sample(self, engine: "Engine") -> None:
        engine.run(step.MOVE | step.SENSE)

    def accelerate(self, engine: "Engine") -> None:
        """Bring the state's rates up to date with the loads."""
        engine.run(step.ACCELERATE)

    def info(self) -> dict[str, NDArray[np.floating]]:
        """One number for each vehicle under each name, for the `info` of a step."""
        return {}

    def scene_positions(self, vehicle: int) -> NDArray[np.float64]:
        """The joints of whatever else is in this vehicle's world, for pictures."""
        return np.zeros(0)

    def channels(self, names: Iterable[str]) -> Iterable[str]:
        """Those of the row buffer's channels that hold true values under this stepper."""
        return names


@dataclass(frozen=True)
class Snapshot:
    flat: Block
    queue: Block
    stepper: Stepper | None


class Engine(Memory):
    """Steps any number of vehicles, which may all differ. One vehicle is a batch of one.

    The vehicles share the polar family and the sample rate, which by default gives the first one's
    nominal wingbeat 48 samples. `substeps` is physics steps a sample: by default the fewest that
    keep each vehicle stable.
    """

    def __init__(
        self,
        vehicles: Sequence[Vehicle],
        *,
        action: str = "wingbeat",
        mount: str = "free",
        sample_rate: float | None = None,
        substeps: int | None = None,
        threads: int | None = None,
        stiffen: Stiffen = None,
    ) -> None:
        checks.whole("the number of vehicles", len(vehicles), 1, MAX_VEHICLES)
        self.vehicles = tuple(vehicles)
        self.action = checks.one_of("action", action, commands.ACTION_NAMES)
        self.action_names = commands.ACTION_NAMES[action]
        self.mount = checks.one_of("mount", mount, MOUNTS)
        self.threads = _thread_count(threads)
        self.stepper: Stepper | None = None
        designs = list({id(vehicle): vehicle for vehicle in vehicles}.values())
        self.sample_rate = _sample_rate(designs, sample_rate)
        self.sample_period = 1 / self.sample_rate
        if len({design.wing.polar for design in designs}) > 1:
            raise ValueError("the vehicles of one batch must share a polar: revolving or attached")
        kind_of = {id(design): k for k, design in enumerate(designs)}
        kinds = np.array([kind_of[id(vehicle)] for vehicle in vehicles])
        super().__init__(designs, kinds, self.sample_rate)

        self.make_queue(2)
        self._clocks = self.origins + row.CLOCK
        self._action_shape = (self.size, len(self.action_names))
        self.keep_rows([], 1)
        self.history = make_history(0, 0)
        self.designs, self.kinds = designs, kinds
        self.set(row.SUBSTEPS, np.array(choose_substeps(designs, self.sample_rate, stiffen))[kinds])
        self.settle()
        if substeps is not None:
            self.set(row.SUBSTEPS, checks.whole("substeps", substeps, 1, MAX_SUBSTEPS))
        self.fill(row.STROKE_MODE, action == "wingbeat")
        self.fill(row.FREE, mount == "free")
        self.fill(row.SLIDING, mount == "vertical")
        derive_all(self.flat)

    def settle(self, angles: ArrayLike | None = None) -> None:
        """With the body held and the loads off, let the wings come to rest on their servos.

        They hold the four `angles`, or else the end of the nominal stroke. Each episode starts
        from this result, since repeating it would give the same.
        """
        if angles is not None:
            servos = self.get(row.SERVOS)
            pose = np.reshape(angles, (2, 2)) * [[1, 1], [-1, 1]]
            self.set(row.SETTLED, np.tile(np.clip(pose, servos[..., 3::6], servos[..., 4::6]), 2))
        self.restart(np.ones(self.size, bool))
        held = (row.MODEL, row.FREE, row.SLIDING, row.STROKE_MODE, row.STROKE)
        settings = {field: self.get(field) for field in held}
        still = np.zeros_like(settings[row.STROKE])
        still[..., 1:4:2] = self.get(row.COMMAND)
        for field, value in zip(held, (Aerodynamics.NONE, 0, 0, 1), strict=False):
            self.set(field, value)
        self.set(row.STROKE, still)
        self.run(step.SENSE)
        self.run(step.BEGIN | step.MOVE | step.EVALUATE, round(float(self.get(row.BEAT).max())))
        self.set(row.SETTLED, np.concatenate([self.get(row.ANGLES), self.get(row.COMMAND)], axis=2))
        for field, values in settings.items():
            self.set(field, values)

    def per_vehicle(self, quantity: Callable[[Vehicle], ArrayLike]) -> NDArray[np.float64]:
        return np.array([quantity(design) for design in self.designs], float).take(self.kinds, 0)

    def clock(self) -> NDArray[np.int64]:
        """Each vehicle's samples since its reset."""
        return self.flat.take(self._clocks).astype(np.int64)

    def make_queue(self, depth: int) -> None:
        """A new, empty queue, in which each vehicle can have `depth` actions waiting."""
        self.queue = np.zeros((self.size, depth, 1 + len(self.action_names)), np.float32)
        for field, value in ((row.QUEUE_HEAD, 0), (row.QUEUE_COUNT, 0), (row.QUEUE_DUE, np.inf)):
            self.fill(field, value)

    def keep_rows(self, vehicles: ArrayLike, capacity: int) -> None:
        """From now on keep the last `capacity` rows of these vehicles in `self.rows`."""
        chosen = np.asarray(vehicles, np.int64)
        residuals = self.stepper is not None and self.stepper.corrects_loads
        self.rows = RowBuffer(self.lanes, chosen, capacity, len(self.action_names), residuals)

    def restart(self, mask: Mask) -> None:
        """Put the masked vehicles at rest at the origin. Write their start, then call `launch`."""
        step.restart(self.flat, mask)

    def launch(self, mask: Mask) -> None:
        """Compute row 0 of the vehicles that were just restarted."""
        if self.stepper is None:
            self.run(step.SENSE | step.STORE)
        else:
            self.stepper.start(self, mask)
            self.run(step.STORE)

    def checked(self, actions: ArrayLike) -> Block:
        values = np.ascontiguousarray(actions, np.float32)
        if values.shape != self._action_shape:
            raise ValueError(
                f"actions must have shape {self._action_shape}, not {values.shape}: "
                f"one row an env, of {', '.join(self.action_names)}"
            )
        if (bad := commands.first_bad(values)) >= 0:
            column = int(np.isfinite(values[bad]).argmin())
            raise ValueError(
                f"the action {self.action_names[column]} of env {bad} is "
                f"{values[bad, column]}: actions must be finite, from -1 to 1"
            )
        if self.stepper is not None:
            self.stepper.check(values)
        return values

    def enqueue(self, actions: ArrayLike) -> None:
        """Give (n, actions) in [-1, 1] force from now on. Values beyond are clipped."""
        commands.enqueue(self.flat, self.queue, self.checked(actions))

    def advance(self, samples: int) -> None:
        """Fly `samples` samples. A vehicle whose episode ends stands still from that sample on."""
        if self.stepper is None:
            self.run(step.BEGIN | step.MOVE | step.SENSE | step.FINISH, samples)
        else:
            self.run(step.BEGIN, samples)
            self._fly(samples)

    def play(self, series: Block, last: NDArray[np.int64]) -> None:
        """Fly each vehicle to its own sample `last`, which the last of its `series` leads to."""
        count = series.shape[1]
        if count >= self.queue.shape[1]:
            self.make_queue(2 * count)
        self.run(step.BEGIN, 0)
        commands.enqueue_series(self.flat, self.queue, series, np.ascontiguousarray(last))
        self._fly(count)

    def _fly(self, samples: int) -> None:
        if self.stepper is None:
            self.run(step.MOVE | step.SENSE | step.FINISH, samples)
            return
        for _ in range(samples):
            self.stepper.sample(self)
            self.run(step.FINISH)

    def run(self, stages: int, samples: int = 1) -> None:
        """Run some of the stages in `step`, on as many threads as the work is worth."""
        arrays = self.flat, self.queue, self.rows.data, self.rows.slots, self.history
        blocks = self.block_count
        count = min(self.threads, blocks, blocks * samples // BLOCK_SAMPLES_PER_THREAD)
        if count < 2:
            step.run(*arrays, 0, blocks, samples, stages)
        else:
            threads.share(lambda a, b: step.run(*arrays, a, b, samples, stages), blocks, count)

    def save(self) -> Snapshot:
        """Everything that the future depends on: stroke phase, wake, wind and queue included."""
        return Snapshot(self.flat.copy(), self.queue.copy(), copy.deepcopy(self.stepper))

    def restore(self, saved: Snapshot, mask: Mask | None = None) -> None:
        if mask is None:
            self.flat[:], self.queue = saved.flat, saved.queue.copy()
            self.stepper = copy.deepcopy(saved.stepper)
        elif self.stepper is not None:
            raise ValueError("a batch with a plug-in can only be restored whole, without a mask")
        else:
            self.copy_from(saved.flat, mask)
            self.queue[mask] = saved.queue[mask]


def _thread_count(wanted: int | None) -> int:
    return threads.available() if wanted is None else checks.whole("threads", wanted, 1, 256)


def _sample_rate(designs: Sequence[Vehicle], wanted: float | None) -> float:
    nominal = SAMPLES_PER_BEAT * designs[0].stroke.frequency
    rate = nominal if wanted is None else checks.positive("sample_rate", wanted)
    for design in designs:
        if not 8 <= rate / design.stroke.frequency <= 100_000:
            raise ValueError(
                f"a sample_rate of {rate:g} Hz gives {design.name} "
                f"{rate / design.stroke.frequency:.3g} samples a wingbeat: choose 8 to 100,000"
            )
    return rate

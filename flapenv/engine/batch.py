"""A batch of vehicles in flight."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from flapenv import checks
from flapenv.arrays import Floats, Indices, Mask
from flapenv.compiler.library import LANES
from flapenv.engine import queue, step, wind
from flapenv.engine.backend import Backend, BladeElements
from flapenv.engine.layout import Block
from flapenv.engine.memory import NO_ACTIONS, Memory
from flapenv.engine.parameters import fill, tabulate
from flapenv.engine.schedule import (
    LAUNCH,
    NOTHING,
    IfRunning,
    Repeat,
    Schedule,
    Stage,
    integration,
    optional,
)
from flapenv.engine.stiffness import MAX_SUBSTEPS, Stiffen, choose_substeps
from flapenv.kernels import threads
from flapenv.vehicles.placeholder import Placeholder
from flapenv.vehicles.topology import ACTION_MODES
from flapenv.vehicles.vehicle import Vehicle

T = TypeVar("T")
MOUNTS = ("free", "vertical", "fixed")
SAMPLES_PER_BEAT = 48
# Commands ramp from sample to sample, which at half this rate would take over 2% off the lift.
MIN_SAMPLES_PER_BEAT = 24
MAX_SAMPLES_PER_BEAT = 100_000
MAX_VEHICLES = 1_000_000
MAX_SAMPLES = 2**24 - 1  # in an episode: the clock is a float32
# The stages that do nothing until a queue, wind, a task, a recording or a delay needs them.
_UNUSED_AT_FIRST = (
    "dequeue",
    "wind",
    "conditions",
    "goal",
    "judge",
    "store_row",
    "remember",
    "advance_history",
)
_RESTART = Schedule("restart", "conditions")
_BEGIN = Schedule("begin", "set_stop")
_BEGIN_ANEW = Schedule(_BEGIN, "take_actions")
_if_running = functools.cache(IfRunning)  # since building a schedule would slow each reset


class Saved(NamedTuple):
    """A copy of a batch, from `Engine.save`."""

    size: int
    blocks: Block
    queue: Block
    history: Block
    backend: Any


class Engine(Memory):
    """Steps any number of vehicles of one topology, whose numbers may all differ.

    By default the nominal wingbeat has 48 samples, and `substeps`, the physics steps in a sample,
    are the fewest that keep each vehicle stable and accurate.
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
        self.designs = list({id(vehicle): vehicle for vehicle in vehicles}.values())
        kind_of = {id(design): k for k, design in enumerate(self.designs)}
        self.kinds = np.array([kind_of[id(vehicle)] for vehicle in vehicles])
        self.mount = checks.one_of("mount", mount, MOUNTS)
        self.sample_rate = self._sample_rate(sample_rate)
        self.sample_period = 1 / self.sample_rate
        self.backend: Backend = BladeElements()
        self.common(lambda vehicle: [wing.polar for wing in vehicle.tree.topology.wings], "polar")
        topology = self.common(
            lambda vehicle: vehicle.tree.topology, "parts, in all but their numbers"
        )
        checks.one_of("action", action, ACTION_MODES)
        table = tabulate(self.designs, self.sample_rate)
        super().__init__(topology, len(vehicles), action, _thread_count(threads))
        if isinstance(self.designs[0], Placeholder):
            self.action_names = self.designs[0].logged.logged_commands
        fill(self, table, self.kinds)
        self.define(issue=f"issue_{action}", linkages=optional(topology.followers, "link_up"))
        self.define(store=Schedule("store_row", "remember"))
        self.define(**dict.fromkeys(_UNUSED_AT_FIRST, NOTHING))

        needed = choose_substeps(self.designs, table, self.sample_rate, stiffen)
        self.set_substeps(needed[self.kinds])
        self.settle()
        if substeps is not None:
            if checks.whole("substeps", substeps, 1, MAX_SUBSTEPS) < needed.max():
                raise ValueError(
                    f"{self.designs[needed.argmax()].name} needs at least {needed.max()} substeps "
                    f"to be stable and accurate at this sample rate, not {substeps}"
                )
            self.set_substeps(substeps)
        self.set("free", mount == "free")
        self.set("sliding", mount == "vertical")
        self._action_shape = (self.size, len(self.action_names))

    def common(self, quantity: Callable[[Vehicle], T], what: str, remedy: str = "") -> T:
        """The value of a quantity that all vehicles must have alike, or else a ValueError."""
        first, *others = self.designs
        for other in others:
            if quantity(other) != quantity(first):
                raise ValueError(
                    f"the vehicles of one batch must share their {what}, and {first.name!r} and "
                    f"{other.name!r} do not: {remedy and remedy + ', or '}fly them in separate envs"
                )
        return quantity(first)

    def per_vehicle(self, quantity: Callable[[Vehicle], ArrayLike]) -> Floats:
        """A quantity of each vehicle, worked out once for each design."""
        return np.array([quantity(design) for design in self.designs], float).take(self.kinds, 0)

    def _sample_rate(self, wanted: float | None) -> float:
        if wanted is None:
            remedy = "give one sample_rate and control_rate for all"
            return SAMPLES_PER_BEAT * self.common(lambda v: v.stroke.frequency, "frequency", remedy)
        rate = checks.positive("sample_rate", wanted)
        check_sample_rate(self.designs, rate)
        return rate

    def set_substeps(self, counts: ArrayLike) -> None:
        """Set the physics steps in a sample, for all vehicles or for each."""
        self.set("substeps", counts)
        self.define(integrate=integration(int(np.max(counts))))

    def settle(self, commands: ArrayLike | None = None) -> None:
        """With the body held and the loads off, let the servos come to rest.

        They hold these commands, or else the end of the nominal stroke. Each episode starts from
        this result, since repeating it would give the same.
        """
        topology = self.layout.topology
        angles = self.get("settled_angle")
        servos = topology.driven_by("servo")
        if commands is not None:
            commands = np.clip(commands, *self.get("command_limits").transpose(2, 0, 1))
            angles[:, servos] = commands[:, np.isin(topology.drives, servos)]
            self.set("settled_angle", angles)
            self.set("settled_command", commands)
        held = {name: self.get(name) for name in ("loaded", "free", "sliding")}
        for name in held:
            self.set(name, 0)
        self.restart(np.ones(self.size, bool))
        self.set("stop", self.get("beat").round())
        self.run("link_up", "rates")
        still = Repeat("hold", "integrate", "tick", "rates")
        self.run(still, samples=math.ceil(self.get("beat").max()))
        angles[:, servos] = self.get("angle")[:, servos]
        for name, values in (held | {"settled_angle": angles}).items():
            self.set(name, values)

    def make_queue(self, depth: int) -> None:
        """Make a new, empty queue, in which each vehicle can have `depth` actions waiting."""
        self.queue = queue.make_queue(self.size, depth, len(self.action_names))
        self.define(dequeue="take_queued")

    def follow(self, knots: Floats, pieces: Block) -> None:
        """Set the goal: from sample `knots[k]` on it is the cubic `pieces[n, k]`, or `[0, k]`."""
        self.knots = knots
        self.pieces = pieces
        self.define(goal=optional(len(pieces), "follow_goal"))

    def keep_rows(self, vehicles: Indices, capacity: int, stored: Sequence[int]) -> None:
        """Record the `stored` rows of these vehicles in `rows`: sample k at k % capacity."""
        self._status[step.RECORDED_AS] = -1
        self._status[step.RECORDED_AS, vehicles] = np.arange(len(vehicles))
        self.rows = np.zeros((len(vehicles), capacity, len(stored)), np.float32)
        self._point(step.STORED, stored)
        self.define(store_row=optional(len(vehicles), "copy_row"))

    def keep_history(self, rows: Sequence[int], samples: int) -> None:
        """Keep a ring of the last so many samples of these rows, for delayed sensors."""
        self.history = np.zeros((self.block_count, samples, LANES * len(rows)), np.float32)
        self._point(step.REMEMBERED, rows)
        self.define(remember="copy_history", advance_history="next_history_slot")

    def draw_wind(
        self, envs: Indices, seeds: Indices, steady: Floats, airspeed: Floats, setting: wind.Setting
    ) -> None:
        """Draw the wind of envs that are about to be restarted, each from its own seed.

        `setting` is the largest random wind, and the turbulence's intensity and length scale.
        """
        wind.draw(self.blocks, self.origins, envs, seeds, steady, airspeed, setting)

    def choose(self, mask: Mask) -> None:
        """Say which vehicles the next restart acts on, and empty their queues."""
        self._status[step.CHOSEN] = mask
        if len(self.queue):
            self.queue[mask, 0] = 0

    def restart(self, mask: Mask) -> None:
        """Put the masked vehicles at rest at the origin. Write their start, then call `launch`."""
        self.choose(mask)
        self.run("mark_chosen", _if_running(_RESTART))

    def launch(self, mask: Mask, then: Stage = NOTHING, start: Stage | None = None) -> None:
        """Compute row 0 of the vehicles that were just restarted, and then run `then`.

        With `start`, the stages that write their start, this restarts the chosen vehicles itself.
        """
        mark = NOTHING if start is None else "mark_chosen"
        place = ("linkages",) if start is None else (_RESTART, start, "linkages")
        sense = self.backend.start_schedule()
        if sense is not None:
            self.run(mark, _if_running(*place, sense, LAUNCH, then))
            return
        self.run(mark, _if_running(*place))
        self.backend.start(self, mask)
        self.run(_if_running(LAUNCH, then))

    def diverge(self, mask: Mask) -> None:
        """End these vehicles' episodes as `diverged`, for a backend that has failed on them.

        They end with the sample that is being flown or, from a backend's `start`, with the first.
        """
        self.set("failed", 1, np.flatnonzero(mask))

    def checked(self, actions: ArrayLike) -> Block:
        """The actions in single precision, or a ValueError that names what is wrong with them."""
        values = np.ascontiguousarray(actions, np.float32)
        if values.shape != self._action_shape:
            raise ValueError(
                f"actions must have shape {self._action_shape}, not {values.shape}: "
                f"one row an env, of {', '.join(self.action_names)}"
            )
        bad = queue.first_bad(values)
        if bad >= 0:
            column = int(np.isfinite(values[bad]).argmin())
            raise ValueError(
                f"the action {self.action_names[column]} of env {bad} is "
                f"{values[bad, column]}: actions must be finite, from -1 to 1"
            )
        return values

    def advance(
        self, samples: int, actions: ArrayLike | None = None, then: Stage = NOTHING, limit: int = 0
    ) -> None:
        """Fly an env step under new actions in [-1, 1], or else under those that are queued.

        A vehicle whose episode ends stands still from that sample on. With `limit`, only so many
        of the samples are flown, and `fly` goes on from there.
        """
        first = _BEGIN if actions is None else _BEGIN_ANEW
        given = NO_ACTIONS if actions is None else self.checked(actions)
        if limit:
            self.run(first, samples=samples, actions=given)
            self.fly(limit, then=then)
        else:
            self.fly(samples, first, then, given)

    def play(self, samples: int, last: Indices) -> None:
        """Fly each vehicle under its queued actions to its own sample `last`, within `samples`."""
        self.set("stop", last)
        self.fly(samples, first="begin")

    def fly(
        self,
        samples: int,
        first: Stage = NOTHING,
        then: Stage = NOTHING,
        actions: Block = NO_ACTIONS,
    ) -> None:
        """Run `first`, fly each vehicle to its `stop` or for `samples` samples, and run `then`."""
        flight = self.backend.schedule(self, samples)
        if flight is not None:
            self.run(first, flight, then, samples=samples, actions=actions)
            return
        self.run(first, samples=samples, actions=actions)
        self.backend.advance(self, samples)
        self.run(then)

    def copy_vehicle(self, source: "Engine", index: int) -> None:
        """Make every vehicle what one of another engine's is, which has the same fields."""
        block, lane = divmod(index, LANES)
        spread(source.blocks[block, :, lane, None].repeat(LANES, axis=1), 1, self.blocks)
        self.backend.restore(source.backend.save(), np.full(self.size, index))
        self.set("end", source.end[index])  # which stops the spare lanes again

    def save(self) -> Saved:
        """Copy all that the future depends on: stroke phase, wake, wind and queue included."""
        self.run()
        arrays = (self.blocks.copy(), self.queue.copy(), self.history.copy())
        return Saved(self.size, *arrays, self.backend.save())

    def restore(self, saved: Saved) -> None:
        """Go back to a `save` of as many vehicles, or of one, which every vehicle then becomes."""
        sources = np.arange(self.size) % saved.size
        self.backend.restore(saved.backend, sources)
        spread(saved.blocks, saved.size, self.blocks)
        if len(self.history):
            spread(saved.history, saved.size, self.history)
        if len(saved.queue):
            self.queue = saved.queue[sources]
        elif len(self.queue):
            self.queue[:] = 0
        self.run()
        if saved.size == 1:
            self.set("end", self.end.copy())  # which stops the spare lanes again


def check_sample_rate(designs: Sequence[Vehicle], rate: float) -> None:
    """Refuse a rate that gives any design too few or too many samples in a wingbeat."""
    for design in designs:
        beat = rate / design.stroke.frequency
        if not MIN_SAMPLES_PER_BEAT * (1 - 1e-6) <= beat <= MAX_SAMPLES_PER_BEAT:
            raise ValueError(
                f"a sample_rate of {rate:g} Hz gives {design.name} {beat:.3g} samples a "
                f"wingbeat: choose {MIN_SAMPLES_PER_BEAT} to {MAX_SAMPLES_PER_BEAT:,}, for "
                "fewer would change its lift. To act less often, lower control_rate"
            )


def spread(saved: Block, size: int, target: Block) -> None:
    """Copy blocks whole or, if they hold one vehicle, that one into every lane."""
    if size > 1:
        target[:] = saved
    elif len(target) > 1:
        spread(saved, size, target[:1])
        target[1:] = target[0]
    else:
        target.reshape(-1, LANES)[:] = saved.reshape(-1, LANES)[:, :1]


def _thread_count(wanted: int | None) -> int:
    return threads.available() if wanted is None else checks.whole("threads", wanted, 1, 256)

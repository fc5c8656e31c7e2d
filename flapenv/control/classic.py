"""A cycle-averaged linear-quadratic regulator with integral action, derived from trim."""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv import checks
from flapenv.control.protocol import BatchController, Floats
from flapenv.control.regulator import Design, Doubles, design
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.layout import Mask
from flapenv.engine.trim import trim
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import Core
from flapenv.jit import kernel
from flapenv.tasks.flight import Flight
from flapenv.vehicles.files import VehicleLike, load_vehicle


class ClassicController(BatchController):
    """Flies the "wingbeat" actions of FlapHover-v0, FlapCruise-v0 and FlapTrack-v0.

    It takes the trimmed flight's ripple from each observation, and acts on the mean of the last
    wingbeat. `gain` scales the cost of errors against effort. `vehicle` is the one that it is
    designed for: by default the env's first, before any randomisation. It refuses a vehicle that
    it cannot stabilise.
    """

    def __init__(self, core: Core, gain: float = 1.0, vehicle: VehicleLike | None = None) -> None:
        super().__init__(core)
        task, engine = core.task, core.engine
        if not isinstance(task, Flight) or engine.action != "wingbeat" or engine.mount != "free":
            raise ValueError(
                "the classic controller flies FlapHover-v0, FlapCruise-v0 and FlapTrack-v0, with "
                'action="wingbeat" and mount="free"'
            )
        nominal = engine.vehicles[0] if vehicle is None else load_vehicle(vehicle)
        if nominal.tree.form.action_names("wingbeat") != engine.action_names:
            raise ValueError(f"{nominal.name} does not take the actions of this env's vehicle")
        self.trim = trim(nominal, engine.common(task.speed, "speed"))
        names = core.observation_names
        states = [k for k, name in enumerate(BODY_STATES) if name in names]
        self._beats_per_step = core.dt / self.trim.linear.dt
        self._design = design(
            self.trim, states, checks.positive("gain", gain), self._beats_per_step
        )
        self._columns = np.array(
            [names.index(name) for name in [*np.take(BODY_STATES, states), "phase_sin"]]
        )
        window = max(1, round(1 / self._beats_per_step))
        self._recent = np.zeros((self.size, window, len(states)))
        self._memory = np.zeros((self.size, self._design.gain.shape[1]))  # as the gain's columns
        self._turns = np.zeros(self.size, np.int64)

    def act(self, observations: Floats, fresh: Mask) -> Floats:
        actions = np.empty((self.size, len(self._design.action)), np.float32)
        state = (self._recent, self._memory, self._turns)
        _act(
            self._design, self._columns, self._beats_per_step, observations, fresh, *state, actions
        )
        return actions

    def forward_pass(self) -> None:
        """The control law's own arithmetic for one env, which timing studies report."""
        self._design.gain.dot(self._memory[0])


@kernel
def _act(
    design: Design,
    columns: NDArray[np.int64],
    beats_per_step: float,
    observations: Floats,
    fresh: Mask,
    recent: Doubles,
    memory: Doubles,
    turns: NDArray[np.int64],
    actions: Floats,
) -> None:
    _, window, count = recent.shape
    for n in range(len(observations)):
        if fresh[n]:
            turns[n] = 0
            for k in range(memory.shape[1]):
                memory[n, k] = 0.0
        sin, cos = observations[n, columns[-1]], observations[n, columns[-1] + 1]
        place = (math.atan2(sin, cos) / (2 * math.pi) % 1) * SAMPLES_PER_BEAT
        before = min(int(place), SAMPLES_PER_BEAT - 1) if place > 0 else 0
        share, filled = place - before, min(turns[n] + 1, window)
        for k in range(count):
            ripple = (1 - share) * design.ripple[before, k] + share * design.ripple[before + 1, k]
            recent[n, turns[n] % window, k] = observations[n, columns[k]] - ripple
            total = 0.0
            for slot in range(filled):
                total += recent[n, slot, k]
            memory[n, k] = min(max(total / filled, -design.bound[k]), design.bound[k])
        turns[n] += 1
        largest = 0.0
        for index in range(actions.shape[1]):
            action = design.action[index]
            for k in range(memory.shape[1]):
                action -= design.gain[index, k] * memory[n, k]
            largest = max(largest, abs(action))
            actions[n, index] = min(max(action, -1.0), 1.0)
        for k in range(len(design.lagged)):
            index, at = design.lagged[k], count + len(design.integrated) + k
            change = actions[n, index] - design.action[index] - memory[n, at]
            memory[n, at] += (1 - design.fading[k]) * change
        if largest < 2:  # or else the integrals would wind up
            for k in range(len(design.integrated)):
                memory[n, count + k] += beats_per_step * memory[n, design.integrated[k]]

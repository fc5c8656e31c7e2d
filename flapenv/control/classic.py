"""A cycle-averaged linear-quadratic regulator with integral action, derived from trim."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_discrete_are

from flapenv import checks
from flapenv.control.protocol import BatchController, Floats
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.beatmap import BODY, BeatMap
from flapenv.engine.layout import Mask
from flapenv.engine.trim import NUDGE, CannotFly, Trim, trim
from flapenv.envs.core import Core
from flapenv.jit import kernel
from flapenv.tasks.flight import Flight
from flapenv.vehicles.files import VehicleLike, load_vehicle

Doubles = NDArray[np.float64]
STATES = [
    f"{name}_{axis}"
    for name in ("position_error", "velocity_error", "rotation", "angular_velocity")
    for axis in "xyz"
]
DESIGN_LOAD = 0.2  # of the vehicle's mass, added for the linear model
PHASES = 8  # at which the beat is linearised
# Bryson's rule, by our choice: these errors cost as much as a full action. Lengths are in wing
# lengths and times in sqrt(length / g), so that one set serves every size of vehicle.
COSTLY_ERROR = np.repeat([1.0, 1.0, 0.5, 2.0], 3)
INTEGRAL_TIME = 6.0
COSTLY_FREQUENCY = 0.5
MAX_POSITION_ERROR = 2.0  # a farther target is approached as if it were here


class Design(NamedTuple):
    action: Doubles  # at trim
    ripple: Doubles  # (49, states) of the trimmed flight, by phase from 0 to 2 pi
    gain: Doubles  # (actions, states + integrals)
    bound: Doubles  # (states,) on the errors
    integrated: NDArray[np.int64]  # the states whose errors are summed


class ClassicController(BatchController):
    """Flies the "wingbeat" actions of FlapHover-v0, FlapCruise-v0 and FlapTrack-v0.

    It takes the trimmed flight's ripple from each observation, and acts on the mean of the last
    wingbeat. `gain` scales the cost of errors against effort. `vehicle` is the one that it is
    designed for: by default the env's first, before any randomisation.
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
        self.trim = trim(nominal, engine.common(task.speed, "speed"))
        names = core.observation_names
        states = [k for k, name in enumerate(STATES) if name in names]
        self._design = design(self.trim, states, checks.positive("gain", gain))
        self._columns = np.array(
            [names.index(name) for name in [*np.take(STATES, states), "phase_sin"]]
        )
        self._beats_per_step = core.dt * self.trim.stroke["frequency"]
        window = max(1, round(1 / self._beats_per_step))
        self._recent = np.zeros((self.size, window, len(states)))
        self._memory = np.zeros((self.size, self._design.gain.shape[1]))  # mean errors, integrals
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


def averaged_model(flight: Trim) -> tuple[Doubles, Doubles]:
    """How a beat carries the body's errors and the action's, averaged over where it starts."""
    beat, action = BeatMap(flight.vehicle), flight.action.astype(float)
    sizes = NUDGE * np.append(beat.scale[:BODY], np.ones(len(action)))
    nudges = np.vstack([np.diag(sizes), -np.diag(sizes)])
    total = np.zeros((len(sizes), BODY))
    for start in range(0, SAMPLES_PER_BEAT, SAMPLES_PER_BEAT // PHASES):
        states = np.tile(flight.orbit[start], (len(nudges), 1))
        states[:, :3] = 0
        states[:, :BODY] += nudges[:, :BODY]
        actions = action + nudges[:, BODY:]
        ends = beat(states, actions, start)[:, :BODY]
        ends[:, 0] -= flight.speed * beat.period(actions)
        up, down = np.split(ends, 2)
        total += (up - down) / (2 * PHASES * sizes[:, None])
    return total[:BODY].T, total[BODY:].T


def _loaded(flight: Trim) -> Trim:
    """Wings respond least when they carry most, so a design for that serves the lighter too."""
    vehicle = flight.vehicle
    heavier = vehicle.replace(body={"mass": vehicle.body.mass + DESIGN_LOAD * vehicle.mass})
    try:
        return trim(heavier, flight.speed)
    except CannotFly:
        return flight


def design(flight: Trim, states: list[int], gain: float) -> Design:
    length, period = flight.vehicle.wing.length, 1 / flight.stroke["frequency"]
    time = math.sqrt(length / (flight.vehicle.air.gravity or 9.81))
    costly = (COSTLY_ERROR * np.repeat([length, length / time, 1, 1 / time], 3))[states]
    # Whatever must end at zero: position and, in hover, heading; or else height, speed and heading.
    held = [2, 3, 8] if 0 not in states else [0, 1, 2] if flight.speed else [0, 1, 2, 8]
    integrated = np.array([states.index(k) for k in held])
    count, total = len(states), len(states) + len(held)

    carry, push = averaged_model(_loaded(flight))
    a, b = np.eye(total), np.zeros((total, push.shape[1]))
    a[:count, :count], b[:count] = carry[np.ix_(states, states)], push[states]
    a[np.arange(count, total), integrated] = 1
    unit = np.append(costly, costly[integrated] * INTEGRAL_TIME * time / period)
    a, b = a * unit / unit[:, None], b / unit[:, None]
    effort = np.diag([COSTLY_FREQUENCY**-2, *np.ones(b.shape[1] - 1)]) / gain**2
    try:
        cost = solve_discrete_are(a, b, np.eye(total), effort)
    except np.linalg.LinAlgError:
        name = flight.vehicle.name
        raise ValueError(f"{name}'s stroke.authority cannot control all of its motions") from None
    feedback = np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a) / unit

    ripple = flight.orbit[:, :BODY].copy()
    ripple[:, 0] -= flight.speed * period * np.arange(SAMPLES_PER_BEAT) / SAMPLES_PER_BEAT
    ripple[:, :3] -= ripple[:, :3].mean(axis=0)
    ripple[:, 3] -= flight.speed
    by_phase = (np.arange(SAMPLES_PER_BEAT + 1) - SAMPLES_PER_BEAT // 4) % SAMPLES_PER_BEAT
    bound = np.where(np.array(states) < 3, MAX_POSITION_ERROR * length, np.inf)
    ripple = np.ascontiguousarray(ripple[by_phase][:, states])
    return Design(flight.action.astype(float), ripple, feedback, bound, integrated)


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
        if largest < 2:  # or else the integrals would wind up
            for k in range(len(design.integrated)):
                memory[n, count + k] += beats_per_step * memory[n, design.integrated[k]]

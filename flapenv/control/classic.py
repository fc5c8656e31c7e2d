"""A cycle-averaged linear-quadratic regulator with integral action, derived from trim."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from flapenv import checks
from flapenv.control.protocol import BatchController, Floats
from flapenv.control.regulator import Design, Doubles, Regulator, regulators
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.engine.layout import Mask
from flapenv.engine.state import product, quaternion
from flapenv.engine.trim import Trim, trim
from flapenv.engine.trim.beat import BODY, YAW
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import Core
from flapenv.jit import kernel
from flapenv.tasks.flight import Flight
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle

# Our choices. The first of these factors on the gain that passes its trial flights is used.
BOLDNESS = (1.0, 0.5, 0.25, 0.12, 0.06, 2.0, 4.0)
GAIN_MARGIN = 1.5
TRIALS, TRIAL_ERROR = 8, 0.2  # from this share of each costly error
TRIAL_TIME, TRIAL_BEATS = 30.0, 30  # in the regulator's own time, and at least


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
        states = tuple(k for k, name in enumerate(BODY_STATES) if name in names)
        gain, beats_per_step = checks.positive("gain", gain), core.dt / self.trim.linear.dt
        regulator, boldness = _choose(nominal, self.trim.speed, states)
        columns = [names.index(name) for name in [*np.take(BODY_STATES, states), "phase_sin"]]
        design = regulator.design(gain * boldness, beats_per_step)
        self.law = Law(design, columns, beats_per_step, self.size)

    def act(self, observations: Floats, fresh: Mask) -> Floats:
        return self.law(observations, fresh)

    def forward_pass(self) -> None:
        """The control law's own arithmetic for one env, which timing studies report."""
        self.law.design.gain.dot(self.law.memory[0])


class Law:
    """A design at work. `columns` are the observations of its states, then of the phase's sine."""

    def __init__(
        self, design: Design, columns: list[int], beats_per_step: float, size: int
    ) -> None:
        self.design, self.columns, self.beats_per_step = design, np.array(columns), beats_per_step
        self.recent = np.zeros((size, max(1, round(1 / beats_per_step)), len(design.bound)))
        self.memory = np.zeros((size, design.gain.shape[1]))  # as the gain's columns
        self.turns = np.zeros(size, np.int64)

    def __call__(self, observations: Floats, fresh: Mask) -> Floats:
        actions = np.empty((len(observations), len(self.design.action)), np.float32)
        state = (self.recent, self.memory, self.turns)
        _act(self.design, self.columns, self.beats_per_step, observations, fresh, *state, actions)
        return actions


@functools.lru_cache(maxsize=32)
def _choose(vehicle: Vehicle, speed: float, states: tuple[int, ...]) -> tuple[Regulator, float]:
    """It is the vehicle that is judged, at two steps a beat: not a user's gain or timing."""
    flight, engine = trim(vehicle, speed), Engine([vehicle] * 2 * TRIALS, threads=1)
    found = regulators(flight, list(states))
    for boldness, regulator in itertools.product(BOLDNESS, found):
        if _holds(engine, flight, regulator, boldness, list(states)):
            return regulator, boldness
    reasons = ["in trial flights a small disturbance grew at every gain", *flight.limits]
    raise found[0].refusal("; ".join(reasons))


def _holds(
    engine: Engine, flight: Trim, regulator: Regulator, gain: float, states: list[int]
) -> bool:
    """Whether small disturbances die away, also if the feedback is stronger by the margin."""
    beats_per_step = 1 / (2 * flight.vehicle.stroke.frequency * flight.linear.dt)
    design = regulator.design(gain, beats_per_step)
    laws = [
        Law(design._replace(gain=k * design.gain), [*states, BODY], beats_per_step, TRIALS)
        for k in (1, GAIN_MARGIN)
    ]
    signs = np.tile(hadamard(16)[1 : 1 + TRIALS, 4 : 4 + 9], (2, 1))
    position, velocity, turn = np.split(TRIAL_ERROR * regulator.costly[:9] * signs, 3, axis=1)
    start, everyone = flight.start, np.ones(engine.size, bool)
    start["attitude"] = product(quaternion(turn), np.tile(start["attitude"], (engine.size, 1)))
    start |= {"position": position, "velocity": start["velocity"] + velocity}
    engine.restart(everyone)
    for name, values in (start | {"set_point": start["command"]}).items():
        engine.set(name, values)
    engine.launch(everyone)
    steps = round(max(TRIAL_TIME * regulator.time / flight.linear.dt, TRIAL_BEATS) / beats_per_step)
    judged = [n for n, k in enumerate(states) if k < YAW or (k == YAW and regulator.holds_heading)]
    state, errors, course = engine.state(), [], np.array([flight.speed, 0, 0])
    for step in range(steps):
        seen = [
            state.position - np.outer(state.time, course),
            state.velocity - course,
            state.rotation,
        ]
        seen += [state.angular_velocity, np.sin(state.stroke_phase), np.cos(state.stroke_phase)]
        halves = np.split(np.column_stack(seen).astype(np.float32), 2)
        actions = [
            law(half, everyone & (step == 0)) for law, half in zip(laws, halves, strict=True)
        ]
        engine.advance(SAMPLES_PER_BEAT // 2, np.vstack(actions))
        errors.append(np.vstack([law.memory[:, judged] for law in laws]))
        if engine.end.any() or np.abs(state.rotation[:, 0]).max() > math.pi / 2:
            return False
    late = np.array(errors[-steps // 4 :]) / regulator.costly[states][judged]
    return bool(np.sqrt(np.mean(late**2, axis=(0, 2))).max() < TRIAL_ERROR)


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

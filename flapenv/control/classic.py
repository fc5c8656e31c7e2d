"""A cycle-averaged linear-quadratic regulator with integral action, derived from trim."""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import hadamard

from flapenv import checks
from flapenv.arrays import Floats, Mask, Singles
from flapenv.control.observer import Observer
from flapenv.control.protocol import BatchController
from flapenv.control.regulator import Design, Regulator, regulators
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.engine.state import product, quaternion
from flapenv.engine.trim import Trim, trim
from flapenv.engine.trim.beat import BODY, YAW
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import Core
from flapenv.kernels.jit import inline, kernel
from flapenv.tasks.attitude import Attitude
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
    it cannot stabilise. On FlapAttitude-v0 it acts on what an observer makes of the IMU.
    """

    def __init__(self, core: Core, gain: float = 1.0, vehicle: VehicleLike | None = None) -> None:
        super().__init__(core)
        task, engine = core.task, core.engine
        if not isinstance(task, Flight) or engine.action != "wingbeat" or engine.mount != "free":
            raise ValueError(
                "the classic controller flies FlapHover-v0, FlapCruise-v0, FlapTrack-v0 and "
                'FlapAttitude-v0, with action="wingbeat" and mount="free"'
            )
        nominal = engine.vehicles[0] if vehicle is None else load_vehicle(vehicle)
        if nominal.tree.form.action_names("wingbeat") != engine.action_names:
            raise ValueError(f"{nominal.name} does not take the actions of this env's vehicle")
        self.trim = trim(nominal, engine.common(task.speed, "speed"))
        names, self.observer = core.observation_names, None
        if isinstance(task, Attitude):
            self.observer = Observer(self.trim, core.dt, self.size)
            names = Observer.names
        states = tuple(k for k, name in enumerate(BODY_STATES) if name in names)
        gain, beats_per_step = checks.positive("gain", gain), core.dt / self.trim.linear.dt
        regulator, boldness = _choose(nominal, self.trim.speed, states)
        columns = [names.index(name) for name in [*np.take(BODY_STATES, states), "phase_sin"]]
        design = regulator.design(gain * boldness, beats_per_step)
        if self.observer:  # an IMU does not tell the stroke's phase
            design = design._replace(ripple=0 * design.ripple)
        self.law = Law(design, columns, beats_per_step, self.size)

    def act(self, observations: Singles, fresh: Mask) -> Singles:
        if not self.observer:
            return self.law(observations, fresh)
        self.observer.last[:] = actions = self.law(self.observer(observations, fresh), fresh)
        return actions

    def forward_pass(self) -> None:
        """The control law's own arithmetic for one env, which timing studies report."""
        self.law.design.gain.dot(self.law.memory[0, :-1])


class Law:
    """A design at work. `columns` are the observations of its states, then of the phase's sine."""

    def __init__(
        self, design: Design, columns: list[int], beats_per_step: float, size: int
    ) -> None:
        self.design, self.columns, self.beats_per_step = design, np.array(columns), beats_per_step
        self.recent = np.zeros((size, max(1, round(1 / beats_per_step)), len(design.bound)))
        # As the gain's columns, and then how many of `recent` are filled.
        self.memory = np.zeros((size, design.gain.shape[1] + 1))

    def __call__(self, observations: Singles, fresh: Mask) -> Singles:
        actions = np.empty((len(observations), len(self.design.action)), np.float32)
        state = (self.recent, self.memory)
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


@inline
def regulate(
    design: Design,
    columns: NDArray[np.int64],
    beats_per_step: float,
    observation: Singles,
    recent: Floats,
    memory: Floats,
    action: Singles,
) -> None:
    """One vehicle's step, from a `recent` and a `memory` that begin at zero.

    `flapenv embed` runs this on symbols to write its C, so it must not branch on a value.
    """
    window, count, last = len(recent), recent.shape[1], len(memory) - 1
    turn = math.atan2(observation[columns[-1]], observation[columns[-1] + 1]) / (2 * math.pi)
    place = (turn - np.floor(turn)) * SAMPLES_PER_BEAT
    before = int(min(SAMPLES_PER_BEAT - 1.0, max(0.0, place)))
    share, memory[last] = place - before, min(memory[last] + 1, window)
    for k in range(count):
        ripple = (1 - share) * design.ripple[before, k] + share * design.ripple[before + 1, k]
        total = newest = observation[columns[k]] - ripple
        for slot in range(window - 1, 0, -1):
            recent[slot, k] = recent[slot - 1, k]
            total += recent[slot, k]
        recent[0, k] = newest
        memory[k] = min(max(total / memory[last], -design.bound[k]), design.bound[k])
    largest = 0.0
    for index in range(len(action)):
        wanted = design.action[index]
        for k in range(last):
            wanted -= design.gain[index, k] * memory[k]
        largest = max(largest, abs(wanted))
        action[index] = min(max(wanted, -1.0), 1.0)
    for k in range(len(design.lagged)):
        index, at = design.lagged[k], count + len(design.integrated) + k
        memory[at] += (1 - design.fading[k]) * (action[index] - design.action[index] - memory[at])
    for k in range(len(design.integrated)):  # beyond twice their range, these would wind up
        memory[count + k] += (largest < 2) * beats_per_step * memory[design.integrated[k]]


@kernel
def _act(
    design: Design,
    columns: NDArray[np.int64],
    beats_per_step: float,
    observations: Singles,
    fresh: Mask,
    recent: Floats,
    memory: Floats,
    actions: Singles,
) -> None:
    for n in range(len(observations)):
        if fresh[n]:
            recent[n] = 0.0
            memory[n] = 0.0
        regulate(design, columns, beats_per_step, observations[n], recent[n], memory[n], actions[n])

"""A cycle-averaged linear-quadratic regulator with integral action, derived from trim."""

import collections
import contextlib
import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
from scipy.linalg import hadamard

from flapenv import checks
from flapenv.arrays import Indices, Mask, Singles
from flapenv.control.law import Law
from flapenv.control.observer import ImuObserver
from flapenv.control.protocol import BatchController
from flapenv.control.refinement import GAIN_MARGIN
from flapenv.control.regulator import FREEDOMS, Regulator, regulators
from flapenv.engine.batch import Engine
from flapenv.engine.load_surrogate import LoadSurrogate
from flapenv.engine.state import product, quaternion
from flapenv.engine.trim import CannotFly, Trim, trim
from flapenv.engine.trim.beat import BODY, YAW
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import BatchedEnv
from flapenv.tasks.attitude import Attitude
from flapenv.tasks.flight import Flight
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle

# Our choices. The first of these factors on the gain that passes its trial flights is used.
GAIN_FACTORS = (1.0, 0.5, 0.25, 0.12, 0.06, 2.0, 4.0)
TRIALS = 8
TRIAL_ERROR = 0.2  # trials start from this share of each costly error
TRIAL_TIME = 30.0  # in the regulator's own time
TRIAL_BEATS = 30  # at least


class ClassicController(BatchController):
    """Flies the "wingbeat" actions of FlapHover-v0, FlapCruise-v0 and FlapTrack-v0.

    It takes the trimmed flight's ripple from each observation, and acts on the mean of the last
    wingbeat. `gain` scales the cost of errors against effort. It is designed for each of the env's
    vehicles, before any randomisation, or else for `vehicle`. The design is on the load model
    `surrogate`, or on the env's if it flies one, and otherwise, or if that fails, on the blade
    elements. It holds what the actions can hold, warns of what it leaves free, and refuses a
    vehicle that would tumble. On FlapAttitude-v0 it acts on an observer's estimates.

    Attributes:
        free: What it leaves free in any of its vehicles, such as ("heading",).
        trim: The trimmed flight of the first env.
        trimmed_actions: (envs, actions), each env's action at its trim.
    """

    def __init__(
        self,
        core: BatchedEnv,
        gain: float = 1.0,
        vehicle: VehicleLike | None = None,
        surrogate: LoadSurrogate | None = None,
    ) -> None:
        super().__init__(core)
        task, engine = core.task, core.engine
        if not isinstance(task, Flight) or engine.action != "wingbeat" or engine.mount != "free":
            raise ValueError(
                "the classic controller flies FlapHover-v0, FlapCruise-v0, FlapTrack-v0 and "
                'FlapAttitude-v0, with action="wingbeat" and mount="free"'
            )
        gain = checks.positive("gain", gain)
        nominal = None if vehicle is None else load_vehicle(vehicle)
        if nominal and nominal.tree.topology.action_names("wingbeat") != engine.action_names:
            raise ValueError(f"{nominal.name} does not take the actions of this env's vehicle")
        envs_of = collections.defaultdict[tuple[Vehicle, float], list[int]](list)
        for kind, design in enumerate(engine.designs):
            envs = np.flatnonzero(engine.kinds == kind).tolist()
            envs_of[nominal or design, task.speed(design)].extend(envs)
        loads = surrogate or engine.backend.load_surrogate
        self.groups = [
            _group(core, np.sort(envs), design, speed, loads, gain)
            for (design, speed), envs in envs_of.items()
        ]
        self.trim = self.groups[0].trim
        self.trimmed_actions = np.empty((self.size, len(engine.action_names)), np.float32)
        for group in self.groups:
            self.trimmed_actions[group.envs] = group.trim.action
        self.free = tuple(dict.fromkeys(name for group in self.groups for name in group.free))
        if self.free:
            name = next(group.trim.vehicle.name for group in self.groups if group.free)
            warnings.warn(
                f"the classic controller leaves free the {' and the '.join(self.free)} of {name}, "
                "which its actions cannot hold",
                stacklevel=2,
            )

    def act(self, observations: Singles, fresh: Mask) -> Singles:
        if len(self.groups) == 1:
            return self.groups[0].act(observations, fresh)
        actions = np.empty_like(self.trimmed_actions)
        for group in self.groups:
            actions[group.envs] = group.act(observations[group.envs], fresh[group.envs])
        return actions

    def forward_pass(self) -> None:
        """The control law's own arithmetic for one env, which timing studies report."""
        law = self.groups[0].law
        law.design.gain.dot(law.memory[0, :-1])


def _group(
    core: BatchedEnv,
    envs: Indices,
    vehicle: Vehicle,
    speed: float,
    loads: LoadSurrogate | None,
    gain: float,
) -> "Group":
    """Designed on the load model or, if that fails, as it would be for the model's own truth."""
    try:
        return Group(core, envs, _trim(vehicle, speed, loads), gain)
    except ValueError as error:
        if loads is None:
            raise
        group = Group(core, envs, _trim(vehicle, speed, None), gain)
        warnings.warn(
            f"the classic controller is designed on the blade elements, and may not hold "
            f"{vehicle.name}, since the design on its load model failed: {error}",
            stacklevel=3,
        )
        return group


def _trim(vehicle: Vehicle, speed: float, loads: LoadSurrogate | None) -> Trim:
    try:
        return trim(vehicle, speed, load_surrogate=loads)
    except CannotFly as error:
        if speed or not vehicle.stroke.speed:
            raise
        advice = f"Its file has it fly at {vehicle.stroke.speed:g} m/s, which is the task cruise"
        raise CannotFly(f"{error}. {advice}") from None


class Group:
    """The envs that share one trimmed flight, with the law and the observer designed on it."""

    def __init__(self, core: BatchedEnv, envs: Indices, flight: Trim, gain: float) -> None:
        self.envs = envs
        self.trim = flight
        has_only_imu = isinstance(core.task, Attitude)
        self.observer = ImuObserver(flight, core.dt, len(envs)) if has_only_imu else None
        names = ImuObserver.names if has_only_imu else core.observation_names
        states = tuple(k for k, name in enumerate(BODY_STATES) if name in names)
        loads: Any = flight.load_surrogate  # hashable, which its protocol cannot say
        regulator, factor = _choose(flight.vehicle, flight.speed, loads, states)
        self.free = [name for state, name in FREEDOMS.items() if state in regulator.free]
        beats_per_step = core.dt / flight.linear.dt
        design = regulator.design(gain * factor, beats_per_step)
        if has_only_imu:  # which does not tell the stroke's phase
            design = design._replace(ripple=0 * design.ripple)
        columns = [names.index(name) for name in [*np.take(BODY_STATES, states), "phase_sin"]]
        self.law = Law(design, columns, beats_per_step, len(envs))

    def act(self, observations: Singles, fresh: Mask) -> Singles:
        if not self.observer:
            return self.law(observations, fresh)
        actions = self.law(self.observer(observations, fresh), fresh)
        self.observer.last[:] = actions
        return actions


@functools.lru_cache(maxsize=32)
def _choose(
    vehicle: Vehicle, speed: float, loads: LoadSurrogate | None, states: tuple[int, ...]
) -> tuple[Regulator, float]:
    """The first regulator and factor on its gain that hold the vehicle in trial flights.

    It is the vehicle that is judged, at two steps a beat: not a user's gain or timing.
    """
    flight = trim(vehicle, speed, load_surrogate=loads)
    sample_rate = 1 / loads.sample_period if loads else None
    engine = Engine([vehicle] * 2 * TRIALS, sample_rate=sample_rate, threads=1)
    if loads:
        engine.backend = loads.attach(engine)
    found = regulators(flight, list(states))
    attempts = [found]
    if YAW not in found[0].ignored:  # it may be the heading alone that asks too much
        with contextlib.suppress(ValueError):
            attempts.append(regulators(flight, list(states), [*found[0].ignored, YAW]))
    for candidates in attempts:
        for factor, regulator in itertools.product(GAIN_FACTORS, candidates):
            if _holds(engine, flight, regulator, factor, list(states)):
                return regulator, factor
    reasons = ["in trial flights a small disturbance grew at every gain", *flight.limits]
    raise found[0].refusal("; ".join(reasons))


def _holds(
    engine: Engine, flight: Trim, regulator: Regulator, gain: float, states: list[int]
) -> bool:
    """Whether small disturbances die away, also if the feedback is stronger by the margin."""
    step_samples = round(engine.sample_rate / (2 * flight.vehicle.stroke.frequency))
    beats_per_step = step_samples * engine.sample_period / flight.linear.dt
    design = regulator.design(gain, beats_per_step)
    laws = [
        Law(design._replace(gain=k * design.gain), [*states, BODY], beats_per_step, TRIALS)
        for k in (1, GAIN_MARGIN)
    ]
    _launch_disturbed(engine, flight, regulator)
    steps = round(max(TRIAL_TIME * regulator.time / flight.linear.dt, TRIAL_BEATS) / beats_per_step)
    judged = [n for n, k in enumerate(states) if k <= YAW and k not in regulator.free]
    state = engine.state()
    course = np.array([flight.speed, 0, 0])
    errors = []
    for step in range(steps):
        seen = [
            state.position - np.outer(state.time, course),
            state.velocity - course,
            state.rotation,
            state.angular_velocity,
            np.sin(state.stroke_phase),
            np.cos(state.stroke_phase),
        ]
        halves = np.split(np.column_stack(seen).astype(np.float32), 2)
        fresh = np.full(TRIALS, step == 0)
        actions = [law(half, fresh) for law, half in zip(laws, halves, strict=True)]
        engine.advance(step_samples, np.vstack(actions))
        errors.append(np.vstack([law.memory[:, judged] for law in laws]))
        if engine.end.any() or np.abs(state.rotation[:, 0]).max() > math.pi / 2:
            return False
    late = np.array(errors[-steps // 4 :]) / regulator.costly[states][judged]
    return bool(np.sqrt(np.mean(late**2, axis=(0, 2))).max() < TRIAL_ERROR)


def _launch_disturbed(engine: Engine, flight: Trim, regulator: Regulator) -> None:
    """Start the trimmed flight, off its course by errors whose signs differ between trials."""
    signs = np.tile(hadamard(16)[1 : 1 + TRIALS, 4 : 4 + 9], (2, 1))
    position, velocity, turn = np.split(TRIAL_ERROR * regulator.costly[:9] * signs, 3, axis=1)
    start = flight.start
    start["attitude"] = product(quaternion(turn), np.tile(start["attitude"], (engine.size, 1)))
    start |= {"position": position, "velocity": start["velocity"] + velocity}
    everyone = np.ones(engine.size, bool)
    engine.restart(everyone)
    for name, values in (start | {"set_point": start["command"]}).items():
        engine.set(name, values)
    engine.launch(everyone)

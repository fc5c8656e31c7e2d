"""The delay at which small motions about the trimmed flight begin to grow.

The plant is the trim's linearisation over each eighth of a beat, since the beat's mean model alone
understates the margin by up to a fifth. The controller's model is read from its response to
small impulses, so a user's own is served as ours is.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq

from flapenv.arrays import Floats
from flapenv.engine.trim import CannotFly, Trim, trim
from flapenv.engine.trim.beat import BODY
from flapenv.engine.trim.stability import PARTS
from flapenv.tasks.flight import Flight
from flapenv.timing.building import make_controller, make_env
from flapenv.timing.experiment import Experiment
from flapenv.timing.study import Point

DIFFERENCE_STEP = 0.005  # in wing lengths, sqrt(wing length / g) and radians
MEMORY_STEPS = 128  # within which a controller's response to an impulse must settle
NEGLIGIBLE = 2e-6  # of an action: a little over single precision
MAX_STEPS = 48  # of delay
SLOWEST = 4e-3  # a beat's growth, or its turn in radians, under which a motion counts as neutral
STEP_TOLERANCE = 0.1  # by which an env step may differ from a whole number of eighths


def linear_margin(experiment: Experiment, age_ms: float) -> float | None:
    """Milliseconds that can be added to a command's age of `age_ms`, on the nominal vehicle.

    The plant is the env's load model, if it flies one, or else the blade elements.

    None if the loop is unstable already, or has no such model: another task than hover, cruise or
    track, an `aero` plug-in, a predictor, chunks, a step that is no whole number of eighths of a
    beat, or a controller that reads more than the body's motion.
    """
    study = experiment.study
    settings = experiment.settings
    loop = study.loop_at(settings, Point(0.0))
    env = make_env(study, settings, [loop])
    engine = env.core.engine
    task = env.core.task
    loads = engine.backend.load_surrogate
    if (
        not isinstance(task, Flight)
        or type(task).observe is not Flight.observe
        or (engine.action, engine.mount) != ("wingbeat", "free")
        or (engine.backend.corrects_loads and loads is None)
        or settings.predictor
        or experiment.plans_ahead
        or not math.isclose(loop.period_ms or 1000 * env.dt, 1000 * env.dt, rel_tol=0.02)
        or not math.isfinite(age_ms)
    ):
        return None
    try:
        flight = trim(env.vehicle, task.speed(env.vehicle), load_surrogate=loads)
    except CannotFly:
        return None
    if flight.modes is None:
        return None
    parts = PARTS * env.dt / flight.linear.dt
    response = _impulse_response(experiment, flight, env.observation_names, env.dt)
    if response is None or abs(parts - round(parts)) > STEP_TOLERANCE * parts:
        return None
    closed = _SampledLoop(flight, response, round(parts))
    delay = age_ms / 1000
    if closed.growth(delay) > 0 or np.abs(closed.multipliers(delay, 0)).max() > 1 + SLOWEST * parts:
        return None
    while delay < MAX_STEPS * env.dt:
        stable = delay
        # In small steps, since a range of delays can be unstable between stable ones.
        delay += max(flight.linear.dt / PARTS / 4, delay / 30)
        if closed.growth(delay) > 0:
            return 1000 * float(brentq(closed.growth, stable, delay, xtol=1e-5)) - age_ms
    return None


def _impulse_response(
    experiment: Experiment, flight: Trim, names: tuple[str, ...], dt: float
) -> Floats | None:
    """How the action changes at each step after a unit impulse, as (steps, actions, body states).

    It is found by central differences, with two envs for each observation.
    """
    count = len(names)
    model = flight.linear
    loop = experiment.study.loop_at(experiment.settings, Point(0.0))
    env = make_env(experiment.study, experiment.settings, [loop] * 2 * count)
    env.reset(seed=0)
    controller = make_controller(experiment.settings, env)
    if getattr(controller, "reads_env", False):
        return None
    states = [k for k in range(BODY) if model.state_names[k] in names]
    columns = [names.index(model.state_names[k]) for k in states]
    phase = names.index("phase_sin")
    length = flight.vehicle.wing.length
    time = math.sqrt(length / 9.81)
    sizes = np.full(count, DIFFERENCE_STEP)
    sizes[columns] *= np.repeat([length, length / time, 1, 1 / time], 3)[states]
    impulses = np.vstack([np.diag(sizes), -np.diag(sizes)])

    orbit = flight.orbit[:, :BODY].copy()
    orbit[:, :6] -= orbit[:, :6].mean(axis=0)  # position and velocity are observed as errors
    turns = np.arange(len(orbit)) / len(orbit)
    settling = math.ceil(2 * model.dt / dt)
    actions = []
    for step in range(-settling, MEMORY_STEPS):
        turn = step * dt / model.dt
        seen = np.zeros((2 * count, count))
        seen[:, columns] = [np.interp(turn, turns, orbit[:, k], period=1) for k in states]
        seen[:, phase : phase + 2] = math.cos(math.tau * turn), -math.sin(math.tau * turn)
        if step == 0:
            seen += impulses
        actions.append(np.array(controller(seen.astype(np.float32)), float))

    up, down = np.split(np.array(actions[settling - 1 :]), 2, axis=1)
    changes = np.diff(up - down, axis=0).transpose(0, 2, 1) / 2
    others = np.delete(changes, [*columns, phase, phase + 1], axis=2)
    lasting = np.flatnonzero(np.abs(changes).max(axis=(1, 2)) > NEGLIGIBLE)
    if np.abs(others).max() > NEGLIGIBLE or not 0 < lasting.max(initial=0) < MEMORY_STEPS - 1:
        return None
    response = np.zeros((lasting.max() + 1, changes.shape[1], BODY))
    response[..., states] = (changes / sizes)[: len(response), :, columns]
    return response


class _SampledLoop:
    """The linear closed loop, with a reading every `parts` eighths of a beat.

    Each command is held until the next takes force.
    """

    def __init__(self, flight: Trim, response: Floats, parts: int) -> None:
        self._plant = flight.periodic
        self._response = response
        self._parts = parts
        self._part_s = flight.linear.dt / PARTS

    def multipliers(self, delay: float, first: int) -> NDArray[np.complex128]:
        """The Floquet multipliers, over the time in which readings come back to eighth `first`."""
        plant = self._plant
        memory, actions, _ = self._response.shape
        late = delay / self._part_s
        under_way = int(late // self._parts) + 1
        # The loop's state is the plant's, the changes of the action that are still due, and the
        # commands under way, newest first. Each is followed as a function of that at the start.
        sizes = np.cumsum([len(plant.scale), *[actions] * (memory - 1 + under_way)])
        state, *rest = np.split(np.eye(sizes[-1]), sizes[:-1])
        due = rest[: memory - 1]
        sent = rest[memory - 1 :]
        for reading in range(first, first + math.lcm(PARTS, self._parts), self._parts):
            change, *due = (
                gain @ state[:BODY] + earlier
                for gain, earlier in zip(self._response, [*due, 0], strict=True)
            )
            old = sent[-1]
            sent = [sent[0] + change, *sent[:-1]]
            for k in range(self._parts):
                share_of_old = np.clip(late % self._parts - k, 0, 1)
                command = share_of_old * old + (1 - share_of_old) * sent[-1]
                part = (reading + k) % PARTS
                state = plant.A[part] @ state + plant.B[part] @ command
        return np.asarray(np.linalg.eigvals(np.vstack([state, *due, *sent])), complex)

    def growth(self, delay: float) -> float:
        """The growth of the oscillations, since a delay cannot make any other motion grow.

        The stroke may come to any phase against the readings, so this is the worst over them.
        """
        rates = []
        for first in range(math.gcd(PARTS, self._parts)):
            multipliers = self.multipliers(delay, first)
            swinging = multipliers[np.abs(np.angle(multipliers)) > SLOWEST]
            rates.append(np.log(np.abs(swinging).max(initial=1e-9)))
        return float(max(rates))

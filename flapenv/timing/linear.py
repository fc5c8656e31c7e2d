"""The delay at which small motions about the trimmed flight begin to grow.

The plant is the trim's linearisation over each eighth of a beat, since the beat's mean model alone
understates the margin by up to a fifth. The controller's model is read from its answers to small
nudges, so a user's own is served as ours is.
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
from flapenv.timing.pilots import make_env, make_pilot
from flapenv.timing.study import Point
from flapenv.timing.sweep import Flier

NUDGE = 0.005  # in wing lengths, sqrt(wing length / g) and radians
MEMORY_STEPS = 128  # within which a controller's answer to a nudge must settle
NEGLIGIBLE = 2e-6  # of an action: a little over single precision
MAX_STEPS = 48  # of delay
SLOWEST = 4e-3  # a beat's growth, or its turn in radians, under which a motion counts as neutral
STEP_TOLERANCE = 0.1  # by which an env step may differ from a whole number of eighths


def linear_margin(flier: Flier, age_ms: float) -> float | None:
    """Milliseconds that can be added to a command's age of `age_ms`, on the nominal vehicle.

    None if the loop is unstable already, or has no such model: another task than hover, cruise or
    track, a predictor, chunks, a step that is no whole number of eighths of a beat, or a
    controller that reads more than the body's motion.
    """
    study, pilot = flier.study, flier.pilot
    loop = study.loop_at(pilot, Point(0.0))
    env = make_env(study, pilot, [loop])
    core, task = env.core, env.core.task
    if (
        not isinstance(task, Flight)
        or type(task).observe is not Flight.observe
        or (core.engine.action, core.engine.mount) != ("wingbeat", "free")
        or pilot.predictor
        or flier.plans_ahead
        or not math.isclose(loop.period_ms or 1000 * env.dt, 1000 * env.dt, rel_tol=0.02)
        or not math.isfinite(age_ms)
    ):
        return None
    try:
        flight = trim(env.vehicle, task.speed(env.vehicle))
    except CannotFly:
        return None
    parts = PARTS * env.dt / flight.linear.dt
    changes = _answers(flier, flight, env.observation_names, env.dt)
    if changes is None or abs(parts - round(parts)) > STEP_TOLERANCE * parts:
        return None
    closed = _ClosedLoop(flight, changes, round(parts))
    delay = age_ms / 1000
    if closed.growth(delay) > 0 or np.abs(closed.multipliers(delay, 0)).max() > 1 + SLOWEST * parts:
        return None
    while delay < MAX_STEPS * env.dt:
        # In small steps, since a range of delays can be unstable between stable ones.
        before, delay = delay, delay + max(flight.linear.dt / PARTS / 4, delay / 30)
        if closed.growth(delay) > 0:
            return 1000 * float(brentq(closed.growth, before, delay, xtol=1e-5)) - age_ms
    return None


def _answers(flier: Flier, flight: Trim, names: tuple[str, ...], dt: float) -> Floats | None:
    """(steps, actions, body states): how the action changes at each step after a unit nudge."""
    count, model, length = len(names), flight.linear, flight.vehicle.wing.length
    env = make_env(
        flier.study, flier.pilot, [flier.study.loop_at(flier.pilot, Point(0.0))] * 2 * count
    )
    env.reset(seed=0)
    pilot, time = make_pilot(flier.pilot, env), math.sqrt(length / 9.81)
    if getattr(pilot, "reads_env", False):
        return None
    states = [k for k in range(BODY) if model.state_names[k] in names]
    columns, sizes = [names.index(model.state_names[k]) for k in states], np.full(count, NUDGE)
    sizes[columns] *= np.repeat([length, length / time, 1, 1 / time], 3)[states]
    orbit, phase = flight.orbit[:, :BODY].copy(), names.index("phase_sin")
    orbit[:, :6] -= orbit[:, :6].mean(axis=0)
    turns, actions = np.arange(len(orbit)) / len(orbit), []
    settling = math.ceil(2 * model.dt / dt)
    for step in range(-settling, MEMORY_STEPS):
        turn, seen = step * dt / model.dt, np.zeros((2 * count, count))
        seen[:, columns] = [np.interp(turn, turns, orbit[:, k], period=1) for k in states]
        seen[:, phase : phase + 2] = math.cos(math.tau * turn), -math.sin(math.tau * turn)
        nudges = np.vstack([np.diag(sizes), -np.diag(sizes)]) * (step == 0)
        actions.append(np.array(pilot((seen + nudges).astype(np.float32)), float))
    up, down = np.split(np.array(actions[settling - 1 :]), 2, axis=1)
    changes = np.diff(up - down, axis=0).transpose(0, 2, 1) / 2
    others = np.delete(changes, [*columns, phase, phase + 1], axis=2)
    lasting = np.flatnonzero(np.abs(changes).max(axis=(1, 2)) > NEGLIGIBLE)
    if np.abs(others).max() > NEGLIGIBLE or not 0 < lasting.max(initial=0) < MEMORY_STEPS - 1:
        return None
    found = np.zeros((lasting.max() + 1, changes.shape[1], BODY))
    found[..., states] = (changes / sizes)[: len(found), :, columns]
    return found


class _ClosedLoop:
    """With a reading every `parts` eighths of a beat, and each command held until the next."""

    def __init__(self, flight: Trim, changes: Floats, parts: int) -> None:
        self._plant, self._changes, self._parts = flight.periodic, changes, parts
        self._part_s = flight.linear.dt / PARTS

    def multipliers(self, delay: float, first: int) -> NDArray[np.complex128]:
        """Over the time in which readings come back to the same eighth, `first`."""
        (memory, actions, _), plant, late = self._changes.shape, self._plant, delay / self._part_s
        under_way = int(late // self._parts) + 1
        sizes = np.cumsum([len(plant.scale), *[actions] * (memory - 1 + under_way)])
        state, *rest = np.split(np.eye(sizes[-1]), sizes[:-1])
        due, sent = rest[: memory - 1], rest[memory - 1 :]  # later changes; commands, newest first
        for reading in range(first, first + math.lcm(PARTS, self._parts), self._parts):
            change, *due = (
                h @ state[:BODY] + d for h, d in zip(self._changes, [*due, 0], strict=True)
            )
            *sent, old = sent[0] + change, *sent
            for k in range(self._parts):
                share, part = np.clip(late % self._parts - k, 0, 1), (reading + k) % PARTS
                command = share * old + (1 - share) * sent[-1]
                state = plant.A[part] @ state + plant.B[part] @ command
        return np.asarray(np.linalg.eigvals(np.vstack([state, *due, *sent])), complex)

    def growth(self, delay: float) -> float:
        """Of the oscillations, since a delay cannot make any other motion grow.

        The stroke may come to any phase against the readings, so this is the worst over them.
        """
        rates = []
        for first in range(math.gcd(PARTS, self._parts)):
            multipliers = self.multipliers(delay, first)
            swinging = multipliers[np.abs(np.angle(multipliers)) > SLOWEST]
            rates.append(np.log(np.abs(swinging).max(initial=1e-9)))
        return float(max(rates))

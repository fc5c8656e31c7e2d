"""Fly short pieces of a log under its commands, each from a start that is fitted to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from flapenv.arrays import Floats, Indices
from flapenv.calibration.parameters import CandidateVehicle
from flapenv.calibration.problem import augmented_jacobian
from flapenv.calibration.tracking import PoseObserver, Tracker, turn_between
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.engine.state import product, quaternion
from flapenv.vehicles.vehicle import Vehicle

# A start is the position and the turn from the logged pose, the velocity, the spin, and then the
# phase of the stroke generator or of each crank.
POSE, RATES, PHASES = slice(0, 6), slice(6, 12), slice(12, None)
POSITION, TURN, VELOCITY, SPIN = slice(0, 3), slice(3, 6), slice(6, 9), slice(9, 12)
# Our choices.
LEAD_BEATS, RESONANT_LEAD_BEATS = 6, 8  # with the body held, for the drives and the wake to settle
TRIED_PHASES, MAX_COMPARED = 12, 100
COHERENT_BEATS = 50  # over which a stroke generator's phase follows from its commands
# No quantity is trusted more than to this, in wing lengths or radians. The starts would otherwise
# sacrifice the others to the last digits of one that is logged without noise.
FINEST = 5e-3
LEAST_CHARGE = 0.01  # since an empty battery would end the flight
_DIFFERENCE_STEP = 0.02


@dataclass(frozen=True, eq=False)
class Log:
    """A stretch of unbroken flight. `commands[k]` is in force on the way to row k."""

    episode: int
    position: Floats  # (rows, 3)
    attitude: Floats  # (rows, 4): w, x, y, z
    wind: Floats  # (rows, 3)
    commands: Floats  # (rows, actions)
    flown: Indices  # (rows,): how many of its episode's rows up to each were in the air

    def __len__(self) -> int:
        return len(self.position)

    def part(self, rows: slice) -> "Log":
        series = self.position, self.attitude, self.wind, self.commands
        position, attitude, wind, commands = (values[rows] for values in series)
        return Log(self.episode, position, attitude, wind, commands, self.flown[rows])


def lead_rows(vehicle: Vehicle, period: float) -> int:
    """Count the rows that are flown before a piece, with the body held."""
    resonant = vehicle.tree.topology.driven_by("motor", "piezo", "elastomer")
    beats = RESONANT_LEAD_BEATS if resonant else LEAD_BEATS
    return math.ceil(beats / vehicle.stroke.frequency / period)


class Projected(NamedTuple):
    """The errors once each piece has its best start, in the linear model."""

    table: Floats  # (pieces, rows, 6, parameters + 1): the weighted augmented Jacobian
    flown: Floats  # (pieces, rows, 6): the weighted errors from the starts that were given
    cost: float
    starts: Floats  # (pieces, start): the best for the first candidate
    start_jacobian: Floats  # (pieces, start, parameters): how that changes with each parameter


class Pieces:
    """Short pieces of logs. `places` has each one's log and first row; it lasts `rows` more."""

    def __init__(
        self,
        vehicle: Vehicle,
        action: str,
        period: float,
        places: Sequence[tuple[Log, int]],
        rows: int,
    ) -> None:
        topology = vehicle.tree.topology
        self.rows = rows
        self._action = action
        self._period = period
        self._beat = 1 / (vehicle.stroke.frequency * period)  # in rows
        self._lead = lead_rows(vehicle, period)
        self._samples = math.ceil(SAMPLES_PER_BEAT / self._beat - 1e-3)  # in a row
        pieces = [log.part(slice(row, row + rows + 1)) for log, row in places]
        self._position = np.array([piece.position for piece in pieces])
        self._attitude = np.array([piece.attitude for piece in pieces])
        self._wind = np.array([piece.wind for piece in pieces])
        self._commands = np.array(
            [log.commands[row - self._lead : row + rows + 1] for log, row in places]
        )
        self._flown = np.array([log.flown[row] for log, row in places])
        self._cranks = len(topology.cranks)
        self._phases = self._cranks or int(action == "wingbeat")
        self._expected_phase = np.zeros(len(places))
        self._coherence = np.eye(len(places))
        if self._phases and not topology.cranks:
            self._link_phases(places, vehicle)
        self._noise = np.repeat([vehicle.wing.length, 1.0], 3)  # the errors' relative sizes
        pose = 0.2 * self._noise
        rate = 1 / (period * rows)
        self._scales = np.r_[pose, 4 * rate * pose, [0.7] * self._phases]  # of a large change

    def _link_phases(self, places: Sequence[tuple[Log, int]], vehicle: Vehicle) -> None:
        """Link the phases of one log's pieces, since the stroke generator carries them along."""
        first = np.array([row - self._lead for _, row in places])
        logs = [log for log, _ in places]
        totals = [log.commands[1 : k + 1].sum(axis=0) for log, k in zip(logs, first, strict=True)]
        commanded = vehicle.tree.topology.pace(np.transpose(totals))
        beats = (first + vehicle.stroke.authority.frequency * commanded) / self._beat
        same = np.array([[one is other for one in logs] for other in logs])
        self._expected_phase = math.tau * (beats % 1)
        self._coherence = same * np.exp(-abs(np.subtract.outer(beats, beats)) / COHERENT_BEATS)

    def fly(
        self,
        candidates: Sequence[CandidateVehicle],
        starts: Floats,
        rows: Indices,
        observer: PoseObserver | None = None,
    ) -> Floats:
        """Fly the pieces, and give measured - model at `rows`: (candidates, pieces, rows, 6).

        The six are a displacement and a rotation vector in body axes.
        """
        count = len(self._position)
        samples = self._samples
        vehicles = [candidate.vehicle for candidate in candidates for _ in range(count)]
        engine = Engine(vehicles, action=self._action, sample_rate=samples / self._period)
        starts = starts.reshape(engine.size, -1)
        everyone = np.ones(engine.size, bool)
        tracker = Tracker(candidates, count)
        pieces = np.arange(engine.size) % count
        logged = product(self._attitude[pieces, 0], quaternion(starts[:, TURN]))
        position, attitude = tracker.body(starts[:, POSITION], logged)
        body: dict[str, Any] = {"attitude": attitude, "velocity": starts[:, VELOCITY]}
        engine.set("mean_wind", self._wind[pieces, 0])
        engine.set("free", 0)
        engine.restart(everyone)
        cranks = vehicles[0].tree.topology.cranks
        if cranks:
            body["angle"] = engine.get("angle")
            body["angle"][:, cranks] = starts[:, PHASES] % math.tau
        elif self._phases:
            body["phase"] = engine.get("beat") * (starts[:, -1] / math.tau % 1)
        for name, values in body.items():
            engine.set(name, values)
        engine.launch(everyone)

        keys = [tuple(sorted(candidate.extras.items())) for candidate in candidates]
        distinct = list(dict.fromkeys(keys))
        kinds = [distinct.index(key) for key in keys]
        names = engine.action_names
        actions = np.stack([self._actions(dict(key), names) for key in distinct], axis=1)
        windy = np.ptp(self._wind, axis=1).any()
        wanted = set(rows.tolist())
        found = []
        for row in range(-self._lead, rows[-1] + 1):
            if row == -self._lead // 2 and engine.layout.topology.battery:
                self._drain(engine, row)
            if row == 0:
                body = {"position": position, "angular_velocity": starts[:, SPIN]}
                for name, values in (body | {"position_carry": 0, "free": 1}).items():
                    engine.set(name, values)
                engine.run("rates")
            observed = observer and 0 < row <= observer.until
            if observed or row in wanted:
                displacement = self._position[:, row] - self._position[:, 0]
                errors = tracker.errors(engine, displacement[pieces], self._attitude[pieces, row])
                if row in wanted:
                    found.append(errors)
                if observer and observed:
                    observer.correct(engine, errors, self._period)
            if row < rows[-1]:
                if windy and row >= 0:
                    engine.set("wind", self._wind[pieces, row])
                for sample in actions[(row + self._lead) * samples :][:samples]:
                    engine.advance(1, sample[kinds].reshape(engine.size, -1))
        return np.stack(found, axis=1).reshape(len(candidates), count, len(rows), 6)

    def _drain(self, engine: Engine, row: int) -> None:
        """Give each piece the charge that its flight has left, at the mean drain of all so far."""
        used = 1 - engine.get("charge").astype(float).reshape(-1, len(self._flown))
        rate = used.mean(axis=1, keepdims=True) / (self._lead + row)
        left = 1 - rate * (self._flown + row)
        engine.set("charge", left.clip(LEAST_CHARGE, 1).reshape(-1, 1))

    def follow(
        self,
        candidates: Sequence[CandidateVehicle],
        starts: Floats,
        rows: Indices,
        observer: PoseObserver,
    ) -> Floats:
        """Fly the pieces as `fly` does, under an observer, which cannot follow a crank's phase.

        Two cranks turn the body by how their phases differ. So that this is not taken for an error
        of the model, each flight is the mean of three, with phases and differences evenly spread.
        """
        copies = np.zeros((3 if self._cranks else 1, len(candidates), 1, 1)) + starts
        for k, copy in enumerate(copies[1:], 1):
            copy[..., PHASES] += k * math.tau / 3 * (-1) ** np.arange(self._cranks)
        errors = self.fly([*candidates] * len(copies), copies, rows, observer)
        return np.asarray(errors.reshape(len(copies), -1, *errors.shape[1:]).mean(axis=0))

    def moved(self, rows: Indices, origin: int = 0) -> Floats:
        """The logged displacement and rotation from the row `origin`, (pieces, rows, 6)."""
        first = self._attitude[:, origin].repeat(len(rows), axis=0)
        turn = turn_between(first, self._attitude[:, rows].reshape(-1, 4))
        displacement = self._position[:, rows] - self._position[:, [origin]]
        return np.concatenate([displacement, turn.reshape(displacement.shape)], axis=2)

    def _actions(self, extras: dict[str, float], names: Sequence[str]) -> Floats:
        """The mean of the delayed commands over each sample, (samples, pieces, actions)."""
        commands = self._commands + [extras.get(f"offset.{name}", 0) for name in names]
        last = commands.shape[1] - 1
        edges = np.arange(last * self._samples + 1) / self._samples
        edges -= extras.get("delay", 0) / self._period
        rows = np.ceil(edges).clip(0, last).astype(int)
        area = commands.cumsum(axis=1)[:, rows] - (rows - edges)[:, None] * commands[:, rows]
        return np.asarray(self._samples * np.diff(area, axis=1).swapaxes(0, 1), np.float32)

    def compared(self, last: int) -> Indices:
        """The rows up to `last` at which the flight is compared with the log."""
        return np.arange(0, last + 1, math.ceil(last / MAX_COMPARED))

    def guess(self, candidate: CandidateVehicle, last: int) -> Floats:
        """Guess starts from which the flights follow the rows up to `last`.

        The body swings with each beat, so the starts are corrected by how their flights drift, for
        longer and longer, and at several phases.
        """
        tried = TRIED_PHASES if self._phases else 1
        starts = np.zeros((tried, len(self._position), len(self._scales)))
        starts[..., PHASES] = np.arange(tried)[:, None, None] * math.tau / tried
        starts[..., PHASES] += self._expected_phase[:, None]
        for stage, beats in enumerate((2, 2, 4, 8, math.inf)):
            rows = self.compared(round(min(max(beats * self._beat, 4), last)))
            time = rows * self._period
            errors = (
                self.fly([candidate] * len(starts), starts, rows) if stage else self.moved(rows)
            )
            level, slope = np.einsum(
                "kr,...rc->k...c", np.linalg.pinv(time[:, None] ** [0, 1]), errors
            )
            starts[..., POSE] += level
            starts[..., RATES] += slope
            if stage == 3:  # the right phase leaves least that no smooth drift explains
                drift = np.polynomial.legendre.legvander(time / time[-1] * 2 - 1, 2)
                rough = np.square(errors - drift @ np.linalg.pinv(drift) @ errors).mean(axis=2)
                scores = np.log(rough + np.square(1e-5 * self._noise)).sum(axis=2)
                # A forecast may not learn from the pieces after it.
                near = self._coherence if last == self.rows else np.triu(self._coherence)
                best = (scores @ near).argmin(axis=0)
                starts = starts[best, range(len(best))][None]
        return np.asarray(starts[0])

    def project(
        self, candidates: Sequence[CandidateVehicle], parameter_steps: Floats, starts: Floats
    ) -> Projected:
        """Variable projection: linearise in the parameters and starts, and eliminate the starts."""
        # The Jacobian of the position is known, so it takes no step.
        steps = _DIFFERENCE_STEP * np.diag(self._scales)[POSITION.stop :]
        offsets = np.vstack([np.zeros((len(candidates), steps.shape[1])), steps])
        every = [*candidates, *[candidates[0]] * len(steps)]
        errors = self.fly(every, starts + offsets[:, None], self.compared(self.rows))
        table = augmented_jacobian(errors, np.r_[parameter_steps, [_DIFFERENCE_STEP] * len(steps)])
        shifts = np.broadcast_to(np.eye(6, 3) * self._scales[:3], (*table.shape[:3], 3))
        own = np.concatenate([shifts, table[..., len(parameter_steps) : -1]], axis=3)
        table = np.concatenate([table[..., : len(parameter_steps)], table[..., -1:]], axis=3)
        variance = np.broadcast_to(np.square(0.02 * self._noise), (len(starts), 6))
        for _ in range(3):
            weights = variance[:, None, :, None] ** -0.5
            a, b = ((weights * x).reshape(len(x), -1, x.shape[3]) for x in (own, table))
            solved = np.linalg.solve(a.mT @ a + own.shape[1] / 8 * np.eye(a.shape[2]), a.mT @ b)
            residual = table - own @ solved[:, None]
            # Each quantity has its own noise, and a piece that was disturbed counts for less.
            variance = np.square(residual[..., -1]).mean(axis=1) + np.square(FINEST * self._noise)
            variance = (variance + np.median(variance, axis=0)) / 2
        solved /= np.maximum(abs(solved[..., -1]).max(axis=1), 1)[:, None, None]
        solved *= self._scales[:, None]
        cost = float(np.exp(np.log(variance).mean()))
        best, flown = starts + solved[..., -1], errors[0] * weights[..., 0]
        return Projected(residual * weights, flown, cost, best, -solved[..., :-1])

    def settled(self, candidate: CandidateVehicle) -> Floats:
        """Find the best starts for one vehicle."""
        starts = self.guess(candidate, self.rows)
        for _ in range(2):
            starts = self.project([candidate], np.zeros(0), starts).starts
        return starts

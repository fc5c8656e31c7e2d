"""Where a wingbeat takes a vehicle, with exact derivatives."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flapenv.arrays import Floats
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.engine.fields import BODY_FIELDS, INTEGRATED, Field, Role
from flapenv.engine.programs import equations
from flapenv.engine.stepper import SENSE, integration
from flapenv.engine.tape import SAMPLE, Plan, Tape, Trail
from flapenv.vehicles.vehicle import Vehicle

# A state is the body's twelve numbers, then the hidden ones: of the free joints and the wakes.
POSITION, VELOCITY, ROTATION = (slice(k, k + 3) for k in range(0, 9, 3))
ROLL, PITCH, YAW = range(6, 9)
BODY = 12
LONGITUDINAL = [0, 2, 3, 5, PITCH, 10]  # what a mirror leaves as it is
_KNOWN = (*BODY_FIELDS, "set_point")
_POWERS = ("aerodynamic_power", "servo_power", "electrical_power")
_READINGS = (*INTEGRATED, *_POWERS, "command", "torque", "force")
_FIRST, _EACH = ("enter", "link_up", *SENSE, "begin", "leave"), (*SAMPLE, "leave")
_SETTLING_BEATS = 10
_STRETCH = 1.2  # by which a physics step may outgrow the engine's, and stay stable


class Course(NamedTuple):
    speed: float  # m/s over the ground
    climb: float = 0.0  # m/s
    turn_rate: float = 0.0  # rad/s, to the left


class BeatMap:
    """A *point* is a state, the "wingbeat" actions and the beat's period, in one vector.

    Positions and velocities are in the axes of the course, and positions are from the point that
    follows it. Time is stretched to the period, so a beat always has a whole number of samples.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, engine, form = vehicle, Engine([vehicle], threads=1), vehicle.tree.form
        fields = [Field("chart", Role.SCRATCH, BODY), Field("course", Role.SETTING, 3)]
        engine.attach(equations("course"), fields)
        engine.restart(np.ones(1, bool))
        hidden = [name for name in INTEGRATED if name not in _KNOWN]
        varied = ("chart", *hidden, "action", "sample_period")
        self._tape = tape = Tape(engine, (*_FIRST, *_EACH), varied, double=True)
        linked = {engine.rows_of(name)[k] for name in ("angle", "rate") for k in form.followers}
        rows = [row for row in tape.rows(varied).tolist() if row not in linked]
        self._engine, self._values, self._rows = engine, tape.values(), np.array(rows)
        self.action_names = engine.action_names
        self.size = len(rows) - len(self.action_names) - 1
        self.actions = slice(self.size, -1)
        self.cranks = [rows.index(engine.rows_of("angle")[k]) for k in form.cranks]  # as states
        self._hidden = [np.isin(rows[: self.size], engine.rows_of(name)) for name in hidden]
        power = "mean_electrical_power" if form.electric else "mean_servo_power"
        self._taken = np.append(rows[: self.size], tape.rows([power, *_READINGS]))
        self._plans: dict[int, Plan] = {}
        self._steps_a_second = float(engine.get("substeps")[0]) * vehicle.stroke.frequency
        # The stretched time stands in for a frequency action.
        self._factors = np.append(np.ones(len(rows) - 1), 1 / SAMPLES_PER_BEAT)
        self._factors[self.actions] = [name != "frequency" for name in self.action_names]
        self.quickening = vehicle.stroke.authority.frequency * (1 - self._factors[self.actions])

    def settled(self, course: Course) -> tuple[Floats, Floats]:
        """The point of the nominal stroke, with the body held level; and each state's scale."""
        vehicle, beat = self.vehicle, 1 / self.vehicle.stroke.frequency
        point = np.append(self._values[0, self._rows[:-1]], beat)
        point[VELOCITY] = course.speed, 0, course.climb
        values = self._start(point[None], course, 0)
        values[:, self._engine.rows_of("free")] = 0
        states = self._fly(values, _SETTLING_BEATS * SAMPLES_PER_BEAT)[0][0, :, : self.size]
        last, origin = states[-1], point[self.cranks]
        if self.cranks:
            turned = np.unwrap(states[-2 * SAMPLES_PER_BEAT - 1 :, self.cranks[0]])
            point[-1] /= max(0.1, (turned[-1] - turned[0]) / (2 * math.tau))
            last = states[np.cos(turned - origin[0]).argmax() - len(turned)]
        point[BODY : self.size], point[self.cranks] = last[BODY:], origin
        # Typical changes in one beat, which make states comparable.
        speed, scale = (vehicle.air.gravity or 9.81) * beat, np.ones(self.size)
        spin = min(speed / vehicle.wing.length, 1 / beat)
        scale[:BODY] = np.repeat([speed * beat, speed, spin * beat, spin], 3)
        states[:, self.cranks] = 1
        for field in self._hidden:
            scale[field] = np.abs(states[:, field]).max(initial=0) or 1
        return point, scale

    def __call__(self, point: Floats, course: Course) -> Floats:
        """The state a beat later, with a turn taken off each crank; and then the mean power."""
        flown = self._fly(self._start(point[None], course, 0), SAMPLES_PER_BEAT)[0][0]
        flown[:, self.cranks] = np.unwrap(flown[:, self.cranks], axis=0) - math.tau
        return np.asarray(flown[-1, : self.size + 1])

    def slopes(
        self,
        points: Floats,
        course: Course,
        outputs: ArrayLike,
        samples: int = SAMPLES_PER_BEAT,
        finer: int = 1,
    ) -> Floats:
        """(points, outputs, point): the derivatives of some entries of a call, `samples` later.

        Each point starts at the sample where the flight of the one before it ends.
        """
        starts = self._start(points, course, samples * np.arange(len(points)))
        starts[:, self._engine.rows_of("substeps")] *= finer
        count = np.size(outputs)
        flown, record = self._fly(np.repeat(starts, count, axis=0), samples, self.size + 1)
        seeds = np.zeros_like(flown)
        seeds[np.arange(len(seeds)), -1, np.tile(outputs, len(points))] = 1
        found = self._tape.backward(record, seeds)[0][:, self._rows] * self._factors
        return np.asarray(found.reshape(len(points), count, -1))

    def follow(self, point: Floats, course: Course) -> tuple[Floats, dict[str, Floats]]:
        """The state at every sample of one beat, and some of the engine's fields there."""
        flown = self._fly(self._start(point[None], course, 0), SAMPLES_PER_BEAT)[0][0]
        sizes = [len(self._engine.rows_of(name)) for name in _READINGS]
        parts = np.split(flown[:, self.size + 1 :], np.cumsum(sizes)[:-1], axis=1)
        series = dict(zip(_READINGS, parts, strict=True))
        for name in _POWERS:  # a piezo's needs the slope of its command, which the start lacks
            series[name][0] = series[name][-1]
        shaped = {
            n: v[:-1].reshape(len(v) - 1, *self._engine.shape_of(n)) for n, v in series.items()
        }
        return flown[:-1, : self.size], shaped

    def _start(self, points: Floats, course: Course, sample: ArrayLike) -> Floats:
        """At this sample after the end of the stroke."""
        values, rows = np.repeat(self._values, len(points), axis=0), self._engine.rows_of
        values[:, self._rows], values[:, rows("course")] = points * self._factors, course
        values[:, rows("phase")[0]] = np.add(sample, SAMPLES_PER_BEAT // 4) % SAMPLES_PER_BEAT
        steps = points[0, -1] * self._steps_a_second
        nominal = self._values[0, rows("substeps")[0]]
        values[:, rows("substeps")] = max(nominal, math.ceil(steps / _STRETCH))
        return values

    def _fly(self, values: Floats, samples: int, taken: int | None = None) -> tuple[Floats, Trail]:
        substeps = int(values[0, self._engine.rows_of("substeps")[0]])
        if substeps not in self._plans:
            self._engine.define(integrate=integration(substeps))
            self._plans[substeps] = self._tape.plan(_FIRST, _EACH, [], self._taken)
        plan = self._plans[substeps]._replace(taken=self._taken[:taken])
        return self._tape.forward(plan, values, np.empty((len(values), samples, 0)))

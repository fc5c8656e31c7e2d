"""Where a wingbeat takes a vehicle, with exact derivatives: the return map of periodic flight."""

import copy
import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from flapenv.arrays import Floats
from flapenv.engine.batch import MIN_SAMPLES_PER_BEAT, SAMPLES_PER_BEAT, Engine
from flapenv.engine.fields import BODY_FIELDS, INTEGRATED, Field, Role
from flapenv.engine.kernels import equations
from flapenv.engine.load_surrogate import RESIDUAL_LOADS, SURROGATE_STATE, LoadSurrogate
from flapenv.engine.parameters import tabulate
from flapenv.engine.schedule import SAMPLE, SENSE, Schedule
from flapenv.engine.tape import CONSULT, ForwardPass, Tape, TapePlan, corrected_sample
from flapenv.engine.trim.strokes import nominal_waves, stillness
from flapenv.vehicles.vehicle import Vehicle

# A state is the body's twelve numbers, then the hidden ones: of the free joints, of the wakes, and
# of a load model.
POSITION, VELOCITY, ROTATION, SPIN = (slice(k, k + 3) for k in range(0, 12, 3))
X, Y, Z, VELOCITY_X, VELOCITY_Y, VELOCITY_Z, ROLL, PITCH, YAW, SPIN_X, SPIN_Y, SPIN_Z = range(12)
BODY = 12
LONGITUDINAL = [X, Z, VELOCITY_X, VELOCITY_Z, PITCH, SPIN_Y]  # what a mirror leaves as it is
POWERS = ("aerodynamic_power", "servo_power", "electrical_power")
_HIDDEN = tuple(name for name in INTEGRATED if name not in (*BODY_FIELDS, "set_point"))
_READINGS = (*INTEGRATED, *POWERS, "command", "torque", "force")
_FIRST = Schedule("enter", "link_up", SENSE, "begin", "leave")
_SETTLING_BEATS = 10
_LEAST_SWING = 0.2  # rad: the scale of joints that hardly move, as in a glide
_FIRST_GLIDE_SLOPE = 0.25  # a guess, from which the search starts
_STRETCH = 1.2  # by which a physics step may outgrow the engine's, and stay stable


class Course(NamedTuple):
    """A steady flight: straight and level, or a climbing turn."""

    speed: float  # m/s over the ground
    climb: float = 0.0  # m/s
    turn_rate: float = 0.0  # rad/s, to the left


class BeatMap:
    """The map from a point to the state one wingbeat later.

    A *point* is a state, the "wingbeat" actions and the beat's period, in one vector. Positions and
    velocities are in the axes of the course, and positions are from the point that follows it. Time
    is stretched to the period, so a beat always has a whole number of samples.

    The loads are the blade elements', corrected by a `load_surrogate` if there is one. If it is
    `recorded`, they are corrected by what `with_residuals` is given instead.

    If it is `gliding`, the wings are held `still`, a crank is a joint like any other, and the beat
    is only a length of time.
    """

    def __init__(
        self,
        vehicle: Vehicle,
        load_surrogate: LoadSurrogate | None = None,
        recorded: bool = False,
        gliding: bool = False,
    ) -> None:
        self.vehicle = vehicle
        self.load_surrogate = load_surrogate
        topology = vehicle.tree.topology
        self._engine = engine = _engine(vehicle, load_surrogate, recorded)
        self.action_names = engine.action_names
        # A load model that learned from many more samples in a beat is given about as many.
        beat = engine.sample_rate / vehicle.stroke.frequency
        self._samples = SAMPLES_PER_BEAT * math.ceil(beat / SAMPLES_PER_BEAT - 0.25)
        engine.set("beat", self._samples)
        engine.set("frequency_authority", 0)  # the stretched time stands in for that action
        engine.restart(np.ones(1, bool))
        self.still = stillness(vehicle) if gliding else None
        if self.still:
            engine.set("wave", self.waves)
            engine.set("action", self.still.action)
        turning = [] if gliding else topology.cranks

        sample = SAMPLE
        hidden = _HIDDEN
        self._readings: tuple[str, ...] = _READINGS
        if load_surrogate is not None:
            sample = corrected_sample(Schedule("note_memory", CONSULT, "stretch_memory"))
            hidden = (*hidden, *SURROGATE_STATE)
            self._readings = (*_READINGS, *SURROGATE_STATE, "load_score")
        elif recorded:
            sample = corrected_sample("hold_recorded")
        self._each = Schedule(sample, "leave")
        in_point = ("chart", *hidden, "action", "sample_period")
        varied = (*in_point, *RESIDUAL_LOADS) if recorded else in_point
        self._tape = Tape(engine, Schedule(_FIRST, self._each), varied, True, load_surrogate)
        self._values = self._tape.values()
        self._plans: dict[int, TapePlan] = {}
        self._inputs = self._tape.columns(["recorded_loads"] if recorded else [])
        self._residuals = np.zeros((self._samples, len(self._inputs)))

        angles, rates = engine.rows_of("angle"), engine.rows_of("rate")
        linked = {rows[k] for rows in (angles, rates) for k in topology.followers}
        columns = [each for each in self._tape.columns(in_point).tolist() if each not in linked]
        self._columns = np.array(columns)  # of a point, among the tape's values
        self.size = len(columns) - len(self.action_names) - 1  # of a state
        self.actions = slice(self.size, -1)
        self.cranks = [columns.index(angles[k]) for k in turning]  # their angles in a state
        self.crank_rates = [columns.index(rates[k]) for k in turning]
        self._hidden = {
            name: np.isin(columns[: self.size], engine.rows_of(name)) for name in hidden
        }
        power = "mean_electrical_power" if topology.electric else "mean_servo_power"
        readings = self._tape.columns([power, *self._readings])
        self._outputs = np.append(columns[: self.size], readings)

        # Physics steps in each sample: of the nominal beat, and for each second of a beat's period.
        steps = float(engine.get("substeps")[0]) * round(beat / self._samples, 6)
        self._least_substeps = math.ceil(steps)
        self._substeps_a_second = steps * vehicle.stroke.frequency
        self._to_values = np.append(np.ones(len(columns) - 1), 1 / self._samples)
        # The share of the nominal frequency that a unit of each action adds.
        self.quickening = np.zeros(len(self.action_names))
        if not gliding:
            units = np.eye(len(self.action_names))
            self.quickening += vehicle.stroke.authority.frequency * topology.pace(units)

    @property
    def waves(self) -> Floats:
        """(drives, 4): each drive's wave under an action of zero."""
        return nominal_waves(self.vehicle) - (self.still.withheld if self.still else 0)

    @property
    def nominal(self) -> Course:
        """The flight from which a search starts. A hoverer may glide at a lift coefficient of 1."""
        vehicle = self.vehicle
        if vehicle.stroke.speed or not (self.still and vehicle.air.density):
            return Course(vehicle.stroke.speed)
        area = sum(blade.outline.area for blade in vehicle.tree.wings)
        return Course(math.sqrt(2 * vehicle.weight / (vehicle.air.density * area)))

    def with_vehicle(self, vehicle: Vehicle) -> Self:
        """The same kernels and physics steps, on another vehicle's numbers."""
        if vehicle.tree.topology != self.vehicle.tree.topology:
            raise ValueError("these numbers change the vehicle's parts")
        fields = tabulate([vehicle], self._samples * vehicle.stroke.frequency)
        other = self._with_fields(fields | {"frequency_authority": np.zeros(1)})
        other.vehicle = vehicle
        other._substeps_a_second *= vehicle.stroke.frequency / self.vehicle.stroke.frequency
        return other

    def with_charge(self, charge: float) -> Self:
        """The same, with this share of the battery's charge left."""
        return self._with_fields({"charge": np.array(charge)})

    def with_residuals(self, residuals: Floats) -> Self:
        """The same, with these (samples, loads) held after each sample of the beat.

        The loads are the fields `RESIDUAL_LOADS`, end to end.
        """
        other = self._with_fields({})
        other._values[0, self._tape.columns(RESIDUAL_LOADS)] = residuals[-1]
        other._residuals = residuals
        return other

    def _with_fields(self, fields: dict[str, Floats]) -> Self:
        other = copy.copy(self)
        other._values = self._values.copy()
        for name, values in fields.items():
            other._values[0, self._tape.columns([name])] = values.ravel()
        return other

    def settled(self, course: Course, action: ArrayLike | None = None) -> tuple[Floats, Floats]:
        """The point of a stroke, with the body held level; and each state's scale.

        The stroke is the nominal one, or that of an `action`. A glider is held sinking, so that
        lift takes a free crank to the top of its stroke.
        """
        point = np.append(self._values[0, self._columns[:-1]], 1 / self.vehicle.stroke.frequency)
        if action is not None:
            point[self.actions] = action
        sinking = _FIRST_GLIDE_SLOPE * course.speed if self.still else 0
        point[VELOCITY] = course.speed, 0, course.climb - sinking
        values = self._start(point[None], course)
        values[:, self._tape.columns(["free"])] = 0
        states = self._fly(values, _SETTLING_BEATS * self._samples)[0][0, :, : self.size]
        last = states[-1]
        crank_angles = point[self.cranks]
        if self.cranks:  # the beat is as long as a turn takes, and starts where the crank did
            turned = np.unwrap(states[-2 * self._samples - 1 :, self.cranks[0]])
            point[-1] /= max(0.1, (turned[-1] - turned[0]) / (2 * math.tau))
            last = states[np.cos(turned - crank_angles[0]).argmax() - len(turned)]
        point[BODY : self.size] = last[BODY:]
        point[self.cranks] = crank_angles
        return point, self._scale(states)

    def _scale(self, states: Floats) -> Floats:
        """Typical changes in one beat, which make states comparable."""
        vehicle = self.vehicle
        beat = 1 / vehicle.stroke.frequency
        speed = (vehicle.air.gravity or 9.81) * beat
        spin = min(speed / vehicle.wing.length, 1 / beat)
        scale = np.ones(self.size)
        scale[:BODY] = np.repeat([speed * beat, speed, spin * beat, spin], 3)
        sizes = np.abs(states).max(axis=0)
        sizes[self.cranks] = 1
        loads = load_scales(vehicle)
        least = {"angle": _LEAST_SWING, "rate": _LEAST_SWING * math.tau / beat}
        for name, field in self._hidden.items():
            size = max(sizes[field].max(initial=0), least.get(name, 0))
            scale[field] = loads.get(name) or (size if size > 1e-6 else 1)
        return scale

    def __call__(self, point: Floats, course: Course) -> Floats:
        """The state a beat later, with a turn taken off each crank; and then the mean power."""
        flown = self._one_beat(point[None], course)[0]
        flown[:, self.cranks] = np.unwrap(flown[:, self.cranks], axis=0) - math.tau
        return np.asarray(flown[-1, : self.size + 1])

    def jacobian(
        self, points: Floats, course: Course, outputs: ArrayLike, finer: int = 1
    ) -> Floats:
        """(points, outputs, point): the derivatives of some entries of a call.

        Several points share one beat equally: each is flown until the next one starts. `finer`
        multiplies the number of physics steps.
        """
        samples = self._samples // len(points)
        starts = self._start(points, course, samples * np.arange(len(points)))
        starts[:, self._tape.columns(["substeps"])] *= finer
        count = np.size(outputs)
        flown, record = self._fly(np.repeat(starts, count, axis=0), samples, self.size + 1)
        seeds = np.zeros_like(flown)
        seeds[np.arange(len(seeds)), -1, np.tile(outputs, len(points))] = 1
        gradients = self._tape.backward(record, seeds)[0][:, self._columns] * self._to_values
        return np.asarray(gradients.reshape(len(points), count, -1))

    def follow(self, point: Floats, course: Course) -> tuple[Floats, dict[str, Floats]]:
        """The states at 48 even times of one beat, and some of the engine's fields there."""
        flown = self._one_beat(point[None], course)[0]
        stride = self._samples // SAMPLES_PER_BEAT
        # These are known only after a sample: a piezo's power needs its command's rate.
        late = POWERS if self.load_surrogate is None else (*POWERS, "force", "load_score")
        series = {}
        for name in self._readings:
            values = self._reading(flown, name)
            if name in late:
                values[0] = values[-1]
            series[name] = values[:-1:stride].reshape(
                SAMPLES_PER_BEAT, *self._engine.shape_of(name)
            )
        return flown[:-1:stride, : self.size], series

    def path(self, point: Floats, course: Course) -> Floats:
        """The state after each sample of a beat, less the drift that keeps it from closing."""
        states = self._one_beat(point[None], course)[0, :, : self.size]
        states[:, self.cranks] = np.unwrap(states[:, self.cranks], axis=0)
        drift = states[-1] - states[0]
        drift[self.cranks] -= math.tau
        return np.asarray(states - np.outer(np.linspace(0, 1, len(states)), drift))[1:]

    def joints(self, points: Floats, course: Course) -> tuple[Floats, Floats, Floats]:
        """Of each point's beat: (samples, joints) angles, the drives' efforts, the mean power."""
        flown = self._one_beat(points, course)
        angles = self._reading(flown[:, :-1], "angle")
        torques = self._reading(flown[:, :-1], "torque")
        efforts = self.vehicle.tree.efforts(torques, self._reading(flown[:, :-1], "rate"))
        return angles, efforts, flown[:, -1, self.size]

    def substeps(self, period: float) -> int:
        """The physics steps in each sample of a beat that takes so many seconds."""
        return max(self._least_substeps, math.ceil(period * self._substeps_a_second / _STRETCH))

    def _reading(self, flown: Floats, name: str) -> Floats:
        earlier = self._readings[: self._readings.index(name)]
        first = self.size + 1 + len(self._tape.columns(earlier))
        return flown[..., first : first + len(self._tape.columns([name]))]

    def _one_beat(self, points: Floats, course: Course) -> Floats:
        return self._fly(self._start(points, course), self._samples)[0]

    def _start(self, points: Floats, course: Course, sample: ArrayLike = 0) -> Floats:
        """The tape's values for these points, at this sample after the end of the stroke."""
        columns = self._tape.columns
        values = np.repeat(self._values, len(points), axis=0).astype(float, copy=False)
        values[:, self._columns] = points * self._to_values
        values[:, columns(["course"])] = course
        values[:, columns(["phase"])[0]] = np.add(sample, self._samples // 4) % self._samples
        values[:, columns(["substeps"])] = self.substeps(points[0, -1])
        return values

    def _fly(
        self, values: Floats, samples: int, outputs: int | None = None
    ) -> tuple[Floats, ForwardPass]:
        """(vehicles, 1 + samples, outputs): the state, the mean power, and then the readings."""
        substeps = int(values[0, self._tape.columns(["substeps"])[0]])
        if substeps not in self._plans:
            self._engine.set_substeps(substeps)
            self._plans[substeps] = self._tape.plan(
                _FIRST, self._each, inputs=self._inputs, outputs=self._outputs
            )
        plan = self._plans[substeps]._replace(outputs=self._outputs[:outputs])
        residuals = self._residuals[np.arange(samples) % self._samples]
        inputs = np.broadcast_to(residuals, (len(values), *residuals.shape))
        flown, record = self._tape.forward(plan, values, inputs)
        return np.asarray(flown, float), record


def load_scales(vehicle: Vehicle) -> dict[str, float]:
    """The size of a load that matters to this vehicle, for each of `RESIDUAL_LOADS`."""
    weight = vehicle.mass * (vehicle.air.gravity or 9.81)
    moment = weight * vehicle.wing.length
    return {name: moment if "moment" in name else weight for name in RESIDUAL_LOADS}


def _engine(vehicle: Vehicle, load_surrogate: LoadSurrogate | None, recorded: bool) -> Engine:
    """One vehicle, with the fields and kernels of `equations/course.py`."""
    sample_rate = None
    if load_surrogate is not None:
        samples = 1 / load_surrogate.sample_period / vehicle.stroke.frequency
        if samples > MIN_SAMPLES_PER_BEAT - 1e-6:  # or else the model says why it does not fit
            sample_rate = 1 / load_surrogate.sample_period
    engine = Engine([vehicle], sample_rate=sample_rate, threads=1)
    fields = [
        Field("chart", Role.SCRATCH, BODY),
        Field("course", Role.SETTING, len(Course._fields)),
    ]
    if load_surrogate is not None:
        load_surrogate.attach(engine)
        fields.append(Field("earlier_memory", Role.SCRATCH, len(engine.rows_of("load_memory"))))
        fields.append(Field("learned_period", Role.PARAMETER))
    elif recorded:
        count = sum(len(engine.rows_of(name)) for name in RESIDUAL_LOADS)
        fields.append(Field("recorded_loads", Role.SCRATCH, count))
    engine.attach(equations("course"), fields)
    if load_surrogate is not None:
        engine.set("learned_period", load_surrogate.sample_period)
    return engine

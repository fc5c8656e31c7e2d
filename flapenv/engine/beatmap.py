"""Where one wingbeat takes a vehicle, for many states and actions at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.vehicles.vehicle import Vehicle

Floats = NDArray[np.float64]
# A state is the body's twelve, then each wing's hidden ones: angles, rates and wake.
POSITION, VELOCITY, ROTATION, SPIN = (slice(k, k + 3) for k in range(0, 12, 3))
BODY = 12
_WING_FIELDS = (row.ANGLES, row.ANGLE_RATES, row.LAG)
_CAPACITY = 128


class BeatMap:
    """Positions and velocities are in world axes, and rotations are Z-Y-X angles about x, y, z.

    Time is stretched to a frequency action, so that a beat always has a whole number of samples.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle = vehicle
        self._engine = Engine([vehicle] * _CAPACITY, threads=1)
        self._fields = _WING_FIELDS[: 3 if vehicle.wing.polar == "attached" else 2]
        self._sizes = [row.SHAPES[field][0] for field in self._fields]
        self.wing_size = sum(self._sizes)
        self.size = BODY + 2 * self.wing_size
        # Typical changes in one beat, which make states comparable.
        beat, length = 1 / vehicle.stroke.frequency, vehicle.wing.length
        speed = (vehicle.air.gravity or 9.81) * beat
        spin = min(speed / length, 1 / beat)
        wing = np.repeat(
            [1.0, 2 * np.pi / beat, vehicle.tip_speed][: len(self._sizes)], self._sizes
        )
        body = np.repeat([speed * beat, speed, spin * beat, spin], 3)
        self.scale: Floats = np.concatenate([body, wing, wing])

    def period(self, actions: Floats) -> Floats:
        stroke = self.vehicle.stroke
        return 1 / (stroke.frequency * (1 + stroke.authority.frequency * actions[..., 0]))

    def __call__(self, states: Floats, actions: Floats, start: int = 0) -> Floats:
        """(n, size) states a beat later, from sample `start` after the end of the stroke."""
        self._begin(states, actions, start)
        self._engine.advance(SAMPLES_PER_BEAT)
        return self._read()[: len(states)]

    def follow(self, state: Floats, action: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The state at every sample of one beat, and the power and torques there."""
        engine, states, readings = self._engine, [], []
        self._begin(state[None], action[None], 0)
        for _ in range(SAMPLES_PER_BEAT):
            states.append(self._read()[0])
            fields = (row.AERODYNAMIC_POWER, row.SERVO_POWER, row.TORQUE)
            readings.append([engine.get(field)[0] for field in fields])
            engine.advance(1)
        series = (np.array(values, float) for values in zip(*readings, strict=True))
        return np.array(states), dict(zip(("aerodynamic", "servo", "torque"), series, strict=True))

    def _begin(self, states: Floats, actions: Floats, start: int) -> None:
        engine, everyone = self._engine, np.arange(_CAPACITY) < len(states)
        states, actions = (np.resize(v, (_CAPACITY, v.shape[1])) for v in (states, actions))
        engine.restart(np.ones(_CAPACITY, bool))
        engine.set(row.SAMPLE_PERIOD, self.period(actions) / SAMPLES_PER_BEAT)
        engine.set(row.ACTION, actions * (np.arange(actions.shape[1]) > 0))
        # Issue the sample before the start, to have the command that was in force on the way here.
        engine.set(row.PHASE, (SAMPLES_PER_BEAT // 4 + start - 1) % SAMPLES_PER_BEAT)
        engine.run(step.BEGIN | step.ISSUE | step.TICK)
        engine.set(row.ENDED, ~everyone)
        for field, part in ((row.POSITION, POSITION), (row.VELOCITY, VELOCITY), (row.SPIN, SPIN)):
            engine.set(field, states[:, part])
        attitude = Rotation.from_euler("xyz", states[:, ROTATION])
        engine.set(row.ATTITUDE, attitude.as_quat(scalar_first=True))
        wings = np.split(states[:, BODY:].reshape(_CAPACITY, 2, -1), np.cumsum(self._sizes), axis=2)
        for field, values in zip(self._fields, wings, strict=False):
            engine.set(field, values)
        engine.run(step.SENSE)

    def _read(self) -> Floats:
        get = self._engine.get
        attitude = np.nan_to_num(get(row.ATTITUDE), nan=1.0, posinf=1.0, neginf=1.0)
        angles = Rotation.from_quat(attitude, scalar_first=True).as_euler(
            "xyz", suppress_warnings=True
        )
        wings = np.concatenate([get(field) for field in self._fields], axis=2).reshape(
            _CAPACITY, -1
        )
        return np.hstack([get(row.POSITION), get(row.VELOCITY), angles, get(row.SPIN), wings])

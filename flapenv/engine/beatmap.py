"""Where one wingbeat takes a vehicle, for many states and actions at once."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from flapenv.aero.strips import WAKE_STATES
from flapenv.engine.batch import SAMPLES_PER_BEAT, Engine
from flapenv.engine.stepper import SENSE
from flapenv.vehicles.vehicle import Vehicle

Floats = NDArray[np.float64]
# A state is the body's twelve, then the hidden ones: the joints' angles and rates, and the wakes.
POSITION, VELOCITY, ROTATION, SPIN = (slice(k, k + 3) for k in range(0, 12, 3))
BODY = 12
_HIDDEN = ("angle", "rate", "wake")


class BeatMap:
    """Positions and velocities are in world axes, and rotations are Z-Y-X angles about x, y, z.

    Time is stretched to a frequency action, so that a beat always has a whole number of samples.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, form = vehicle, vehicle.tree.form
        # Enough to nudge every state and action both ways.
        self._capacity = 2 * (BODY + 5 * len(form.joints) + 10 * len(form.wings) + 1)
        self._engine = engine = Engine([vehicle] * self._capacity, threads=1)
        self._sizes = [len(engine.rows_of(name)) for name in _HIDDEN]
        self.size = BODY + sum(self._sizes)
        self.rest = np.zeros(self.size)  # at the end of the stroke
        self.rest[BODY : BODY + self._sizes[0]] = engine.get("settled_angle")[0]
        # Typical changes in one beat, which make states comparable.
        beat, length = 1 / vehicle.stroke.frequency, vehicle.wing.length
        speed = (vehicle.air.gravity or 9.81) * beat
        spin = min(speed / length, 1 / beat)
        hidden = np.repeat([1.0, 2 * np.pi / beat, vehicle.tip_speed], self._sizes)
        self.scale: Floats = np.append(
            np.repeat([speed * beat, speed, spin * beat, spin], 3), hidden
        )

    def mirror_hidden(self) -> Floats:
        """The matrix that turns the hidden states into those of the mirror-image flight."""
        form = self.vehicle.tree.form
        twins, signs = form.mirror_joints()
        joints = np.eye(len(twins))[twins] * np.array(signs)[:, None]
        wakes = [(wing.link, k) for wing in form.wings for k in range(WAKE_STATES[wing.polar])]
        wings = np.eye(len(wakes))[[wakes.index((form.links[link].twin, k)) for link, k in wakes]]
        return np.asarray(block_diag(joints, joints, wings))

    def period(self, actions: Floats) -> Floats:
        stroke = self.vehicle.stroke
        return 1 / (stroke.frequency * (1 + stroke.authority.frequency * actions[..., 0]))

    def __call__(self, states: Floats, actions: Floats, start: int = 0) -> Floats:
        """(n, size) states a beat later, from sample `start` after the end of the stroke."""
        self._begin(states, actions, start)
        self._engine.advance(SAMPLES_PER_BEAT)
        return self._read()[: len(states)]

    def follow(self, state: Floats, action: Floats) -> tuple[Floats, dict[str, Floats]]:
        """The state at every sample of one beat, and the powers and torques there."""
        engine, states, readings = self._engine, [], []
        names = ("aerodynamic_power", "servo_power", "torque")
        self._begin(state[None], action[None], 0)
        for _ in range(SAMPLES_PER_BEAT):
            states.append(self._read()[0])
            readings.append([engine.get(name)[0] for name in names])
            engine.advance(1)
        series = (np.array(values, float) for values in zip(*readings, strict=True))
        return np.array(states), dict(zip(names, series, strict=True))

    def _begin(self, states: Floats, actions: Floats, start: int) -> None:
        engine, capacity = self._engine, self._capacity
        unused = np.arange(capacity) >= len(states)
        states, actions = (np.resize(v, (capacity, v.shape[1])) for v in (states, actions))
        engine.restart(np.ones(capacity, bool))
        engine.set("sample_period", self.period(actions) / SAMPLES_PER_BEAT)
        engine.set("action", actions * (np.arange(actions.shape[1]) > 0))
        # Issue the sample before the start, to have the command that was in force on the way here.
        engine.set("phase", (SAMPLES_PER_BEAT // 4 + start - 1) % SAMPLES_PER_BEAT)
        engine.run(("issue", "tick"))
        engine.set("end", unused)
        engine.set(
            "attitude", Rotation.from_euler("xyz", states[:, ROTATION]).as_quat(scalar_first=True)
        )
        hidden = np.split(states[:, BODY:], np.cumsum(self._sizes)[:-1], axis=1)
        body = {"position": POSITION, "velocity": VELOCITY, "angular_velocity": SPIN}
        values = {name: states[:, part] for name, part in body.items()}
        for name, part in (values | dict(zip(_HIDDEN, hidden, strict=True))).items():
            engine.set(name, part.reshape(capacity, *engine.shape_of(name)))
        engine.run(SENSE)

    def _read(self) -> Floats:
        get = self._engine.get
        attitude = np.nan_to_num(get("attitude"), nan=1.0, posinf=1.0, neginf=1.0)
        angles = Rotation.from_quat(attitude, scalar_first=True).as_euler(
            "xyz", suppress_warnings=True
        )
        hidden = [
            get(name).reshape(self._capacity, size)
            for name, size in zip(_HIDDEN, self._sizes, strict=True)
        ]
        return np.hstack(
            [get("position"), get("velocity"), angles, get("angular_velocity"), *hidden]
        )

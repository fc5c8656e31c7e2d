"""The cascaded PID of the Flapper's flight firmware, with its gains.

position -> velocity -> angle -> rate -> low-pass -> mixer

The figures are those of github.com/bitcraze/crazyflie-firmware (`platform_defaults_flapper.h` and
`power_distribution_flapper.c`) and github.com/federicoangioni/flapper-dynamic-model, in their
units: metres, degrees, and counts of a command that runs from 0 to 65,535.
"""

import numpy as np
from scipy import signal

from flapenv.arrays import Mask, Singles
from flapenv.control.protocol import BatchController
from flapenv.engine.trim.stability import BODY_STATES
from flapenv.envs.core import Core

# Forward, left and up. Velocity gives degrees of tilt, and thousands of counts of thrust.
POSITION_P, POSITION_I, MAX_SPEED = np.array([1.5, 1.5, 5.0]), np.array([0.0, 0.0, 0.5]), 1.0
VELOCITY_P, VELOCITY_I = np.array([25.0, 15.0, 12.5]), np.array([1.0, 1.0, 0.5])
VELOCITY_FORWARD, MAX_TILT = np.array([10.0, 5.0, 0.0]), 20.0
# Roll, pitch and yaw.
ANGLE_P, ANGLE_D = np.array([10.0, 13.0, 8.0]), np.array([0.2, 1.0, 0.35])
RATE_P, RATE_FORWARD = np.array([50.0, 50.0, 80.0]), np.array([0.0, 0.0, 220.0])
LOW_PASS_HZ = (20.0, 20.0, 5.0)
HALF_RANGE, MIN_THRUST, MAX_THRUST = 32767.5, 20_000.0, 60_000.0
# What thrust, roll (right wing down), pitch (nose down) and yaw (nose left) add to each command.
MIXERS = (
    {  # as the firmware logs them
        "motor_left": (1, 0.5, 0, 0),
        "motor_right": (1, -0.5, 0, 0),
        "pitch_servo": (0, 0, -0.4, 0),
        "yaw_servo": (0, 0, 0, 1),
    },
    {  # the joints of the preset "flapper", whose servos count the other way
        "throttle_left": (1, 0.5, 0, 0),
        "throttle_right": (1, -0.5, 0, 0),
        "dihedral": (0, 0, 0.4, 0),
        "yaw": (0, 0, 0, -1),
    },
)
MIN_RATE_HZ = 50


class FirmwareController(BatchController):
    """Flies FlapHover-v0 and FlapTrack-v0 on the four actions of one of `MIXERS`, in any order.

    Its neutral commands are a vehicle's nominal ones, or a logged robot's trim. It runs at the
    env's `control_rate`, where the firmware runs at 500 Hz.
    """

    def __init__(self, core: Core) -> None:
        super().__init__(core)
        names, tree = core.engine.action_names, core.engine.vehicles[0].tree
        mixer = next((mixer for mixer in MIXERS if sorted(mixer) == sorted(names)), None)
        if mixer is None:
            raise ValueError(
                f"the firmware controller commands {', or else '.join(map(', '.join, MIXERS))}; "
                f"this env takes {', '.join(names)}"
            )
        if not set(BODY_STATES) <= set(core.observation_names) or core.engine.mount != "free":
            raise ValueError(
                'the firmware controller flies FlapHover-v0 and FlapTrack-v0, with mount="free"'
            )
        if core.dt * MIN_RATE_HZ > 1 + 1e-6:
            raise ValueError(
                f"the firmware's filters need a control_rate of {MIN_RATE_HZ} Hz or more, "
                f"not {1 / core.dt:.4g}: give the env sample_rate=1000, control_rate=500"
            )
        self._columns, self._dt = [core.observation_names.index(n) for n in BODY_STATES], core.dt
        self._mixer = np.array([mixer[name] for name in names]).T / HALF_RANGE
        nominal, authority = np.array([(h.wave[1], h.authority[1]) for h in tree.driven]).T
        self._neutral = tree.scale_angles(nominal)
        self._hover = HALF_RANGE * (1 + self._neutral[self._mixer[0] > 0].mean())
        if core.engine.action == "wingbeat":  # those span the authority, and not the whole range
            self._mixer /= tree.scale_angles(nominal + authority) - self._neutral
            self._neutral = 0 * nominal
        filters = [signal.butter(2, cutoff, fs=1 / core.dt) for cutoff in LOW_PASS_HZ]
        self._forward, self._back = np.transpose(filters, (1, 2, 0))
        self._memory = np.zeros((4, core.size, 3))  # two integrals, and the filters' two states

    def act(self, observations: Singles, fresh: Mask) -> Singles:
        self._memory[:, fresh] = 0
        offsets, slips, first, second = self._memory
        position, velocity, angles, spin = np.split(observations[:, self._columns], 4, axis=1)
        cos, sin = np.cos(angles[:, 2]), np.sin(angles[:, 2])
        for x, y, _ in (position.T, velocity.T):  # along the nose
            x[:], y[:] = cos * x + sin * y, cos * y - sin * x

        offsets -= self._dt * position
        speed = (POSITION_I * offsets - POSITION_P * position).clip(-MAX_SPEED, MAX_SPEED)
        slips += self._dt * (speed - velocity)
        push = VELOCITY_P * (speed - velocity) + VELOCITY_I * slips + VELOCITY_FORWARD * speed
        tilt = np.column_stack([-push[:, 1], push[:, 0], 0 * cos]).clip(-MAX_TILT, MAX_TILT)
        thrust = (self._hover + 1000 * push[:, 2]).clip(MIN_THRUST, MAX_THRUST) - self._hover

        spin = np.degrees(spin)
        wanted = ANGLE_P * (tilt - np.degrees(angles)) - ANGLE_D * spin
        counts = (RATE_P * (wanted - spin) + RATE_FORWARD * wanted).clip(-HALF_RANGE, HALF_RANGE)
        smooth = self._forward[0] * counts + first
        first[:] = self._forward[1] * counts - self._back[1] * smooth + second
        second[:] = self._forward[2] * counts - self._back[2] * smooth
        actions = self._neutral + np.column_stack([thrust, smooth]) @ self._mixer
        return np.asarray(actions.clip(-1, 1), np.float32)

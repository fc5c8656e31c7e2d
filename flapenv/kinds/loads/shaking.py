"""Copies of a recorded hover whose body is shaken, and whose residual loads stay as they were.

In free flight the body's motion follows from the loads, so a network can read the loads off it. It
then fits the flights well, but has cause and effect the wrong way round: it loses most of the
damping in yaw, and on a mount its lift is a tenth too low. In these copies the body tells nothing.
They assume that the blade elements give the effect of the shaking, which is small.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from flapenv.aero.kinematics import derivative
from flapenv.arrays import Floats
from flapenv.kinds.loads.recordings import LoadedFlight
from flaplog.signals import low_pass

# All were chosen on examples/my_robot.toml, by its derivatives in the flow solver.
COPIES = 2
RIPPLE = (0.0, 1.1)  # the share of the body's own quick motion that a copy keeps, in each axis
SLOWEST_RIPPLE = 0.5  # cycles a beat
SPIN = 0.01  # the RMS that is added in each axis, over the wingbeat's angular frequency
_SPIN_LAGS = (1 / 8, 1)  # in beats: the time constants that smooth it


def shaken(
    flight: LoadedFlight, period: float, beat: float, random: np.random.Generator
) -> LoadedFlight:
    """One copy. `period` is that of the rows in seconds, and `beat` the rows in a wingbeat."""
    motion, accelerations = dict(flight.motion), dict(flight.accelerations)
    time = period * np.arange(len(motion["velocity"]), dtype=np.float64)

    def ripple(series: Floats) -> Floats:
        return np.asarray(series - low_pass(series, SLOWEST_RIPPLE / beat))

    speed = (random.uniform(*RIPPLE, 3) - 1) * ripple(motion["velocity"])
    spin = (random.uniform(*RIPPLE, 3) - 1) * ripple(motion["angular_velocity"])
    spin += SPIN * math.tau / (beat * period) * _smooth_noise(len(time), beat, random)
    motion["velocity"] = motion["velocity"] + speed
    motion["angular_velocity"] = motion["angular_velocity"] + spin
    # Without its slow part, the turn leaves the wind where the flight met it.
    turn = Rotation.from_rotvec(ripple(period * spin.cumsum(axis=0)))
    attitude = Rotation.from_quat(motion["attitude"], scalar_first=True) * turn
    motion["attitude"] = attitude.as_quat(scalar_first=True)
    for name, added in (("acceleration", speed), ("angular_acceleration", spin)):
        accelerations[name] = accelerations[name] + derivative(added, time)
    return replace(flight, motion=motion, accelerations=accelerations)


def _smooth_noise(rows: int, beat: float, random: np.random.Generator) -> Floats:
    """(rows, 3), with an RMS of 1."""
    noise = random.normal(size=(rows, 3))
    for beats in _SPIN_LAGS:
        noise = lfilter([1], [1, -math.exp(-1 / (beats * beat))], noise, axis=0)
    return np.asarray(noise / math.sqrt(np.square(noise).mean()))

"""What can be switched on in any env: wind, randomised vehicles and imperfect sensors.

Each keyword takes one of these, a dict of its fields, or True for a moderate default that
suits the vehicle's size.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from flapenv.tasks import scales
from flapenv.vehicles.schema import Angle, NonNegative, Positive, Settings, Triple
from flapenv.vehicles.vehicle import Vehicle

Share = Annotated[float, Field(ge=0, le=0.9)]
Factor = Annotated[float, Field(ge=0.1, le=10)]
Spread = Share | tuple[Factor, Factor]
Speed = Annotated[float, Field(ge=0, le=100)]
AngleNoise = Annotated[Angle, Field(ge=0)]


class Wind(Settings):
    """The velocity of the air in m/s, in world axes. The parts add up."""

    steady: Triple | None = None  # None: still air, or the nominal headwind on a mount
    random: Speed = 0.0  # each episode adds a level wind of up to this, from any side
    gust_speed: Speed = 0.0  # the largest peak of a "1 - cosine" gust
    gust_duration: Positive = 0.5  # s
    gust_interval: Positive = 2.0  # s: each such interval holds one gust
    turbulence: Speed = 0.0  # Dryden intensity: the standard deviation on each axis
    length_scale: Positive = 3.0  # m: MIL-F-8785C's vertical scale at its lowest height, 10 ft

    @model_validator(mode="after")
    def _check_gusts(self) -> Self:
        self.require_beside("gust_speed", "gust_duration", "gust_interval")
        self.require_beside("turbulence", "length_scale")
        if self.gust_duration > self.gust_interval:
            raise ValueError("gust_duration cannot exceed gust_interval")
        return self


class Randomization(Settings):
    """Each episode scales these by its own uniform factor: 1 +- a share, or (lowest, highest)."""

    mass: Spread = 0.0  # of the body
    inertia: Spread = 0.0  # of the body, each axis by itself
    servo: Spread = 0.0  # each servo's gains and, apart from them, its torque limit
    density: Spread = 0.0
    wing_damage: Share = 0.0  # one wing loses up to this share of its area, from the tip

    def factors(self) -> NDArray[np.float64]:
        """The lowest and the highest factor on each field, the last on a wing's area."""
        spreads = [sorted(s) if isinstance(s, tuple) else [1 - s, 1 + s] for _, s in self]
        return np.array([*spreads[:-1], [1 - self.wing_damage, 1]])


class Sensors(Settings):
    """Standard deviations. Noise is drawn for each observation, and a bias for each episode."""

    position_noise: NonNegative = 0.0  # motion capture, m
    position_bias: NonNegative = 0.0
    velocity_noise: NonNegative = 0.0  # m/s
    attitude_noise: AngleNoise = 0.0
    attitude_bias: AngleNoise = 0.0
    gyro_noise: NonNegative = 0.0  # IMU, rad/s
    gyro_bias: NonNegative = 0.0
    accelerometer_noise: NonNegative = 0.0  # m/s2
    accelerometer_bias: NonNegative = 0.0
    force_noise: NonNegative = 0.0  # load cell, as a share of the vehicle's weight
    force_bias: NonNegative = 0.0


# What True means. All are our estimates, for a small robot in a motion-capture room.
_MODERATE: dict[type[Settings], dict[str, float]] = {
    Wind: {"gust_speed": 1.0, "gust_duration": 0.5, "gust_interval": 2.0}
    | {"turbulence": 0.2, "length_scale": 3.0},
    Randomization: {
        "mass": 0.1,
        "inertia": 0.1,
        "servo": 0.1,
        "density": 0.05,
        "wing_damage": 0.03,
    },
    Sensors: {
        "position_noise": 0.001,
        "position_bias": 0.001,
        "velocity_noise": 0.02,
        "attitude_noise": math.radians(0.5),
        "attitude_bias": math.radians(0.5),
        "gyro_noise": 0.05,
        "gyro_bias": 0.02,
        "accelerometer_noise": 0.3,
        "accelerometer_bias": 0.1,
        "force_noise": 0.01,
        "force_bias": 0.01,
    },
}
# The power of the vehicle's size with which each of those grows.
_POWERS = {
    **dict.fromkeys(("length_scale", "position_noise", "position_bias"), 1.0),
    **dict.fromkeys(("gust_speed", "turbulence", "velocity_noise"), 0.5),
    **dict.fromkeys(("gust_duration", "gust_interval"), 0.5),
    **dict.fromkeys(("gyro_noise", "gyro_bias"), -0.5),
}


def _moderate(kind: type[Any], name: str, vehicles: Sequence[Vehicle]) -> dict[str, float]:
    designs = {id(vehicle): vehicle for vehicle in vehicles}.values()
    size, *others = {float(scales.size(design.wing.length)) for design in designs}
    if others and _POWERS.keys() & _MODERATE[kind]:
        raise ValueError(
            f"{name}=True follows the length of the wing, in which these vehicles differ: give "
            f"one dict of {', '.join(_MODERATE[kind])} for all"
        )
    return {key: value * size ** _POWERS.get(key, 0) for key, value in _MODERATE[kind].items()}


def read_option(kind: type[Any], name: str, value: object, vehicles: Sequence[Vehicle]) -> Any:
    if value is None or isinstance(value, bool):
        value = _moderate(kind, name, vehicles) if value else {}
    elif kind is Wind and isinstance(value, list | tuple | np.ndarray):
        value = {"steady": np.asarray(value).tolist()}
    elif not isinstance(value, kind | Mapping):
        fields = ", ".join(kind.model_fields)
        raise ValueError(f"{name} must be True or a dict of {fields}, not {value!r}")
    return kind.parse(value, name)

"""Noise and bias on the state that a task observes. Logs and rewards stay true."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from flapenv.arrays import Floats, Indices, Mask, Singles
from flapenv.engine.batch import Engine
from flapenv.engine.sensing import SensedState, Vector, rows_of
from flapenv.envs.options import Sensors
from flapenv.kernels import noise, streams
from flapenv.kernels.jit import kernel


class Sensor(NamedTuple):
    """One three-axis sensor."""

    kind: str  # with which the names of its settings in `Sensors` begin
    vector: Vector


def _every_sensor(wings: int) -> list[Sensor]:
    """The sensors of a vehicle. Each one's place in this list numbers its random draws."""
    return [
        Sensor("position", Vector(("position",))),
        Sensor("velocity", Vector(("velocity", "mean_velocity"))),
        Sensor("attitude", Vector(("attitude",))),
        Sensor("gyro", Vector(("angular_velocity",))),
        Sensor("accelerometer", Vector(("specific_force", "mean_specific_force"))),
        Sensor("force", Vector(("force", "mean_force"))),
        Sensor("force", Vector(("force_body",))),
        *(Sensor("force", Vector(("wing_force",), wing)) for wing in range(wings)),
    ]


class SensorNoise:
    """Draws the errors of a batch's readings: noise for each, and a `bias` for each episode."""

    def __init__(
        self, engine: Engine, settings: Sensors, sensed: SensedState, observed: Iterable[str]
    ) -> None:
        """Choose the sensors. `observed` names what the task reads, which one must disturb."""
        sensors = _every_sensor(len(engine.layout.topology.wings))
        deviations = np.array([settings.deviations(sensor.kind) for sensor in sensors])
        noisy = np.flatnonzero(deviations.any(axis=1))
        disturbed = rows_of(engine, (name for k in noisy for name in sensors[k].vector.fields))
        if not disturbed & rows_of(engine, observed):
            kinds = ", ".join(dict.fromkeys(sensors[k].kind for k in noisy))
            raise ValueError(f"this task observes no {kinds} sensor, so sensors= would do nothing")
        used = [k for k in noisy if sensed.holds(sensors[k].vector)]
        sensed.disturb([sensors[k].vector for k in used])
        weight = engine.per_vehicle(lambda vehicle: vehicle.weight)
        units = np.where([sensors[k].kind == "force" for k in used], weight[:, None], 1.0)
        # Like `errors`, these have three columns for each sensor.
        self._deviations = (units * deviations[used].T[:, None]).repeat(3, axis=2)  # noise, bias
        self._numbers = (3 * np.array(used, np.int64)[:, None] + np.arange(3)).ravel()
        self._sensed = sensed
        self.bias = np.zeros_like(sensed.errors)

    def draw(self, mask: Mask, seeds: Indices, samples: Indices) -> None:
        """Draw the errors of the masked vehicles' readings at these samples."""
        _draw(mask, seeds, samples, self._numbers, self._deviations, self.bias, self._sensed.errors)


@kernel
def _draw(
    mask: Mask,
    seeds: Indices,
    samples: Indices,
    numbers: Indices,
    deviations: Floats,
    bias: Singles,
    errors: Singles,
) -> None:
    count = len(numbers)
    for n in range(len(mask)):
        if not mask[n]:
            continue
        lasting = noise.scramble(seeds[n], streams.SENSOR_BIAS)
        for k in range(count if samples[n] == 0 else 0):
            bias[n, k] = deviations[1, n, k] * noise.normal(lasting, numbers[k])
        key = noise.scramble(noise.scramble(seeds[n], streams.SENSOR_NOISE), samples[n])
        for k in range(count):
            errors[n, k] = bias[n, k] + deviations[0, n, k] * noise.normal(key, numbers[k])

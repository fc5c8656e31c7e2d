"""Noise and bias on the state that a task observes. Logs and rewards stay true."""

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Indices, Mask
from flapenv.engine.batch import Engine
from flapenv.engine.layout import Block
from flapenv.engine.sight import Sight
from flapenv.envs.options import Sensors
from flapenv.kernels import noise, streams
from flapenv.kernels.jit import kernel

# The fields that each sensor reads.
_FIELDS = {
    "position": ("position",),
    "velocity": ("velocity", "mean_velocity"),
    "attitude": ("attitude",),
    "gyro": ("angular_velocity",),
    "accelerometer": ("specific_force", "mean_specific_force"),
    "force": ("force", "mean_force"),
}


class Instruments:
    def __init__(self, engine: Engine, sensors: Sensors, sight: Sight) -> None:
        spreads = {
            kind: [getattr(sensors, f"{kind}_{part}", 0.0) for part in ("noise", "bias")]
            for kind in _FIELDS
        }
        read = [
            kind
            for kind, names in _FIELDS.items()
            if any(spreads[kind])
            and sight.rows & {r for name in names for r in engine.rows_of(name)}
        ]
        if not read:
            noisy = ", ".join(kind for kind in _FIELDS if any(spreads[kind]))
            raise ValueError(f"this task observes no {noisy} sensor, so sensors= would do nothing")
        sight.disturb([_FIELDS[kind] for kind in read])
        weight = engine.per_vehicle(lambda vehicle: vehicle.weight)
        self._spread = np.zeros((engine.size, len(read), 2))  # of noise, of bias
        for k, kind in enumerate(read):
            self._spread[:, k] = (
                np.outer(weight, spreads[kind]) if kind == "force" else spreads[kind]
            )
        # Each sensor keeps its own random numbers, whichever others are read.
        self._numbers = np.array([3 * list(_FIELDS).index(kind) for kind in read], np.int64)
        self.bias, self._sight = np.zeros_like(sight.errors), sight

    def draw(self, mask: Mask, seeds: Indices, samples: Indices) -> None:
        """The errors of the masked vehicles' readings at these samples."""
        _draw(mask, seeds, samples, self._numbers, self._spread, self.bias, self._sight.errors)


@kernel
def _draw(
    mask: Mask,
    seeds: Indices,
    samples: Indices,
    numbers: Indices,
    spread: NDArray[np.float64],
    bias: Block,
    errors: Block,
) -> None:
    for n in range(len(mask)):
        if not mask[n]:
            continue
        lasting = noise.scramble(seeds[n], streams.SENSOR_BIAS)
        key = noise.scramble(noise.scramble(seeds[n], streams.SENSOR_NOISE), samples[n])
        for k in range(errors.shape[1]):
            sensor, number = k // 3, numbers[k // 3] + k % 3
            if samples[n] == 0:
                bias[n, k] = spread[n, sensor, 1] * noise.normal(lasting, number)
            errors[n, k] = bias[n, k] + spread[n, sensor, 0] * noise.normal(key, number)

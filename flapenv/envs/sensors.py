"""Noise and bias on the observations that a sensor would supply. Logs and rewards stay true."""

import numpy as np
from numpy.typing import NDArray

from flapenv import noise, streams
from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.layout import Block
from flapenv.engine.measure import End
from flapenv.engine.memory import Mask
from flapenv.envs.options import Sensors
from flapenv.jit import kernel

# By an observation's name, less its axis.
_SENSOR_OF = {
    "position_error": "position",
    "velocity_error": "velocity",
    "vertical_velocity": "velocity",
    "rotation": "attitude",
    "angular_velocity": "gyro",
    "specific_force": "accelerometer",
    "force": "force",
}


class Instruments:
    def __init__(self, engine: Engine, sensors: Sensors, names: tuple[str, ...]) -> None:
        kinds = [_SENSOR_OF.get(name) or _SENSOR_OF.get(name[:-2]) for name in names]
        self._columns = np.flatnonzero([kind is not None for kind in kinds])
        self._spread = np.zeros((engine.size, len(self._columns), 2))  # of noise, of bias
        weight = engine.per_vehicle(lambda vehicle: vehicle.weight)
        for k, kind in enumerate(filter(None, kinds)):
            spread = [getattr(sensors, f"{kind}_{part}", 0.0) for part in ("noise", "bias")]
            self._spread[:, k] = np.outer(weight, spread) if kind == "force" else spread
        self._bias = np.zeros(self._spread.shape[:2])

    def corrupt(
        self, flat: Block, mask: Mask, seeds: NDArray[np.int64], observations: Block
    ) -> None:
        _corrupt(flat, mask, seeds, self._columns, self._spread, self._bias, observations)


@kernel
def _corrupt(
    flat: Block,
    mask: Mask,
    seeds: NDArray[np.int64],
    columns: NDArray[np.int64],
    spread: NDArray[np.float64],
    bias: NDArray[np.float64],
    observations: Block,
) -> None:
    for n in range(len(mask)):
        at = row.origin(n)
        if not mask[n] or flat[at + row.ENDED] == End.DIVERGED.value:
            continue
        clock = int(flat[at + row.CLOCK])
        if clock == 0:
            key = noise.scramble(seeds[n], streams.SENSOR_BIAS)
            for k in range(len(columns)):
                bias[n, k] = spread[n, k, 1] * noise.normal(key, k)
        key = noise.scramble(noise.scramble(seeds[n], streams.SENSOR_NOISE), clock)
        for k in range(len(columns)):
            observations[n, columns[k]] += bias[n, k] + spread[n, k, 0] * noise.normal(key, k)

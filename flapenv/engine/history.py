"""Past samples, brought back from a row buffer so that a task can observe them."""

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.layout import LANES, Block, get, put
from flapenv.engine.memory import Mask
from flapenv.engine.rows import COLUMNS, RowBuffer
from flapenv.jit import kernel, pointer
from flapenv.vectors import NOTHING, add, rotation

_OFFSETS = np.array([*COLUMNS.values(), *range(row.ACTION, row.COMMAND, LANES)])
_FELT = list(COLUMNS).index("specific_force_x")


class History:
    def __init__(self, engine: Engine, capacity: int) -> None:
        self._engine, everyone = engine, np.arange(engine.size)
        engine.history = RowBuffer(engine.lanes, everyone, capacity, len(engine.action_names))
        self.flat = engine.flat.copy()

    @staticmethod
    def width(engine: Engine) -> int:
        return len(COLUMNS) + len(engine.action_names)

    def recall(self, mask: Mask, samples: NDArray[np.int64], averaged: int) -> Block:
        """Blocks that show the masked vehicles as they were, with an IMU's mean over `averaged`."""
        engine = self._engine
        _recall(engine.flat, engine.history.data, mask, samples, averaged, self.flat)
        return self.flat


@kernel
def _recall(
    flat: Block, rows: Block, mask: Mask, samples: NDArray[np.int64], averaged: int, past: Block
) -> None:
    b, capacity = pointer(past, 0), rows.shape[1]
    for n in range(len(mask)):
        if not mask[n]:
            continue
        at, sample = row.origin(n), samples[n]
        for k in range(rows.shape[2]):
            b[at + _OFFSETS[k]] = rows[n, sample % capacity, k]
        axes = rotation(b[at + row.ATTITUDE], get(b, at + row.ATTITUDE + LANES))
        row.put_matrix(b, at + row.BODY_AXES, axes)
        put(b, at + row.MEAN_WIND, get(flat, at + row.MEAN_WIND))
        b[at + row.CLOCK], b[at + row.ENDED] = sample, flat[at + row.ENDED]
        felt, count = NOTHING, min(averaged, sample)
        for earlier in range(sample - count + 1, sample + 1):
            stored = rows[n, earlier % capacity]
            felt = add(felt, (stored[_FELT], stored[_FELT + 1], stored[_FELT + 2]))
        put(b, at + row.SUM_SPECIFIC_FORCE, felt)
        b[at + row.SUM_COUNT] = count

"""A batch's blocks, read and written by vehicle from Python."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.commands import NEVER
from flapenv.engine.layout import LANES, Block
from flapenv.engine.parameters import derive_all, parameter_rows
from flapenv.vehicles.vehicle import Vehicle

Mask = NDArray[np.bool_]
OVERFLOW = "the vehicle's numbers overflow single precision: are they in SI units?"


class Memory:
    """The parameters and state of `len(kinds)` vehicles, where vehicle n is `designs[kinds[n]]`."""

    def __init__(
        self, designs: Sequence[Vehicle], kinds: NDArray[np.int64], sample_rate: float
    ) -> None:
        self.size = len(kinds)
        self.block_count = -(-self.size // LANES)
        self.lanes = self.block_count * LANES
        self.flat = _aligned(self.block_count * row.SIZE)
        # flat[origins + offset] is one quantity of every vehicle.
        self.origins = np.arange(self.size) // LANES * row.SIZE + np.arange(self.size) % LANES
        # Spare lanes copy a real vehicle, so that they compute with ordinary numbers.
        kinds = np.resize(kinds, self.lanes)
        tables = [parameter_rows(design, sample_rate) for design in designs]
        for field in tables[0]:
            values = np.array([table[field] for table in tables]).reshape(len(tables), -1)
            if not (np.abs(values) < 1e30).all():
                raise ValueError(OVERFLOW)
            self._view(field)[:] = values[kinds].reshape(self.block_count, LANES, 1, -1)
        self.fill(row.SURFACE_COUNT, max(len(design.surfaces) for design in designs))
        for field, value in (
            (row.SUBSTEPS, 1),
            (row.FREE, 1),
            (row.SAMPLE_LIMIT, NEVER),
            (row.MAX_DISTANCE, NEVER),
            (row.MAX_SPEED, NEVER),
            (row.MIN_UPRIGHT, -NEVER),
            (row.MIN_HEIGHT, -NEVER),
        ):
            self.fill(field, value)
        derive_all(self.flat)
        step.restart(self.flat, np.ones(self.lanes, bool))
        for field, value in ((row.ENDED, 1), (row.RUNNING, 0)):
            self._view(field)[-1, self.size - self.lanes + LANES :] = value

    def __setstate__(self, state: dict[str, Block]) -> None:
        vars(self).update(state, flat=_aligned(len(state["flat"])))
        self.flat[:] = state["flat"]

    def _view(self, field: int) -> Block:
        """(blocks, lanes, sides, components), sharing memory."""
        count, sides = row.SHAPES[field - row.RATE if row.RATE <= field < row.START else field]
        span = self.flat.reshape(-1, row.SIZE)[:, field : field + count * sides * LANES]
        return span.reshape(-1, count, sides, LANES).transpose(0, 3, 2, 1)

    def get(self, field: int) -> Block:
        """A copy, of shape (n, [2 wings,] [components]). Right wings are stored mirrored."""
        view = self._view(field)
        shape = [size for size in view.shape[2:] if size > 1]
        return np.array(view).reshape(self.lanes, *shape)[: self.size]

    def set(self, field: int, values: ArrayLike, mask: Mask | None = None) -> None:
        """Write what `get` returns, or what broadcasts to it, for all or the masked vehicles."""
        view = self._view(field)
        shape = [size for size in view.shape[2:] if size > 1]
        full = np.broadcast_to(values, (self.size, *shape)).reshape(self.size, *view.shape[2:])
        chosen = np.arange(self.size) if mask is None else np.flatnonzero(mask)
        view[chosen // LANES, chosen % LANES] = full[chosen]

    def fill(self, field: int, value: float) -> None:
        """Write one value everywhere, spare lanes included."""
        self._view(field)[:] = value

    def copy_from(self, flat: Block, mask: Mask) -> None:
        """Take the masked vehicles' every row from a copy of `flat`."""
        chosen = np.flatnonzero(mask)
        shape = (self.block_count, -1, LANES)
        at = (chosen // LANES, slice(None), chosen % LANES)
        self.flat.reshape(shape)[at] = flat.reshape(shape)[at]


def _aligned(size: int) -> Block:
    """Zeros that start on a cache line, so that no row straddles two."""
    spare = np.zeros(size + 16, np.float32)
    skip = -spare.ctypes.data % 64 // 4
    return spare[skip : skip + size]

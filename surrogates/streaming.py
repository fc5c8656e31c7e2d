"""Forecasts row by row for a batch of vehicles, equal to those from whole windows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from surrogates.data import Floats, Indices
from surrogates.models.causal import CausalModel, History

if TYPE_CHECKING:
    from surrogates.checkpoint import Checkpoint

_BLOCK = 512  # vehicles in one pass, so that its activations stay in the cache


def checked(values: ArrayLike, lead: tuple[int | None, ...], channels: Sequence[str]) -> Floats:
    """`values` as float32, if their shape is `lead` (None for any size) and then the channels."""
    array, wanted = np.asarray(values, np.float32), (*lead, len(channels))
    if array.shape[1:] != wanted[1:] or wanted[0] not in (None, len(array)):
        sizes = ", ".join("n" if size is None else str(size) for size in wanted)
        raise ValueError(f"expected shape ({sizes}) for {', '.join(channels)}, not {array.shape}")
    return array


class _Rings(History):
    """Each layer's recent inputs, in ring buffers that every vehicle turns at its own pace."""

    def __init__(self, n: int) -> None:
        self._n = n
        self._clock = np.zeros(n, np.int64)
        self._rings: list[Floats] = []  # (rows x vehicles, channels), in the order of the layers
        self._lags = self._sizes = np.empty(0, np.int64)  # one entry for each tap of each layer

    def begin(self, envs: Indices, fill: bool) -> None:
        """Start a pass that adds a row for `envs` or, with `fill`, makes it their whole past."""
        self._envs, self._fill, self._layer, self._tap = envs, fill, 0, 0
        if not fill:
            self._clock[envs] = clock = self._clock[envs] + 1
            self._slots = (clock[:, None] - self._lags) % self._sizes * self._n + envs[:, None]

    def taps(self, x: Tensor, count: int, lag: int) -> Tensor:
        rows = x.numpy()
        if self._layer == len(self._rings):
            size = (count - 1) * lag + 1
            self._rings.append(np.zeros((size * self._n, rows.shape[1]), np.float32))
            self._lags = np.append(self._lags, lag * np.arange(count)[::-1])
            self._sizes = np.append(self._sizes, [size] * count)
        ring = self._rings[self._layer]
        self._layer += 1
        if self._fill:
            ring.reshape(-1, self._n, rows.shape[1])[:, self._envs] = rows
            return x.repeat(1, count)
        slots = self._slots[:, self._tap : self._tap + count]
        self._tap += count
        ring[slots[:, -1]] = rows
        return torch.from_numpy(ring.take(slots, axis=0).reshape(len(rows), -1))


class Stream:
    """A causal model computes only what the new row changes; any other sees a sliding window."""

    def __init__(self, checkpoint: "Checkpoint", n: int) -> None:
        if n < 1:
            raise ValueError(f"a stream needs at least one vehicle, not {n}")
        self._checkpoint, self._rings = checkpoint, _Rings(n)
        self._all, self._waiting = np.arange(n), np.ones(n, bool)
        self._latest = np.zeros((n, checkpoint.horizon, len(checkpoint.targets)), np.float32)

    def reset(self, first_row: ArrayLike, mask: ArrayLike | None = None) -> Floats:
        """Make `first_row` (n, C_in), repeated, the whole history of the masked vehicles."""
        envs = self._select(mask)
        result = self._push(first_row, envs, fill=True)
        self._waiting[envs] = False
        return result

    def step(self, row: ArrayLike, mask: ArrayLike | None = None) -> Floats:
        """Add `row` (n, C_in) for the masked vehicles, and forecast (n, H, C_out).

        The other vehicles' rows are ignored, and their forecasts stay as they were.
        """
        envs = self._select(mask)
        if self._waiting[envs].any():
            raise ValueError("reset a vehicle's stream before its first step")
        return self._push(row, envs, fill=False)

    def _select(self, mask: ArrayLike | None) -> Indices:
        if mask is None:
            return self._all
        chosen = np.asarray(mask)
        if chosen.shape != self._all.shape or chosen.dtype != bool:
            raise ValueError(
                f"the mask must be {len(self._all)} booleans, not {chosen.dtype} {chosen.shape}"
            )
        return np.flatnonzero(chosen)

    def _push(self, row: ArrayLike, envs: Indices, fill: bool) -> Floats:
        checkpoint, network = self._checkpoint, self._checkpoint.network
        rows = checked(row, self._all.shape, checkpoint.inputs)
        with torch.inference_mode():
            for start in range(0, len(envs), _BLOCK):
                block = envs[start : start + _BLOCK]
                x = torch.from_numpy(checkpoint.input_scaler.normalise(rows[block]))
                self._rings.begin(block, fill)
                if isinstance(network, CausalModel):
                    y = network.decode(network.encode(x, self._rings))
                else:
                    windows = self._rings.taps(x, checkpoint.window, 1)
                    y = network(windows.view(len(x), checkpoint.window, -1))
                self._latest[block] = checkpoint.target_scaler.restore(y.numpy())
        return self._latest.copy()

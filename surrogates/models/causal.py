"""Causal networks, written once against a `History` that supplies each layer's earlier rows.

The history decides how the network runs: over whole sequences, over only the rows that a window's
last output depends on, or (in `surrogates.streaming`) one new row at a time.
"""

import torch
from torch import Tensor, nn

from surrogates.models.base import Shape


class History:
    """Whole sequences (n, rows, channels), in which row 0 stands for all earlier rows."""

    def taps(self, x: Tensor, count: int, lag: int) -> Tensor:
        """Each row joined with those before it: `count` rows, `lag` apart, oldest first."""
        rows = x.shape[1]
        padded = torch.cat([x[:, :1].expand(-1, (count - 1) * lag, -1), x], 1)
        return torch.cat([padded[:, tap * lag : tap * lag + rows] for tap in range(count)], 2)

    def thin(self, x: Tensor, spacing: int) -> Tensor:
        """Declare that every later lag is a multiple of `spacing`, a power of two."""
        return x


class _LastRow(History):
    """Drops the rows that the last output cannot depend on."""

    def __init__(self, span: int) -> None:
        self.span = span

    def taps(self, x: Tensor, count: int, lag: int) -> Tensor:
        return super().taps(x, count, lag * x.shape[1] // self.span)

    def thin(self, x: Tensor, spacing: int) -> Tensor:
        step = spacing * x.shape[1] // self.span
        return x[:, step - 1 :: step]


class CausalNetwork(nn.Module):
    """A network that looks back at most `span` rows, the window rounded down to a power of two."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.span = 1 << (shape.window.bit_length() - 1)

    def encode(self, x: Tensor, history: History) -> Tensor:
        """Features of each row; only `history` may move values between rows."""
        raise NotImplementedError

    def decode(self, features: Tensor) -> Tensor:
        """Forecasts (n, H, C_out) from the features (n, F) of windows' last rows."""
        raise NotImplementedError

    def forward(self, x: Tensor, ends: Tensor | None = None) -> Tensor:
        """Forecast from windows or, in one pass over sequences, from each of the rows `ends`."""
        if ends is None:
            return self.decode(self.encode(x[:, -self.span :], _LastRow(self.span))[:, -1])
        return self.decode(self.encode(x, History()).flatten(0, 1).index_select(0, ends))

"""The part of a load model's error that lasts for some wingbeats, and so moves the vehicle.

A path follows the mean force and moment on the whole vehicle. It also follows the swing of each
wing's loads at the wingbeat's frequency, which bends the stroke and rocks the body in time with it.
Errors in both are small beside those of single rows, so a loss on rows alone leaves them wrong.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from surrogates.data import Singles

# All were chosen on the hummingbird in the flow solver.
BEATS = 3  # in a span
BATCH_ROWS = 1152  # in the spans of a batch, which are eight at the usual sample rate
MEAN_WEIGHT = 4.0  # of the error in a span's mean, beside that of a row
SWING_WEIGHT = 14.0  # likewise, of that in its swing
# Of a wing's loads: its normal force, and the moments that flap and twist it.
_DRIVING = slice(2, 5)


class Spans:
    """Runs of consecutive rows, in the flights that give the whole vehicle's loads.

    Args:
        starts: The rows at which a span may start.
        places: For each row, its place in `to_body`.
        to_body: (places, loads, 6), as in a `LoadEpisode` but over the size of its results.
        beat: The rows in a wingbeat.
    """

    def __init__(self, starts: Tensor, places: Tensor, to_body: Tensor, beat: float) -> None:
        self._starts = starts
        self._places = places
        self._to_body = to_body
        self._offsets = torch.arange(round(BEATS * beat))
        phase = math.tau / beat * self._offsets
        self._waves = torch.stack([phase.sin(), phase.cos()]) / len(phase)

    @classmethod
    def among(
        cls, flights: Sequence[tuple[int, Singles | None]], residuals: Tensor, beat: float
    ) -> Self | None:
        """Those of some flights, each given as its count of rows and its `to_body`, or None.

        `residuals` are (rows, loads), of all the flights end to end.
        """
        length = round(BEATS * beat)
        usable = [to_body is not None and count >= length for count, to_body in flights]
        if not any(usable):
            return None
        starts, matrices, first = [], [], 0
        for (count, to_body), used in zip(flights, usable, strict=True):
            if used and to_body is not None:
                # The first and the last span are drawn more often, since no other has their rows.
                starts.append(first + (torch.arange(count) - length // 2).clamp(0, count - length))
                matrices.append(torch.from_numpy(to_body).flatten(1, 2))
            first += count
        covered = torch.from_numpy(np.repeat(usable, [count for count, _ in flights]))
        joined = torch.cat(matrices)
        size = _on_body(residuals[covered], joined)[:, :3].square().mean().sqrt()
        if not size:
            return None
        return cls(torch.cat(starts), covered.cumsum(0) - 1, joined / size, beat)

    def draw(self) -> Tensor:
        """(spans, rows) of a random batch."""
        count = max(BATCH_ROWS // len(self._offsets), 2)
        return self._starts[torch.randint(len(self._starts), (count, 1))] + self._offsets

    def lasting_error(self, errors: Tensor, weight: Tensor, spans: Tensor) -> Tensor:
        """The loss on these (rows, loads) errors, which are those of `spans` end to end.

        `weight` is that of each load in a row's error.
        """
        whole = _on_body(errors, self._to_body[self._places[spans.flatten()]])
        mean = whole.view(*spans.shape, 6).mean(1)
        of_parts = (errors * weight).view(*spans.shape, -1, 6)
        swing = self._waves @ of_parts[:, :, :-1, _DRIVING].flatten(2)
        return MEAN_WEIGHT * mean_length(mean) + SWING_WEIGHT * mean_length(swing.flatten(1))


def mean_length(errors: Tensor) -> Tensor:
    """The mean of the rows' RMS, and not of its square, so that wild flights do not prevail."""
    return (errors.square().mean(1) + 1e-8).sqrt().mean()


def _on_body(loads: Tensor, to_body: Tensor) -> Tensor:
    return (loads[:, :, None] * to_body).sum(1)

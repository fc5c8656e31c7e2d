"""From a forecaster's angles to the smooth commands that make the servos follow them.

Each forecast has an error of its own, and loads go with the rates and accelerations of the angles,
which magnify it. So the forecasts that cover a row are averaged, and a polynomial is fitted to the
rows on both sides of it. Neither delays the stroke.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from flapenv.arrays import Mask, Singles

# Our choices. The fit keeps 96% of a stroke's second harmonic, 59% of its third, 4% of its fifth.
HALF_WIDTH = 0.5  # wingbeats to each side
DEGREE = 6


class Smoother:
    """The filter that turns a batch's forecasts of angles into commands.

    `beat` is the rows in a wingbeat. `servos` has each angle's bandwidth, in cycles a row, and its
    damping ratio.
    """

    def __init__(
        self, count: int, horizon: int, beat: float, servos: Sequence[tuple[float, float]]
    ) -> None:
        fewest = DEGREE / 2 + 1  # rows to each side, or the fit is not determined
        half_width = max(HALF_WIDTH * beat, fewest)
        self.ahead = math.floor(half_width)  # rows needed after the one that is commanded
        places = np.arange(-self.ahead, self.ahead + 1) / half_width
        taper = np.cos(np.pi / 2 * places)
        fit = np.linalg.pinv(taper[:, None] * np.vander(places, DEGREE + 1, True)) * taper
        # A servo's command is angle + 2 damping rate / omega + acceleration / omega^2.
        bandwidth, damping = np.transpose(servos)
        omega = 2 * np.pi * bandwidth * half_width
        self._weights = fit[:3].T @ [np.ones_like(omega), 2 * damping / omega, 2 / omega**2]
        # Far forecasts are worse. A row's mean is complete once it is the first that is forecast.
        self._horizon = min(horizon, math.ceil(half_width))
        self._shares = 1 / np.arange(self._horizon, 0, -1)[:, None]
        self._rows = np.zeros((count, len(places) + self._horizon - 1, len(servos)))

    def start(self, mask: Mask, forecast: Singles) -> None:
        """Take the (count, horizon, angles) forecast from row 0. Before it, the wings are still."""
        self._rows[mask] = forecast[mask, :1]
        self._rows[mask, -self._horizon :] = forecast[mask, : self._horizon]

    def add(self, mask: Mask, forecast: Singles, new: Mask) -> None:
        """Move on by a row. Where no forecast is `new`, the last plays out, and its end holds."""
        self._rows[mask, :-1] = self._rows[mask, 1:]
        means = self._rows[new, -self._horizon :]
        means += self._shares * (forecast[new, : self._horizon] - means)
        self._rows[new, -self._horizon :] = means

    def commands(self) -> NDArray[np.float64]:
        """The (count, angles) of the row that lies `ahead` before the latest forecast's first."""
        rows = self._rows[:, : len(self._weights)]
        return np.asarray(np.einsum("nra,ra->na", rows, self._weights))

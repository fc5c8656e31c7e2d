"""The uneven stroke of a four-bar or a slider, from a table of its angle against the crank's."""

import functools
import math
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from flapenv.arrays import Floats
from flapenv.vehicles.schema import Angles, Settings

HARMONICS = 8
# Our choices. Each further harmonic would turn more of a table's rounding into acceleration.
CLOSE_FIT, WORST_FIT = 0.004, 0.02  # the largest error, as a share of the whole swing
LONGEST_GAP = math.radians(60)
_RESAMPLED = 720


class Series(NamedTuple):
    """bias + amplitude sin(x) + the overtones of x, where x is the crank's angle plus `phase`."""

    amplitude: float
    bias: float
    phase: float
    overtones: Floats  # (HARMONICS - 1, 2): the factors on sin(n x) and cos(n x), from n = 2


def overtone_motion(overtones: Any, sin: Any, cos: Any) -> tuple[Any, Any, Any]:
    """What (n, 2) overtones add to an angle, and its first two derivatives by the crank's.

    `sin` and `cos` are of the first harmonic's phase, as numbers or as symbols.
    """
    angle = ratio = curvature = 0
    own_sin, own_cos = sin, cos
    for order, (on_sin, on_cos) in enumerate(overtones, 2):
        own_sin, own_cos = own_sin * cos + own_cos * sin, own_cos * cos - own_sin * sin
        term = on_sin * own_sin + on_cos * own_cos
        angle += term
        ratio += order * (on_sin * own_cos - on_cos * own_sin)
        curvature -= order**2 * term
    return angle, ratio, curvature


class LinkageTable(Settings):
    """A joint's angle over one turn of its crank, in place of a sinusoid.

    The joint follows the Fourier series of the fewest harmonics that fits the table to 0.4% of its
    swing, and at most eight.

    Attributes:
        crank: The crank's angles in radians, rising through one turn, at most 60° apart.
        angle: The joint's angle at each.
    """

    crank: Annotated[Angles, Field(max_length=10_000)]
    angle: Annotated[Angles, Field(max_length=10_000)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _fit(self.crank, self.angle)
        return self

    @property
    def series(self) -> Series:
        return _fit(self.crank, self.angle)


@functools.lru_cache(maxsize=64)
def _fit(crank: tuple[float, ...], angle: tuple[float, ...]) -> Series:
    from scipy.interpolate import CubicSpline

    turned, angles = _one_turn(crank, angle)
    even = np.arange(_RESAMPLED) * math.tau / _RESAMPLED
    curve = CubicSpline(turned, angles, bc_type="periodic")
    spectrum = 2 / _RESAMPLED * np.fft.rfft(curve(even))[: HARMONICS + 1]
    spectrum[0] /= 2
    orders = np.arange(HARMONICS + 1)
    partial_sums = np.cumsum((spectrum * np.exp(1j * np.outer(turned, orders))).real, axis=1)
    errors = np.abs(partial_sums - angles[:, None]).max(axis=0) / np.ptp(angles)
    last = next((n for n in orders[1:] if errors[n] <= CLOSE_FIT), HARMONICS)
    if errors[last] > WORST_FIT:
        raise ValueError(
            f"no smooth stroke fits the table: the nearest misses it by {errors[last]:.1%} of its "
            "swing. Look for a mistyped row"
        )
    if np.abs(spectrum[1:]).argmax():
        raise ValueError("the table must have one wingbeat in a turn of the crank")
    spectrum[last + 1 :] = 0
    phase = float(np.angle(1j * spectrum[1]))
    shifted = (spectrum * np.exp(-1j * orders * phase))[2:]
    overtones = np.column_stack([-shifted.imag, shifted.real])
    return Series(float(abs(spectrum[1])), float(spectrum[0].real), phase, overtones)


def _one_turn(crank: tuple[float, ...], angle: tuple[float, ...]) -> tuple[Floats, Floats]:
    """The table with a last row that repeats its first, a turn later."""
    if len(crank) != len(angle):
        raise ValueError(f"crank has {len(crank)} entries, and angle has {len(angle)}")
    if not angle or not np.ptp(angle):
        raise ValueError("angle never changes, so the crank would move nothing")
    if np.abs(angle).max() > math.pi:
        raise ValueError("angle passes a half turn: if it is in degrees, call it angle_deg")
    turned, angles = np.array(crank), np.array(angle)
    if abs(turned[-1] - turned[0] - math.tau) < 1e-2:
        if abs(angles[-1] - angles[0]) > WORST_FIT * np.ptp(angles):
            raise ValueError("angle must be the same again after a whole turn of the crank")
        turned, angles = turned[:-1], angles[:-1]
    turned = np.append(turned, turned[0] + math.tau)
    gaps = np.diff(turned)
    if gaps.min() <= 0:
        raise ValueError(
            "crank must rise from entry to entry, through no more than one turn: if it is in "
            "degrees, call it crank_deg"
        )
    if gaps.max() > LONGEST_GAP + 1e-2:
        raise ValueError(
            f"crank leaves a gap of {math.degrees(gaps.max()):.4g} degrees: cover the whole turn, "
            f"in steps of at most {math.degrees(LONGEST_GAP):.0f}"
        )
    return turned, np.append(angles, angles[0])

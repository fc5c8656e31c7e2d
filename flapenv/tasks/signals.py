"""Tasks that follow one signal with the wings' angles: FlapKAD's flight, and a force on a mount."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flapenv import noise, streams
from flapenv.engine import layout as row
from flapenv.engine.batch import Engine
from flapenv.engine.commands import ACTION_NAMES
from flapenv.engine.layout import LANES, WINGS, Block
from flapenv.engine.memory import Mask
from flapenv.jit import inline, kernel
from flapenv.tasks.base import (
    ERROR,
    TERMS,
    Scores,
    Seeds,
    Task,
    close_score,
    closeness,
    open_score,
)
from flapenv.vectors import NOTHING
from flapenv.vehicles.vehicle import Vehicle

ROWS = 470  # FlapKAD's
MAX_REFERENCE_VALUES = 500_000_000
Reference = ArrayLike | Callable[[NDArray[np.float64]], ArrayLike] | None
Floats = NDArray[np.float64]
_MIRRORED = np.array([1, 1, -1, 1], np.float32)


class SignalTask(Task):
    """The reference is an offset plus sinusoids, drawn for each episode, or else the user's.

    `reference` is a number, one value for each row, (envs, rows) of them, or a function of time.
    """

    vehicle = "ornithopter"
    action = "angles"
    reward_terms = ("tracking",)
    channel: ClassVar[str]
    # Ranges, in units of `_unit`: the offset, then each sinusoid's amplitude and cycles a wingbeat.
    shape: ClassVar[tuple[tuple[float, float], ...]]

    def __init__(self, engine: Engine, samples: int, *, reference: Reference = None) -> None:
        super().__init__(engine, samples)
        if engine.size * samples > MAX_REFERENCE_VALUES:
            raise ValueError(
                f"{engine.size:,} envs of {samples:,} samples exceed the limit of "
                f"{MAX_REFERENCE_VALUES:,} reference values: use fewer envs or a shorter duration"
            )
        self._units = engine.per_vehicle(self._unit)
        self._shape = np.array(self.shape) if reference is None else None
        self.reference = np.zeros((engine.size, samples + 1), np.float32)
        if reference is not None:
            self.reference[:] = self._given(reference)

    @staticmethod
    @abstractmethod
    def _unit(vehicle: Vehicle) -> float:
        """The size of the reference, and the error at which the reward halves."""

    def _given(self, reference: Reference) -> Floats:
        envs, rows = self.reference.shape
        if callable(reference):
            reference = reference(np.arange(rows, dtype=float) * self.engine.sample_period)
        values = np.asarray(reference)
        fits = values.shape in ((), (rows,), (envs, rows)) and values.dtype.kind in "iuf"
        if not fits or not (np.abs(values) < 1e9).all():
            raise ValueError(
                f"reference must be finite numbers, of shape (), ({rows},) or ({envs}, {rows}), "
                f"not {values.dtype} {values.shape}"
            )
        return values

    @staticmethod
    def default_samples(vehicle: Vehicle, sample_rate: float) -> int:
        return ROWS - 1

    def start(self, mask: Mask, seeds: Seeds) -> None:
        if self._shape is not None:
            _draw(self.engine.flat, mask, seeds, self._units, self._shape, self.reference)

    def observe(
        self, flat: Block, mask: Mask, step_samples: int, observations: Block, scores: Scores
    ) -> None:
        force = isinstance(self, Force)
        _observe(flat, mask, step_samples, force, self.reference, self._units, observations, scores)

    def absorb(self, model: Engine, observations: Block) -> None:
        model.set(row.ANGLES, (observations[:, :4] * _MIRRORED).reshape(-1, 2, 2))

    def references(self, envs: NDArray[np.int64], rows: int) -> dict[str, Block]:
        return {self.channel: self.reference[envs, :rows]}


class Acquisition(SignalTask):
    """FlapKAD's protocol: free flight from settled wings, following a vertical velocity."""

    error_units = "m/s"
    channel = "vertical_velocity_reference"
    observation_names = (
        *ACTION_NAMES["angles"],
        *("cz_left", "cz_right", "cz_total", "vertical_velocity", channel),
    )
    shape = ((-1.0, 1.0), (0.0, 1.0), (0.05, 0.15))
    # The paper names validity limits but gives no figures. These are ours.
    MAX_TILT = math.radians(60)
    MAX_SPEED = 2.0  # nominal tip speeds

    def __init__(self, engine: Engine, samples: int, *, reference: Reference = None) -> None:
        super().__init__(engine, samples, reference=reference)
        self._speeds = engine.per_vehicle(lambda vehicle: vehicle.stroke.speed)
        engine.set(row.MIN_UPRIGHT, math.cos(self.MAX_TILT))
        engine.set(row.MAX_SPEED, self.MAX_SPEED * engine.per_vehicle(lambda v: v.tip_speed))

    @staticmethod
    def _unit(vehicle: Vehicle) -> float:
        return 0.05 * vehicle.tip_speed

    def start(self, mask: Mask, seeds: Seeds) -> None:
        super().start(mask, seeds)
        _release(self.engine.flat, mask, seeds, self._speeds, self._units)

    def absorb(self, model: Engine, observations: Block) -> None:
        super().absorb(model, observations)
        velocity = model.get(row.VELOCITY)
        if model.mount == "free":
            new = model.clock() == 0
            velocity[new] = (model.get(row.MEAN_WIND) + np.outer(self._speeds, [1, 0, 0]))[new]
        velocity[:, 2] = observations[:, 7] * (model.mount != "fixed")
        model.set(row.VELOCITY, velocity)


class Force(SignalTask):
    """On a fixed mount, make the wings' vertical force follow a reference."""

    mount = "fixed"
    error_units = "N"
    channel = "force_reference_z"
    observation_names = (
        *ACTION_NAMES["angles"],
        *(f"{name}_rate" for name in ACTION_NAMES["angles"]),
        *("force_x", "force_z", channel),
    )
    shape = ((2.0, 4.0), (0.0, 1.0), (0.05, 0.3), (0.5, 2.0), (0.5, 1.0))

    @staticmethod
    def _unit(vehicle: Vehicle) -> float:
        return 0.25 * vehicle.mass * 9.81  # a quarter of its weight on Earth


@kernel
def _draw(
    flat: Block, mask: Mask, seeds: Seeds, units: Floats, shape: Floats, reference: Block
) -> None:
    for n in range(len(mask)):
        if not mask[n]:
            continue
        key = noise.scramble(seeds[n], streams.GOAL)
        offset = units[n] * noise.uniform(key, 0, shape[0, 0], shape[0, 1])
        for sample in range(reference.shape[1]):
            reference[n, sample] = offset
        for k in range(1, len(shape), 2):
            amplitude = units[n] * noise.uniform(key, k, shape[k, 0], shape[k, 1])
            cycles = noise.uniform(key, k + 1, shape[k + 1, 0], shape[k + 1, 1])
            wave = amplitude * np.exp(1j * noise.uniform(key, -k, 0.0, 2 * math.pi))
            turn = np.exp(2j * math.pi * cycles / flat[row.origin(n) + row.BEAT])
            for sample in range(reference.shape[1]):
                reference[n, sample] += wave.imag
                wave *= turn


@kernel
def _release(flat: Block, mask: Mask, seeds: Seeds, speeds: Floats, units: Floats) -> None:
    """Near level flight at the nominal airspeed, and in the plane of symmetry."""
    for n in range(len(mask)):
        if not mask[n]:
            continue
        at = row.origin(n)
        speed, climb, pitch = noise.in_cube(seeds[n], streams.START)
        if flat[at + row.FREE]:
            x, y, z = row.get(flat, at + row.MEAN_WIND) if speeds[n] else NOTHING
            velocity = (x + speeds[n] * (1 + 0.02 * speed), y + 0.0, z + 0.25 * units[n] * climb)
            row.put(flat, at + row.VELOCITY, velocity)
            half = pitch * math.radians(1) / 2
            flat[at + row.ATTITUDE] = math.cos(half)
            flat[at + row.ATTITUDE + 2 * LANES] = math.sin(half)


@inline
def _four_angles(flat: Block, at: int, observations: Block, n: int, first: int) -> None:
    observations[n, first], observations[n, first + 1] = flat[at], flat[at + WINGS]
    observations[n, first + 2] = -flat[at + LANES]
    observations[n, first + 3] = flat[at + WINGS + LANES]


@kernel
def _observe(
    flat: Block,
    mask: Mask,
    step_samples: int,
    force: bool,
    reference: Block,
    units: Floats,
    observations: Block,
    scores: Scores,
) -> None:
    for n in range(len(mask)):
        at = row.origin(n)
        if not mask[n] or not open_score(flat, at, scores, n):
            continue
        _four_angles(flat, at + row.ANGLES, observations, n, 0)
        if force:
            _four_angles(flat, at + row.ANGLE_RATES, observations, n, 4)
            for k in range(2):
                left = at + row.FORCE + 2 * k * WINGS
                observations[n, 8 + k] = flat[left] + flat[left + LANES]
        else:
            for k in range(3):
                observations[n, 4 + k] = flat[at + row.CZ + k * LANES]
            observations[n, 7] = flat[at + row.VELOCITY + 2 * LANES]
        clock, count = int(flat[at + row.CLOCK]), int(flat[at + row.SUM_COUNT])
        observations[n, 10 if force else 8] = reference[n, clock]

        # Means over the step are compared, so a long step is not charged for the wingbeat's ripple.
        error = float(flat[at + (row.SUM_FORCE if force else row.SUM_VELOCITY) + 2 * LANES])
        for sample in range(clock - count + 1, clock + 1):
            error -= reference[n, sample]
        scores[n, ERROR] = abs(error) / max(count, 1)
        scores[n, TERMS] = closeness(scores[n, ERROR] ** 2, units[n])
        close_score(flat, at, scores, n, step_samples)

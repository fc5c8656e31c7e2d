"""How many physics steps a sample needs, from the eigenvalues of the vehicle's own equations."""

import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from flapenv.engine import layout as row
from flapenv.engine import step
from flapenv.engine.memory import OVERFLOW, Memory
from flapenv.engine.rows import RowBuffer
from flapenv.vehicles.vehicle import Vehicle

STABLE_REACH = 2.2  # |eigenvalue| x step. RK4 holds to 2.6; the rest is for unusual flight.
STEPS_PER_BEAT = 48  # at least, for accuracy
MAX_SUBSTEPS = 1000
Stiffen = Callable[[row.Block], None] | None  # alters a batch to the worst case that will fly
_FIELDS = (row.VELOCITY, row.SPIN, row.ANGLES, row.ANGLE_RATES)


@np.errstate(all="ignore")  # an absurd vehicle is refused below
def fastest_rates(
    designs: Sequence[Vehicle], sample_rate: float, stiffen: Stiffen = None
) -> NDArray[np.float64]:
    """Each design's fastest mode in 1/s: in fast flight, mid-stroke or against the end stops."""
    poses = list(itertools.product((False, True), repeat=2))
    kinds = np.repeat(np.arange(len(designs)), len(poses))
    memory = Memory(designs, kinds, sample_rate)
    if stiffen:
        stiffen(memory.flat)
    servos, stroke = memory.get(row.SERVOS), memory.get(row.STROKE)
    servos[..., 2::6] = np.inf  # a saturated servo is softer
    memory.set(row.SERVOS, servos)
    stopped = np.tile(poses, (len(designs), 1))[:, None, :]
    angles = np.where(stopped, servos[..., 4::6] + 0.02, stroke[..., 1:4:2])
    memory.set(row.ANGLES, angles)
    memory.set(row.SET_POINT, angles)
    beat = 2 * np.pi * np.array([design.stroke.frequency for design in designs])[kinds]
    tip = np.array([design.tip_speed for design in designs])[kinds]
    speed = np.array([design.stroke.speed for design in designs])[kinds]
    memory.set(row.VELOCITY, 1.5 * speed[:, None] * [1, 0, 0])
    memory.set(row.ANGLE_RATES, 1.5 * (beat[:, None] * stroke[..., 0])[..., None] * [1, 0])
    queue, rows = np.zeros((0, 1, 1), np.float32), RowBuffer(memory.lanes, kinds[:0], 1, 0)

    def rates() -> NDArray[np.float64]:
        step.run(
            memory.flat,
            queue,
            rows.data,
            rows.slots,
            rows.data,
            0,
            memory.block_count,
            1,
            step.EVALUATE,
        )
        parts = [memory.get(row.RATE + field).reshape(len(kinds), -1) for field in _FIELDS]
        return np.hstack(parts, dtype=np.float64)

    base, columns = rates(), []
    for field, size in zip(_FIELDS, (tip, beat, np.ones_like(tip), beat), strict=True):
        value = memory.get(field)
        for component in range(value[0].size):
            nudged = value.reshape(len(kinds), -1).copy()
            nudged[:, component] += 0.005 * size
            memory.set(field, nudged.reshape(value.shape))
            columns.append((rates() - base) / (0.005 * size[:, None]))
        memory.set(field, value)
    jacobian = np.stack(columns, axis=2)
    if not np.isfinite(jacobian).all():
        raise ValueError(OVERFLOW)
    fastest: NDArray[np.float64] = np.abs(np.linalg.eigvals(jacobian)).reshape(len(designs), -1)
    return np.asarray(fastest.max(axis=1))


def choose_substeps(designs: Sequence[Vehicle], sample_rate: float, stiffen: Stiffen) -> list[int]:
    counts = []
    for design, fastest in zip(designs, fastest_rates(designs, sample_rate, stiffen), strict=True):
        rate = max(fastest / STABLE_REACH, STEPS_PER_BEAT * design.stroke.frequency * 0.999)
        counts.append(math.ceil(rate / sample_rate))
        if counts[-1] > MAX_SUBSTEPS:
            raise ValueError(
                f"{design.name} would need {counts[-1]:,} physics steps a sample (the limit is "
                f"{MAX_SUBSTEPS:,}): lower the servos' bandwidth, give them some armature, "
                "or check the body's inertia"
            )
    return counts

"""The loads on a solved lattice. `sheets.py` has the notation."""

import math

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.lattice import mesh
from flapenv.aero.lattice.induction import (
    FLOW,
    POSITION,
    STRENGTH,
    Array,
    read,
    write,
)
from flapenv.aero.lattice.sheets import (
    AREA,
    FORCE,
    LAST_STRENGTH,
    MOMENT,
    ORIGIN,
    PLACE,
    POINT,
    SHED,
    STREAM,
    VELOCITY,
    Lattice,
    Workspace,
    induced_velocities,
    transform,
)
from flapenv.kernels.jit import HALF, ONE, ZERO, f32, inline
from flapenv.kernels.vectors import Vec, add, cross, dot, mix, scale, sub


@inline
def _bound_segment(sheet: Array, m: int, n: int, k: int, age: int) -> tuple[Array, Array, float]:
    """The k-th bound segment's start, end and net strength: spanwise ones, then chordwise."""
    if k < (m + 1) * n:
        i, j = divmod(k, n)
        behind = sheet[i, j, STRENGTH] if i < m or age > 0 else ZERO
        return sheet[i, j], sheet[i, j + 1], behind - (sheet[i - 1, j, STRENGTH] if i else ZERO)
    i, j = divmod(k - (m + 1) * n, n + 1)
    inboard = sheet[i, j - 1, STRENGTH] if j else ZERO
    return sheet[i, j], sheet[i + 1, j], inboard - (sheet[i, j, STRENGTH] if j < n else ZERO)


@inline
def _add_force(load: NDArray[np.float64], pose: Array, point: Vec, force: Vec) -> None:
    """Add a force at a point to a sheet's force, and to its moment about the sheet's origin."""
    arm = sub(point, read(pose, PLACE + ORIGIN))
    write(load, FORCE, add(read(load, FORCE), force))
    write(load, MOMENT, add(read(load, MOMENT), cross(arm, force)))


@inline
def add_loads(
    lattice: Lattice,
    sheets: Array,
    poses: Array,
    age: int,
    rate: float,
    work: Workspace,
    loads: NDArray[np.float64],
) -> None:
    """Add Kutta and Joukowski's force on each segment, and d(strength)/dt and drag on each panel.

    The last ring reaches past the trailing edge. Ptera counts a whole panel's pressure on it, and
    the whole force on the vortex being shed, which puts a short wing's pitching moment well out
    of phase. Corrected, only the three quarters of a panel on the wing count, and a quarter of
    that force: our fit to Theodorsen's plate, from 0.3 to 2 panels of travel in a sample.
    """
    panel = 0
    last_ring, last_segment = (f32(0.75), SHED) if lattice.corrected else (ONE, ONE)
    for s in range(len(sheets)):
        m, n, _ = lattice.sizes[s]
        sheet = sheets[s]
        pose = poses[s]
        gain = lattice.gain[s]
        segments = 2 * m * n + m + n
        for k in range(segments):
            start, end, _ = _bound_segment(sheet, m, n, k, age)
            middle = mix(HALF, read(start, POSITION), HALF, read(end, POSITION))
            write(work.points[k], POINT, middle)
        induced_velocities(lattice, sheets, s, segments, age, m, work)
        for k in range(segments):
            start, end, strength = _bound_segment(sheet, m, n, k, age)
            strength *= last_segment if k // n == m else ONE
            stream = mix(HALF, read(start, FLOW), HALF, read(end, FLOW))
            flow = add(stream, read(work.points[k], VELOCITY))
            force = cross(flow, sub(read(end, POSITION), read(start, POSITION)))
            _add_force(loads[s], pose, read(work.points[k], POINT), scale(gain * strength, force))
        for k in range(m * n):
            grid = work.grids[s, k // n, k % n]
            share = last_ring if k // n == m - 1 else ONE
            local = mix(ONE, read(grid, mesh.CONTROL), HALF * (share - ONE), read(grid, mesh.ALONG))
            area = read(work.normals[panel], AREA)
            flow = transform(pose, STREAM, local)
            change = sheet[k // n, k % n, STRENGTH] - work.normals[panel, LAST_STRENGTH]
            drag = HALF * lattice.friction[s] * math.sqrt(dot(area, area) * dot(flow, flow))
            force = mix(-gain * share * change * rate, area, drag, flow)
            _add_force(loads[s], pose, transform(pose, PLACE, local), force)
            panel += 1

"""One sample of the lattice: shed the wake, solve for the rings, find the loads."""

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.lattice import mesh, roots
from flapenv.aero.lattice.forces import add_loads
from flapenv.aero.lattice.induction import (
    CORE,
    FLOW,
    POSITION,
    STRENGTH,
    Array,
    read,
    write,
)
from flapenv.aero.lattice.sheets import (
    ORIGIN,
    PLACE,
    POINT,
    SHED,
    SPAN_AXIS,
    STREAM,
    VELOCITY,
    Lattice,
    Workspace,
    induced_velocities,
    transform,
)
from flapenv.aero.lattice.strengths import solve
from flapenv.kernels.jit import ONE, ZERO, f32, inline, kernel
from flapenv.kernels.vectors import NOTHING, Vec, add, dot, mix, sub

# Squire's eddy viscosity, 1e-4 of the circulation (Ananthan and Leishman 2004), in Lamb's core.
CORE_GROWTH = f32(4 * 1.25643 * 1e-4)


@inline
def _shed(sheet: Array, m: int, n: int, rows: int, drift: Vec, dt: float) -> None:
    """Carry the wake one row on. Its new first ring has the strength of the surface's last."""
    for i in range(m + rows, m, -1):
        for j in range(n + 1):
            old, new = sheet[i - 1, j], sheet[i, j]
            write(new, POSITION, add(read(old, POSITION), mix(dt, read(old, FLOW), ONE, drift)))
            write(new, FLOW, NOTHING)
            old[STRENGTH] = sheet[i - 2, j, STRENGTH]
            new[CORE] = old[CORE] + CORE_GROWTH * dt * abs(sheet[i - 2, min(j, n - 1), STRENGTH])


@inline
def _place(sheet: Array, grid: Array, m: int, n: int, pose: Array, trail: float) -> None:
    """Move the surface's nodes. The last row lies `trail` seconds behind the trailing edge."""
    for i in range(m + 1):
        for j in range(n + 1):
            local = read(grid[i, j], mesh.NODE)
            node = sheet[i, j]
            flow = transform(pose, STREAM, local)
            on_surface = transform(pose, PLACE, local)
            write(node, POSITION, mix(ONE, on_surface, trail if i == m else ZERO, flow))
            write(node, FLOW, flow)
            node[CORE] = grid[i, j, mesh.CORE]


@inline
def _lay_wake(sheet: Array, m: int, n: int, rows: int, dt: float) -> None:
    """Cut the long last ring of a steady start into a ring on the surface and a straight wake."""
    for j in range(n + 1):
        end = read(sheet[m, j], POSITION)
        flow = read(sheet[m, j], FLOW)
        for k in range(rows + 1):
            node = sheet[m + k, j]
            write(node, POSITION, mix(ONE, end, f32(k - rows) * dt, flow))
            node[STRENGTH] = sheet[m - 1, j, STRENGTH]
            node[CORE] = sheet[m, j, CORE]


@inline
def _free_wake(lattice: Lattice, sheets: Array, age: int, work: Workspace) -> None:
    """Find the velocity of the wake's youngest rows. The others go with the wind alone."""
    for s in range(len(sheets)):
        m, n, most_rows = lattice.sizes[s]
        count = min(age + 1, most_rows, lattice.free_rows) * (n + 1)
        for j in range(n + 1):
            write(sheets[s, m, j], FLOW, NOTHING)
        for k in range(count):
            node = sheets[s, m + k // (n + 1), k % (n + 1)]
            write(work.points[k], POINT, read(node, POSITION))
        induced_velocities(lattice, sheets, s, count, min(age, 2 * lattice.free_rows), m, work)
        for k in range(count):
            node = sheets[s, m + k // (n + 1), k % (n + 1)]
            write(node, FLOW, read(work.points[k], VELOCITY))
    for k in range(len(lattice.pairs)):
        left, right = lattice.pairs[k]
        m, _, most_rows = lattice.sizes[left]
        rows = min(age + 1, most_rows, lattice.free_rows)
        roots.join_wakes(sheets[left], sheets[right], m, rows, lattice.widths[left])


@inline
def _trim_roots(lattice: Lattice, poses: Array, leftward: Vec, work: Workspace) -> float:
    """Cut each pair's meshes where their roots overlap, and give the largest share that is lost."""
    most = ZERO
    for k in range(lattice.pairs.size):
        left, right = lattice.pairs[k // 2]
        s = lattice.pairs[k // 2, k % 2]
        a = poses[left]
        b = poses[right]
        chord = dot(sub(read(a, PLACE), read(b, PLACE)), leftward)
        span = dot(sub(read(a, PLACE + SPAN_AXIS), read(b, PLACE + SPAN_AXIS)), leftward)
        apart = dot(sub(read(a, PLACE + ORIGIN), read(b, PLACE + ORIGIN)), leftward)
        m, n, _ = lattice.sizes[s]
        lost = roots.trim(lattice.grids[s], work.grids[s], m, n, (chord, span, ZERO), apart)
        most = max(most, lost)
    return most


@kernel
def advance(
    lattice: Lattice,
    vehicles: NDArray[np.int64],
    nodes: Array,
    ages: NDArray[np.int64],
    overlap: NDArray[np.float64],
    poses: Array,
    drifts: Array,
    lefts: Array,
    dt: float,
    work: Workspace,
    loads: NDArray[np.float64],
) -> None:
    """Add each vehicle's force and moment per unit density to loads[vehicle, sheet].

    `ages` is the length in samples of the wake about to be shed: 0 after a reset. `drifts` is how
    far the air has moved past the origin since the last sample, and `lefts` the normal of the
    plane of symmetry.
    """
    dt = f32(dt)
    for v in vehicles:
        sheets = nodes[v]
        age = ages[v]
        # Stale distances meet segments of no strength: they must not be zero, or another's NaNs.
        work.probes[:] = ONE
        steady = lattice.steady_start and age == 0
        lost = _trim_roots(lattice, poses[v], read(lefts[v], 0), work)
        overlap[v] = max(overlap[v] if age else 0.0, lost)
        for s in range(len(sheets)):
            m, n, most_rows = lattice.sizes[s]
            if age == 0:
                sheets[s, : m + 1 + (most_rows if steady else 0)] = ZERO
            _shed(sheets[s], m, n, min(age, most_rows), read(drifts[v], 0), dt)
            trail = (SHED + f32(most_rows if steady else 0)) * dt
            _place(sheets[s], work.grids[s], m, n, poses[v, s], trail)
        solve(lattice, sheets, poses[v], age, work)
        if steady:
            for s in range(len(sheets)):
                m, n, most_rows = lattice.sizes[s]
                _lay_wake(sheets[s], m, n, most_rows, dt)
                age = max(age, most_rows)
        add_loads(lattice, sheets, poses[v], age, ZERO if steady else ONE / dt, work, loads[v])
        _free_wake(lattice, sheets, age, work)
        ages[v] = age + 1

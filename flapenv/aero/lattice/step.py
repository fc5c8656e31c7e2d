"""One sample of the lattice: shed the wake, solve for the rings, find the loads.

Positions are measured in world axes from the mean of the hinges, and velocities through
the air, so float32 is as good after a long flight as at its start.
"""

import math
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.lattice import mesh, roots
from flapenv.aero.lattice.induction import (
    CORE,
    FLOW,
    INDUCED,
    LANES,
    POSITION,
    STRENGTH,
    Array,
    induce,
    read,
    write,
)
from flapenv.kernels.jit import HALF, ONE, ZERO, f32, inline, kernel, pointer
from flapenv.kernels.vectors import NOTHING, Vec, add, apply_transposed, cross, dot, mix, scale, sub

SHED = f32(0.25)  # of a sample's travel: where the newest vortex lies (Katz and Plotkin)
# Squire's eddy viscosity, 1e-4 of the circulation (Ananthan and Leishman 2004), in Lamb's core.
CORE_GROWTH = f32(4 * 1.25643 * 1e-4)

_NONE = cast(int, np.int64(0))  # a literal 0 would have Numba compile each callee twice

# The columns of `Lattice.sizes`.
CHORDWISE, SPANWISE, WAKE_ROWS = range(3)
# A sheet's pose: four rows that turn (x, y, z, 1) into a position, then four into the air's flow.
PLACE, STREAM = 0, 12


class Lattice(NamedTuple):
    """What every vehicle of a batch shares. Each array but `pairs` has one entry a sheet."""

    grids: Array  # see `mesh`
    sizes: NDArray[np.int64]
    pairs: NDArray[np.int64]  # (any, 2): a left wing and its mirror image
    widths: Array  # of a panel
    blur: Array  # [source, target]: added to the squared radius of the cores
    gain: Array  # on the inviscid loads
    friction: Array  # profile drag coefficient
    free_rows: int
    steady_start: bool
    corrected: bool  # loads stop at the trailing edge: see `_loads`


class Work(NamedTuple):
    """One thread's scratch space."""

    probes: Array
    points: Array  # (any, 6): positions, and the velocities induced there
    system: Array  # (panels, panels + 1)
    normals: Array  # (panels, 4): area vector, and the ring's strength a sample ago
    grids: Array  # the lattice's, less what a pair's roots share


@inline
def _turn(pose: Array, at: int, local: Vec) -> Vec:
    return apply_transposed((read(pose, at), read(pose, at + 3), read(pose, at + 6)), local)


@inline
def _map(pose: Array, at: int, local: Vec) -> Vec:
    return add(_turn(pose, at, local), read(pose, at + 9))


@inline
def _wake_rows(lattice: Lattice, s: int, age: int) -> int:
    return min(age, int(lattice.sizes[s, WAKE_ROWS]))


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
            local, node = read(grid[i, j], mesh.NODE), sheet[i, j]
            flow = _map(pose, STREAM, local)
            write(
                node, POSITION, mix(ONE, _map(pose, PLACE, local), trail if i == m else ZERO, flow)
            )
            write(node, FLOW, flow)
            node[CORE] = grid[i, j, mesh.CORE]


@inline
def _lay_wake(sheet: Array, m: int, n: int, rows: int, dt: float) -> None:
    """Cut the long last ring of a steady start into a ring on the surface and a straight wake."""
    for j in range(n + 1):
        end, flow = read(sheet[m, j], POSITION), read(sheet[m, j], FLOW)
        for k in range(rows + 1):
            node = sheet[m + k, j]
            write(node, POSITION, mix(ONE, end, f32(k - rows) * dt, flow))
            node[STRENGTH], node[CORE] = sheet[m - 1, j, STRENGTH], sheet[m, j, CORE]


@inline
def _load_probes(work: Work, first: int, count: int) -> None:
    for k in range(count):
        write(work.probes, k, read(work.points[first + k], 0), LANES)
        write(work.probes, INDUCED + k, NOTHING, LANES)


@inline
def _survey(
    lattice: Lattice, sheets: Array, target: int, count: int, age: int, bound: int, work: Work
) -> None:
    """Fill in the velocity at `count` points near sheet `target`, from wakes `age` rows long.

    If `bound` is 0, the surfaces' own rings are left out.
    """
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        _load_probes(work, first, lanes)
        for s in range(len(sheets)):
            m, n = lattice.sizes[s, CHORDWISE], lattice.sizes[s, SPANWISE]
            rings = (_NONE if bound else m, m + _wake_rows(lattice, s, age), _NONE, n)
            induce(sheets[s], rings, lattice.blur[s, target], work.probes, lanes)
        for k in range(lanes):
            write(work.points[first + k], 3, read(work.probes, INDUCED + k, LANES))


@inline
def _influence(
    lattice: Lattice, sheets: Array, target: int, offset: int, count: int, work: Work
) -> None:
    """The flow through `count` panels, from each ring at unit strength."""
    for first in range(0, count, LANES):
        lanes, column = min(LANES, count - first), 0
        _load_probes(work, first, lanes)
        for s in range(len(sheets)):
            for i in range(lattice.sizes[s, CHORDWISE]):
                for j in range(lattice.sizes[s, SPANWISE]):
                    sheets[s, i, j, STRENGTH] = ONE
                    rings = (i, i + 1, j, j + 1)
                    induce(sheets[s], rings, lattice.blur[s, target], work.probes, lanes)
                    sheets[s, i, j, STRENGTH] = ZERO
                    for k in range(lanes):
                        row = offset + first + k
                        flow = read(work.probes, INDUCED + k, LANES)
                        work.system[row, column] = dot(flow, read(work.normals[row], 0))
                        write(work.probes, INDUCED + k, NOTHING, LANES)
                    column += 1


@inline
def _eliminate(system: Array) -> None:
    """Gauss with row pivots; the last column becomes the answer. LAPACK's varies with threads."""
    size = len(system)
    for k in range(size):
        best = k
        for i in range(k + 1, size):
            best = i if abs(system[i, k]) > abs(system[best, k]) else best
        pivot, other = pointer(system, k * (size + 1) + k), pointer(system, best * (size + 1) + k)
        for j in range(size + 1 - k):
            pivot[j], other[j] = other[j], pivot[j]
        for i in range(k + 1, size):
            row = pointer(system, i * (size + 1) + k)
            factor = row[0] / pivot[0]
            for j in range(size + 1 - k):
                row[j] -= factor * pivot[j]
    for k in range(size - 1, -1, -1):
        system[k, size] /= system[k, k]
        for i in range(k):
            system[i, size] -= system[i, k] * system[k, size]


@inline
def _paired(lattice: Lattice, s: int) -> bool:
    """With the next sheet. The two then see every other sheet equally blurred."""
    found = False
    for k in range(len(lattice.pairs)):
        a, b = lattice.pairs[k]
        found |= min(a, b) == s and max(a, b) == s + 1
    return found


@inline
def _solve(lattice: Lattice, sheets: Array, poses: Array, age: int, work: Work) -> None:
    """Give the bound rings the strengths at which no air passes through any panel."""
    panel = 0
    for s in range(len(sheets)):
        for i in range(lattice.sizes[s, CHORDWISE]):
            for j in range(lattice.sizes[s, SPANWISE]):
                work.normals[panel, 3], sheets[s, i, j, STRENGTH] = sheets[s, i, j, STRENGTH], ZERO
                panel += 1
    offset = count = first = _NONE
    for last in range(len(sheets)):
        m, n, _ = lattice.sizes[last]
        for k in range(m * n):
            control = read(work.grids[last, k // n, k % n], mesh.CONTROL)
            write(work.points[count + k], 0, _map(poses[last], PLACE, control))
        count += m * n
        # So few points cost less than the walk over the rings, and a pair can share one walk.
        if _paired(lattice, last):
            continue
        _survey(lattice, sheets, last, count, age, _NONE, work)
        panel = 0
        for s in range(first, last + 1):
            m, n, _ = lattice.sizes[s]
            for k in range(m * n):
                pose, local = poses[s], work.grids[s, k // n, k % n]
                across, along = read(local, mesh.ACROSS), read(local, mesh.ALONG)
                area = cross(_turn(pose, PLACE, across), _turn(pose, PLACE, along))
                stream = _map(pose, STREAM, read(local, mesh.CONTROL))
                flow = add(stream, read(work.points[panel], 3))
                write(work.normals[offset + panel], 0, area)
                work.system[offset + panel, -1] = -dot(flow, area)
                panel += 1
        _influence(lattice, sheets, last, offset, count, work)
        offset, count, first = offset + count, _NONE, last + 1
    _eliminate(work.system)
    panel = 0
    for s in range(len(sheets)):
        for i in range(lattice.sizes[s, CHORDWISE]):
            for j in range(lattice.sizes[s, SPANWISE]):
                sheets[s, i, j, STRENGTH] = work.system[panel, -1]
                panel += 1


@inline
def _leg(sheet: Array, m: int, n: int, k: int, age: int) -> tuple[Array, Array, float]:
    """The k-th bound segment's start, end and net strength: spanwise ones, then chordwise."""
    if k < (m + 1) * n:
        i, j = divmod(k, n)
        behind = sheet[i, j, STRENGTH] if i < m or age > 0 else ZERO
        return sheet[i, j], sheet[i, j + 1], behind - (sheet[i - 1, j, STRENGTH] if i else ZERO)
    i, j = divmod(k - (m + 1) * n, n + 1)
    inboard = sheet[i, j - 1, STRENGTH] if j else ZERO
    return sheet[i, j], sheet[i + 1, j], inboard - (sheet[i, j, STRENGTH] if j < n else ZERO)


@inline
def _push(load: NDArray[np.float64], pose: Array, point: Vec, force: Vec) -> None:
    write(load, 0, add(read(load, 0), force))
    write(load, 3, add(read(load, 3), cross(sub(point, read(pose, PLACE + 9)), force)))


@inline
def _loads(
    lattice: Lattice,
    sheets: Array,
    poses: Array,
    age: int,
    rate: float,
    work: Work,
    loads: NDArray[np.float64],
) -> None:
    """Kutta and Joukowski's force on each segment; d(strength)/dt and drag on each panel.

    The last ring reaches past the trailing edge. Ptera counts a whole panel's pressure on it, and
    the whole force on the vortex being shed, which puts a short wing's pitching moment well out
    of phase. Corrected, only the three quarters of a panel on the wing count, and a quarter of
    that force: our fit to Theodorsen's plate, from 0.3 to 2 panels of travel in a sample.
    """
    panel = 0
    last_ring, last_leg = (f32(0.75), SHED) if lattice.corrected else (ONE, ONE)
    for s in range(len(sheets)):
        m, n, _ = lattice.sizes[s]
        sheet, pose, gain, legs = sheets[s], poses[s], lattice.gain[s], 2 * m * n + m + n
        for k in range(legs):
            start, end, _ = _leg(sheet, m, n, k, age)
            write(work.points[k], 0, mix(HALF, read(start, POSITION), HALF, read(end, POSITION)))
        _survey(lattice, sheets, s, legs, age, m, work)
        for k in range(legs):
            start, end, strength = _leg(sheet, m, n, k, age)
            strength *= last_leg if k // n == m else ONE
            flow = add(mix(HALF, read(start, FLOW), HALF, read(end, FLOW)), read(work.points[k], 3))
            force = cross(flow, sub(read(end, POSITION), read(start, POSITION)))
            _push(loads[s], pose, read(work.points[k], 0), scale(gain * strength, force))
        for k in range(m * n):
            grid, share = work.grids[s, k // n, k % n], last_ring if k // n == m - 1 else ONE
            local = mix(ONE, read(grid, mesh.CONTROL), HALF * (share - ONE), read(grid, mesh.ALONG))
            area, flow = read(work.normals[panel], 0), _map(pose, STREAM, local)
            change = sheet[k // n, k % n, STRENGTH] - work.normals[panel, 3]
            drag = HALF * lattice.friction[s] * math.sqrt(dot(area, area) * dot(flow, flow))
            force = mix(-gain * share * change * rate, area, drag, flow)
            _push(loads[s], pose, _map(pose, PLACE, local), force)
            panel += 1


@inline
def _free_wake(lattice: Lattice, sheets: Array, age: int, work: Work) -> None:
    """The velocity of the wake's youngest rows. The others go with the wind alone."""
    for s in range(len(sheets)):
        m, n, limit = lattice.sizes[s]
        count = min(age + 1, limit, lattice.free_rows) * (n + 1)
        for j in range(n + 1):
            write(sheets[s, m, j], FLOW, NOTHING)
        for k in range(count):
            write(work.points[k], 0, read(sheets[s, m + k // (n + 1), k % (n + 1)], POSITION))
        _survey(lattice, sheets, s, count, min(age, 2 * lattice.free_rows), m, work)
        for k in range(count):
            write(sheets[s, m + k // (n + 1), k % (n + 1)], FLOW, read(work.points[k], 3))
    for k in range(len(lattice.pairs)):
        left, right = lattice.pairs[k]
        m, _, limit = lattice.sizes[left]
        rows = min(age + 1, limit, lattice.free_rows)
        roots.join_wakes(sheets[left], sheets[right], m, rows, lattice.widths[left])


@inline
def _trim_roots(lattice: Lattice, poses: Array, leftward: Vec, work: Work) -> float:
    most = ZERO
    for k in range(lattice.pairs.size):
        left, right = lattice.pairs[k // 2]
        s, a, b = lattice.pairs[k // 2, k % 2], poses[left], poses[right]
        chord = dot(sub(read(a, PLACE), read(b, PLACE)), leftward)
        span = dot(sub(read(a, PLACE + 3), read(b, PLACE + 3)), leftward)
        apart = dot(sub(read(a, PLACE + 9), read(b, PLACE + 9)), leftward)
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
    work: Work,
    loads: NDArray[np.float64],
) -> None:
    """Add each vehicle's force and moment per unit density to loads[vehicle, sheet].

    `ages` is the length in samples of the wake about to be shed: 0 after a reset. `drifts` is how
    far the air has moved past the origin since the last sample, and `lefts` the normal of the
    plane of symmetry.
    """
    dt = f32(dt)
    for v in vehicles:
        sheets, age = nodes[v], ages[v]
        # Stale distances meet segments of no strength: they must not be zero, or another's NaNs.
        work.probes[:] = ONE
        steady = lattice.steady_start and age == 0
        lost = _trim_roots(lattice, poses[v], read(lefts[v], 0), work)
        overlap[v] = max(overlap[v] if age else 0.0, lost)
        for s in range(len(sheets)):
            m, n, limit = lattice.sizes[s]
            if age == 0:
                sheets[s, : m + 1 + (limit if steady else 0)] = ZERO
            _shed(sheets[s], m, n, min(age, limit), read(drifts[v], 0), dt)
            trail = (SHED + f32(limit if steady else 0)) * dt
            _place(sheets[s], work.grids[s], m, n, poses[v, s], trail)
        _solve(lattice, sheets, poses[v], age, work)
        if steady:
            for s in range(len(sheets)):
                m, n, limit = lattice.sizes[s]
                _lay_wake(sheets[s], m, n, limit, dt)
                age = max(age, limit)
        _loads(lattice, sheets, poses[v], age, ZERO if steady else ONE / dt, work, loads[v])
        _free_wake(lattice, sheets, age, work)
        ages[v] = age + 1

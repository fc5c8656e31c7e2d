"""The linear system that gives the bound rings their strengths. `sheets.py` has the notation."""

from flapenv.aero.lattice import mesh
from flapenv.aero.lattice.induction import (
    INDUCED,
    LANES,
    STRENGTH,
    Array,
    induce,
    read,
    write,
)
from flapenv.aero.lattice.sheets import (
    AREA,
    CHORDWISE,
    LAST_STRENGTH,
    PLACE,
    POINT,
    SPANWISE,
    STREAM,
    VELOCITY,
    ZERO_INT,
    Lattice,
    Workspace,
    induced_velocities,
    load_probes,
    rotate,
    transform,
)
from flapenv.kernels.jit import ONE, ZERO, inline, pointer
from flapenv.kernels.vectors import NOTHING, add, cross, dot


@inline
def _fill_influence(
    lattice: Lattice, sheets: Array, target: int, offset: int, count: int, work: Workspace
) -> None:
    """Fill in the influence matrix: the flow through `count` panels from each unit ring."""
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        column = 0
        load_probes(work, first, lanes)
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
                        work.system[row, column] = dot(flow, read(work.normals[row], AREA))
                        write(work.probes, INDUCED + k, NOTHING, LANES)
                    column += 1


@inline
def _eliminate(system: Array) -> None:
    """Solve by Gaussian elimination with row pivots, leaving the solution in the last column.

    LAPACK's result would vary with the number of threads.
    """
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
    """Whether sheet `s` and the next are a pair, which sees every other sheet equally blurred."""
    found = False
    for k in range(len(lattice.pairs)):
        a, b = lattice.pairs[k]
        found |= min(a, b) == s and max(a, b) == s + 1
    return found


@inline
def solve(lattice: Lattice, sheets: Array, poses: Array, age: int, work: Workspace) -> None:
    """Give the bound rings the strengths at which no air passes through any panel."""
    panel = 0
    for s in range(len(sheets)):
        for i in range(lattice.sizes[s, CHORDWISE]):
            for j in range(lattice.sizes[s, SPANWISE]):
                work.normals[panel, LAST_STRENGTH] = sheets[s, i, j, STRENGTH]
                sheets[s, i, j, STRENGTH] = ZERO
                panel += 1
    offset = count = first = ZERO_INT
    for last in range(len(sheets)):
        m, n, _ = lattice.sizes[last]
        for k in range(m * n):
            control = read(work.grids[last, k // n, k % n], mesh.CONTROL)
            write(work.points[count + k], POINT, transform(poses[last], PLACE, control))
        count += m * n
        # So few points cost less than the walk over the rings, and a pair can share one walk.
        if _paired(lattice, last):
            continue
        induced_velocities(lattice, sheets, last, count, age, ZERO_INT, work)
        panel = 0
        for s in range(first, last + 1):
            m, n, _ = lattice.sizes[s]
            for k in range(m * n):
                pose = poses[s]
                local = work.grids[s, k // n, k % n]
                across, along = read(local, mesh.ACROSS), read(local, mesh.ALONG)
                area = cross(rotate(pose, PLACE, across), rotate(pose, PLACE, along))
                stream = transform(pose, STREAM, read(local, mesh.CONTROL))
                flow = add(stream, read(work.points[panel], VELOCITY))
                write(work.normals[offset + panel], AREA, area)
                work.system[offset + panel, -1] = -dot(flow, area)
                panel += 1
        _fill_influence(lattice, sheets, last, offset, count, work)
        offset = offset + count
        count = ZERO_INT
        first = last + 1
    _eliminate(work.system)
    panel = 0
    for s in range(len(sheets)):
        for i in range(lattice.sizes[s, CHORDWISE]):
            for j in range(lattice.sizes[s, SPANWISE]):
                sheets[s, i, j, STRENGTH] = work.system[panel, -1]
                panel += 1

"""The arrays that hold a lattice's sheets, and the velocity that those sheets induce.

Positions are measured in world axes from the mean of the hinges, and velocities through
the air, so float32 is as good after a long flight as at its start.

Throughout, `s` numbers a sheet, whose surface has `m` panels along its chord and `n` across its
span. `age` is the number of samples of wake that have been shed.
"""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.lattice.induction import (
    INDUCED,
    LANES,
    Array,
    induce,
    read,
    write,
)
from flapenv.kernels.jit import f32, inline
from flapenv.kernels.vectors import NOTHING, Vec, add, apply_transposed

SHED = f32(0.25)  # of a sample's travel: where the newest vortex lies (Katz and Plotkin)

ZERO_INT = cast(int, np.int64(0))  # a literal 0 would have Numba compile each callee twice

# The columns of `Lattice.sizes`.
CHORDWISE, SPANWISE, WAKE_ROWS = range(3)
# A sheet's pose: four rows that turn (x, y, z, 1) into a position, then four into the air's flow.
PLACE, STREAM = 0, 12
CHORD_AXIS, SPAN_AXIS, NORMAL_AXIS, ORIGIN = 0, 3, 6, 9  # the four rows
# The columns of `Workspace.points` and of `Workspace.normals`.
POINT, VELOCITY = 0, 3
AREA, LAST_STRENGTH = 0, 3
# The columns of a sheet's loads.
FORCE, MOMENT = 0, 3


class Lattice(NamedTuple):
    """The mesh and options that a batch shares. Each array but `pairs` has one entry a sheet."""

    grids: Array  # see `mesh`
    sizes: NDArray[np.int64]
    pairs: NDArray[np.int64]  # (any, 2): a left wing and its mirror image
    widths: Array  # of a panel
    blur: Array  # [source, target]: added to the squared radius of the cores
    gain: Array  # on the inviscid loads
    friction: Array  # profile drag coefficient
    free_rows: int
    steady_start: bool
    corrected: bool  # loads stop at the trailing edge: see `forces.add_loads`


class Workspace(NamedTuple):
    """One thread's scratch space."""

    probes: Array
    points: Array  # (any, 6): positions, and the velocities induced there
    system: Array  # (panels, panels + 1)
    normals: Array  # (panels, 4): area vector, and the ring's strength a sample ago
    grids: Array  # the lattice's, less what a pair's roots share


@inline
def rotate(pose: Array, at: int, local: Vec) -> Vec:
    """Apply one of a pose's two maps to a direction in the sheet's axes."""
    axes = read(pose, at + CHORD_AXIS), read(pose, at + SPAN_AXIS), read(pose, at + NORMAL_AXIS)
    return apply_transposed(axes, local)


@inline
def transform(pose: Array, at: int, local: Vec) -> Vec:
    """Apply one of a pose's two maps to a point in the sheet's axes."""
    return add(rotate(pose, at, local), read(pose, at + ORIGIN))


@inline
def _wake_rows(lattice: Lattice, s: int, age: int) -> int:
    return min(age, int(lattice.sizes[s, WAKE_ROWS]))


@inline
def load_probes(work: Workspace, first: int, count: int) -> None:
    """Put `count` of the points into the probes, with no velocity yet."""
    for k in range(count):
        write(work.probes, k, read(work.points[first + k], POINT), LANES)
        write(work.probes, INDUCED + k, NOTHING, LANES)


@inline
def induced_velocities(
    lattice: Lattice, sheets: Array, target: int, count: int, age: int, bound: int, work: Workspace
) -> None:
    """Fill in the velocity at `count` points near sheet `target`, from wakes `age` rows long.

    If `bound` is 0, the surfaces' own rings are left out.
    """
    for first in range(0, count, LANES):
        lanes = min(LANES, count - first)
        load_probes(work, first, lanes)
        for s in range(len(sheets)):
            m, n = lattice.sizes[s, CHORDWISE], lattice.sizes[s, SPANWISE]
            rings = (ZERO_INT if bound else m, m + _wake_rows(lattice, s, age), ZERO_INT, n)
            induce(sheets[s], rings, lattice.blur[s, target], work.probes, lanes)
        for k in range(lanes):
            write(work.points[first + k], VELOCITY, read(work.probes, INDUCED + k, LANES))

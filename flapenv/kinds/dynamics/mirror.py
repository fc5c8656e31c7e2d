"""What a mirror does to each quantity, and the halves that it leaves alone and reverses."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import block_diag

from flapenv.arrays import Floats
from flapenv.engine.layout import FieldLayout
from flapenv.vehicles.topology import mirror_halves

POLAR, AXIAL = np.diag([1.0, -1.0, 1.0]), np.diag([-1.0, 1.0, -1.0])
_TURNING = ("rad/s", "N m")  # the units of the vectors that have a sense of rotation


def mirror_of(layout: FieldLayout, name: str) -> Floats:
    """The matrix that turns a field's numbers into those of the mirror-image flight."""
    field = layout.places[name].field
    topology = layout.topology
    parts = np.eye(1)
    if field.per == "wing":
        links = [wing.link for wing in topology.wings]
        parts = np.eye(len(links))[[links.index(topology.links[link].twin) for link in links]]
    elif field.per == "joint":
        twins, signs = topology.mirror_joints()
        parts = np.eye(len(twins))[twins] * signs
    elif field.per == "input":
        parts = topology.mirror_actions("angles")
    if field.frame:
        return np.asarray(np.kron(parts, AXIAL if field.unit in _TURNING else POLAR), float)
    return np.asarray(parts, float)


def halves(mirrors: Sequence[Floats], symmetric: bool, spare: int = 0) -> Floats:
    """(2, columns, numbers): the sums and differences that make the even half, and the odd.

    Each half has `spare` empty columns, then its own, then empty ones up to a multiple of four.
    Of a vehicle that is not symmetric, everything counts as even.
    """
    mirror = block_diag(*mirrors)
    found = [mirror_halves(mirror if symmetric else np.eye(len(mirror)), sign) for sign in (1, -1)]
    both = np.zeros((2, -(-(spare + max(map(len, found))) // 4) * 4, len(mirror)))
    for half, rows in zip(both, found, strict=True):
        half[spare : spare + len(rows)] = rows
    return both

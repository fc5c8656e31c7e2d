"""Cut a wing into blade elements."""

import functools

import numpy as np
from numpy.typing import NDArray

from flapenv.vehicles.wing import Wing

STRIPS = 5


@functools.lru_cache(maxsize=64)
def cut(wing: Wing) -> NDArray[np.float64]:
    """(STRIPS, 4): each element's radius, area, chord and mid-chord position, root first.

    The elements are the Gauss quadrature of this wing's own area, so five of them integrate any
    load that is polynomial in the radius up to degree nine, whatever the outline.
    """
    radius, area, chord, middle = wing.slices()
    x = 2 * (radius - wing.span[0]) / (wing.span[-1] - wing.span[0]) - 1
    root_area = np.sqrt(area)[:, None]
    basis, _ = np.linalg.qr(root_area * np.polynomial.legendre.legvander(x, STRIPS - 1))
    nodes, vectors = np.linalg.eigh(basis.T @ (radius[:, None] * basis))  # Golub and Welsch 1969
    shapes = basis @ vectors
    share = shapes * root_area  # each column sums a quantity against one node's Lagrange polynomial
    total = share.sum(axis=0)
    # Projecting chord and mid-chord in the same way keeps the rotational terms' integrals exact.
    chords = np.clip(chord @ share / total, 0.1 * wing.mean_chord, None)
    strips = np.stack([nodes, total**2, chords, middle @ share / total], axis=1)
    strips.flags.writeable = False
    return strips

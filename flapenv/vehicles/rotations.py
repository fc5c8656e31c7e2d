"""Cross-product and rotation matrices."""

import numpy as np
from numpy.typing import ArrayLike

from flapenv.arrays import Floats


def skew(vector: ArrayLike) -> Floats:
    x, y, z = np.asarray(vector, float)
    return np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])


def turn(axis: ArrayLike, angle: ArrayLike) -> Floats:
    """The rotation matrix of each angle about a unit axis, by Rodrigues's formula."""
    cross = skew(axis)
    angles = np.asarray(angle, float)[..., None, None]
    return np.asarray(np.eye(3) + np.sin(angles) * cross + (1 - np.cos(angles)) * (cross @ cross))

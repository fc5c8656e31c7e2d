"""The kinds of array, for annotations."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
Reals = NDArray[np.floating]  # of either precision
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

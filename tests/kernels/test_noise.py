import math

import numpy as np

from flapenv.kernels import noise


def test_the_series_give_box_and_mullers_normal_numbers():
    with np.errstate(over="ignore"):  # the hash wraps around
        for counter in range(2000):
            size, turn, _ = noise.in_cube(7, counter)
            exact = math.sqrt(-2 * math.log(abs(size))) * math.cos(math.pi * turn)
            assert abs(noise.normal(7, counter) - exact) < 1e-8

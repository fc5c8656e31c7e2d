"""The velocity that a sheet of vortex rings induces: nearly all of the lattice's time.

A sheet is one surface and its wake: a grid of nodes (row, column, field), with rows from the
leading edge downstream. Ring (i, j) lies between nodes (i, j) and (i + 1, j + 1).
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flapenv.jit import HALF, ONE, ZERO, f32, inline, pointer, routine
from flapenv.vectors import Vec, add, cross, dot, scale, sub

Array = NDArray[np.float32]

# A node's fields.
POSITION = 0
FLOW = 3  # on a surface, of the air past the node; in the wake, induced
STRENGTH = 6  # of the ring that has this node as its first corner
CORE = 7  # squared radius of the vortices that meet here
FIELDS = 8

# Probes are the points at which velocity is wanted. Each quantity has one row of LANES values, so
# loops over probes vectorise with no reordered sums, and the rows stay in the first-level cache.
LANES = 256
VECTOR = 8  # loops run over whole vectors: a scalar remainder would cost more than the padding
INDUCED = 3 * LANES
_LATEST = 6 * LANES  # 1 / distance to the node before this one
_ABOVE = 7 * LANES  # and to the latest node of each column
_TINY = f32(1e-30)


def probe_size(columns: int) -> int:
    return _ABOVE + columns * LANES


@inline
def read(values: Any, at: int, stride: int = 1) -> Vec:
    return (values[at], values[at + stride], values[at + 2 * stride])


@inline
def write(values: Any, at: int, vector: Vec, stride: int = 1) -> None:
    values[at], values[at + stride], values[at + 2 * stride] = vector


@inline
def _segment(end: Array, start: Array, strength: float, blur: float) -> tuple[Vec, Vec]:
    along = sub(read(end, POSITION), read(start, POSITION))
    squared = dot(along, along)
    core = HALF * (end[CORE] + start[CORE]) + blur
    return along, (strength * f32(0.25 / math.pi), squared, squared * core + _TINY)


@inline
def _biot_savart(
    segment: tuple[Vec, Vec], offset: Vec, end: float, start: float
) -> tuple[float, Vec]:
    """With Scully's core. `offset` is from the end; `end` and `start` are inverse distances."""
    along, (strength, squared, core) = segment
    turn, ahead = cross(along, offset), dot(along, offset)
    size = core + turn[0] * turn[0] + turn[1] * turn[1] + turn[2] * turn[2]
    return strength * ((ahead + squared) * start - ahead * end) / size, turn


@routine
def induce(
    sheet: Array, rings: tuple[int, int, int, int], blur: float, probes: Array, count: int
) -> None:
    """Add the velocity from rings [top:bottom, left:right] to the first `count` probes.

    Rings share their edges, so each node brings one square root and two segments: those that end
    there. `blur` is added to the squared radius of every core.
    """
    top, bottom, left, right = rings
    count = (count + VECTOR - 1) // VECTOR * VECTOR
    lanes = pointer(probes, 0)
    for i in range(top, bottom + 1):
        for j in range(left, right + 1):
            up, inboard = max(i - 1, top), max(j - 1, left)
            diagonal = sheet[up, inboard, STRENGTH] if i > top and j > left else ZERO
            beside = sheet[i, inboard, STRENGTH] if i < bottom and j > left else ZERO
            above = sheet[up, j, STRENGTH] if i > top and j < right else ZERO
            node = sheet[i, j]
            spanwise = _segment(node, sheet[i, inboard], beside - diagonal, blur)
            streamwise = _segment(node, sheet[up, j], diagonal - above, blur)
            position = read(node, POSITION)
            inverses = pointer(probes, _ABOVE + (j - left) * LANES)
            for k in range(count):
                offset = sub(read(lanes, k, LANES), position)
                x, y, z = offset
                inverse = ONE / math.sqrt(_TINY + x * x + y * y + z * z)
                s, a = _biot_savart(spanwise, offset, inverse, lanes[_LATEST + k])
                t, b = _biot_savart(streamwise, offset, inverse, inverses[k])
                inverses[k] = lanes[_LATEST + k] = inverse
                total = add(add(read(lanes, INDUCED + k, LANES), scale(s, a)), scale(t, b))
                write(lanes, INDUCED + k, total, LANES)

"""Between a wing's stored axes and the world's. `axial` is true of moments and spins."""

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block
from flapenv.jit import inline
from flapenv.vectors import Vec, apply, apply_transposed, mirror, mirror_axial


@inline
def unmirror(side: int, v: Vec, axial: bool) -> Vec:
    if not side:
        return v
    return mirror_axial(v) if axial else mirror(v)


@inline
def wing_to_world(b: Block, at: int, side: int, v: Vec, axial: bool) -> Vec:
    seen = apply_transposed(row.get_matrix(b, at + side * LANES + row.WING_AXES, WINGS), v)
    return apply(row.get_matrix(b, at + row.BODY_AXES), unmirror(side, seen, axial))


@inline
def world_to_wing(b: Block, at: int, side: int, v: Vec, axial: bool) -> Vec:
    seen = unmirror(side, apply_transposed(row.get_matrix(b, at + row.BODY_AXES), v), axial)
    return apply(row.get_matrix(b, at + side * LANES + row.WING_AXES, WINGS), seen)

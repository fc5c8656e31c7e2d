"""The equations of motion of a body with two hinged wings.

Each wing's two joints are eliminated into the body's six equations (the articulated-body method).
Added mass joins the wing's own inertia before that, so it is stable however light the wing is.
"""

from flapenv.engine import layout as row
from flapenv.engine.layout import LANES, WINGS, Block, get, opaque, put
from flapenv.engine.loads import flap_axis, joint_spins, joint_torque
from flapenv.jit import HALF, ONE, ZERO, inline
from flapenv.vectors import (
    Mat,
    Vec,
    add,
    apply,
    apply_transposed,
    cross,
    dot,
    mat_add,
    mat_mul,
    mat_sub,
    mirror,
    mirror_axial,
    mix,
    outer,
    outer_pair,
    plus_diagonal,
    rows_cross,
    scale,
    solve_symmetric,
    sub,
    transpose,
)


@inline
def acceleration_bias(b: Block, j: int) -> tuple[Vec, Vec]:
    """The hinge's acceleration and the wing's angular one, in wing axes, from velocities alone.

    Also leaves the same part of the rates that added mass resists in `ADDED_BIAS`.
    """
    axes = row.get_matrix(b, row.WING_AXES + j, WINGS)
    body_spin = get(b, row.SEEN_MOTION + 3 * WINGS + j, WINGS)
    spin, velocity = get(b, row.WING_SPIN + j, WINGS), get(b, row.WING_VELOCITY + j, WINGS)
    flapping, twisting = joint_spins(b, j)
    angular = add(cross(spin, add(flapping, twisting)), cross(flapping, twisting))
    linear = apply(axes, cross(body_spin, cross(body_spin, get(b, row.HINGE + j, WINGS))))
    bias = (linear[2] - cross(spin, velocity)[2], angular[0], angular[1])
    put(b, row.ADDED_BIAS + j, bias, WINGS)
    return linear, angular


@inline
def _wing_bias(b: Block, j: int) -> tuple[Vec, Vec]:
    """The force and moment at the hinge that hold the wing unaccelerated, in wing axes."""
    linear, angular = acceleration_bias(b, j)
    axes = row.get_matrix(b, row.WING_AXES + j, WINGS)
    linear = sub(linear, apply(axes, get(b, row.SEEN_MOTION + 6 * WINGS + j, WINGS)))
    mass, x, y = get(b, row.WING_MASS + j, WINGS)
    xx, xy, yy = get(b, row.WING_INERTIA + j, WINGS)
    centre, spin = (x, y, ZERO), get(b, row.WING_SPIN + j, WINGS)
    inertia = ((xx, xy, ZERO), (xy, yy, ZERO), (ZERO, ZERO, xx + yy))
    force = scale(mass, add(add(linear, cross(angular, centre)), cross(spin, cross(spin, centre))))
    moment = add(apply(inertia, angular), cross(spin, apply(inertia, spin)))
    moment = add(moment, scale(mass, cross(centre, linear)))
    added = apply(row.get_symmetric(b, row.ADDED_INERTIA + j), get(b, row.ADDED_BIAS + j, WINGS))
    force = sub((force[0], force[1], force[2] + added[0]), get(b, row.WING_LOAD + j, WINGS))
    moment = (moment[0] + added[1], moment[1] + added[2], moment[2])
    return force, sub(moment, get(b, row.WING_LOAD + 3 * WINGS + j, WINGS))


@inline
def _wing_inertia(b: Block, j: int, axes: Mat) -> tuple[Mat, Mat, Mat]:
    """Blocks A, B, C of [[A, B], [B', C]]: wing and entrained air about the hinge, in body axes."""
    chord, span, top = axes
    mass, x, y = get(b, row.WING_MASS + j, WINGS)
    xx, xy, yy = get(b, row.WING_INERTIA + j, WINGS)
    added = row.get_symmetric(b, row.ADDED_INERTIA + j)
    linear = plus_diagonal(outer(scale(added[0][0], top), top), (mass, mass, mass))
    out_of_plane = mix(added[0][1] + mass * y, chord, added[0][2] - mass * x, span)
    coupling = outer_pair(top, out_of_plane, mix(-mass * y, chord, mass * x, span), top)
    product = xy + added[1][2]
    about_chord = mix(xx + added[1][1], chord, product, span)
    about_span = mix(product, chord, yy + added[2][2], span)
    angular = outer_pair(chord, about_chord, span, about_span)
    return linear, coupling, mat_add(angular, outer(scale(xx + yy, top), top))


@inline
def _reduce_wing(b: Block, j: int) -> None:
    """Eliminate the joints, and move what is left to the body's centre of mass."""
    axes = row.get_matrix(b, row.WING_AXES + j, WINGS)
    force, moment = _wing_bias(b, j)
    force, moment = apply_transposed(axes, force), apply_transposed(axes, moment)
    linear, coupling, angular = _wing_inertia(b, j, axes)

    flap, twist = flap_axis(b, j), scale(-ONE, axes[1])
    f1, f2 = apply(coupling, flap), apply(coupling, twist)
    m1, m2 = apply(angular, flap), apply(angular, twist)
    # Flap is eliminated first, and twist from what remains.
    inverse1 = ONE / (dot(flap, m1) + b[row.SERVOS + 5 * WINGS + j])
    share = dot(flap, m2) * inverse1
    inverse2 = ONE / (dot(twist, m2) + b[row.SERVOS + 11 * WINGS + j] - share * dot(flap, m2))
    f2, m2 = sub(f2, scale(share, f1)), sub(m2, scale(share, m1))
    torque1 = joint_torque(b, j, 0) - dot(flap, moment)
    torque2 = joint_torque(b, j, 1) - dot(twist, moment) - share * torque1
    g1, k1, p1 = scale(inverse1, f1), scale(inverse1, m1), inverse1 * torque1
    g2, k2, p2 = scale(inverse2, f2), scale(inverse2, m2), inverse2 * torque2
    linear = mat_sub(linear, outer_pair(g1, f1, g2, f2))
    coupling = mat_sub(coupling, outer_pair(g1, m1, g2, m2))
    angular = mat_sub(angular, outer_pair(k1, m1, k2, m2))
    force, moment = add(force, mix(p1, f1, p2, f2)), add(moment, mix(p1, m1, p2, m2))

    hinge = get(b, row.HINGE + j, WINGS)
    moved = mat_sub(coupling, rows_cross(linear, hinge))
    angular = mat_sub(angular, transpose(rows_cross(transpose(moved), hinge)))
    angular = mat_sub(angular, rows_cross(transpose(coupling), hinge))
    at = row.REDUCED + j
    row.put_symmetric(b, at, linear)
    row.put_matrix(b, at + 6 * WINGS, moved, WINGS)
    row.put_symmetric(b, at + 15 * WINGS, angular)
    put(b, at + 21 * WINGS, force, WINGS)
    put(b, at + 24 * WINGS, add(moment, cross(hinge, force)), WINGS)
    at = row.JOINT_RESPONSE + j
    row.put_matrix(b, at, (g1, k1, (p1, p2, share)), WINGS)
    put(b, at + 9 * WINGS, g2, WINGS)
    put(b, at + 12 * WINGS, k2, WINGS)


@inline
def _both(b: Block, at: int) -> Mat:
    """The sum over both wings of a symmetric matrix."""
    x, y, z = row.get_symmetric(b, at + LANES)
    return mat_add(row.get_symmetric(b, at), (mirror(x), mirror_axial(y), mirror(z)))


@inline
def _solve_body(b: Block, i: int) -> None:
    at = row.REDUCED + i
    axes, spin = row.get_matrix(b, row.BODY_AXES + i), get(b, row.SPIN + i)
    mass, inertia, up = b[row.BODY_MASS + i], get(b, row.BODY_INERTIA + i), axes[2]
    linear = plus_diagonal(_both(b, at), (mass, mass, mass))
    angular = plus_diagonal(_both(b, at + 15 * WINGS), inertia)
    x, y, z = row.get_matrix(b, at + 6 * WINGS + LANES, WINGS)
    right = (mirror_axial(x), mirror(y), mirror_axial(z))
    coupling = mat_add(row.get_matrix(b, at + 6 * WINGS, WINGS), right)
    at += 21 * WINGS
    force = add(get(b, at, WINGS), mirror(get(b, at + LANES, WINGS)))
    force = sub(add(get(b, row.TAIL_LOAD + i), get(b, row.DRAG + i)), force)
    force = sub(force, scale(mass * b[row.GRAVITY + i], up))
    at += 3 * WINGS
    moment = add(get(b, at, WINGS), mirror_axial(get(b, at + LANES, WINGS)))
    momentum = (inertia[0] * spin[0], inertia[1] * spin[1], inertia[2] * spin[2])
    moment = sub(sub(get(b, row.TAIL_LOAD + 3 * LANES + i), moment), cross(spin, momentum))

    x, y, z = transpose(coupling)
    reach = (solve_symmetric(linear, x), solve_symmetric(linear, y), solve_symmetric(linear, z))
    rest = mat_sub(angular, mat_mul(reach, coupling))
    turning = scale(b[row.FREE + i], solve_symmetric(rest, sub(moment, apply(reach, force))))
    free = sub(solve_symmetric(linear, force), apply_transposed(reach, turning))
    free = apply(axes, scale(b[row.FREE + i], free))
    sliding = b[row.SLIDING + i] * dot(up, force) / dot(up, apply(linear, up))
    put(b, row.RATE + row.VELOCITY + i, (free[0], free[1], free[2] + sliding))
    put(b, row.RATE + row.SPIN + i, turning)
    body_rates(b, i)


@inline
def body_rates(b: Block, i: int) -> None:
    """Given the body's accelerations, fill its other rates, and tell its wings."""
    spin = get(b, row.SPIN + i)
    put(b, row.RATE + row.POSITION + i, get(b, row.VELOCITY + i))
    w, v = b[row.ATTITUDE + i], get(b, row.ATTITUDE + LANES + i)
    b[row.RATE + row.ATTITUDE + i] = -HALF * dot(v, spin)
    put(b, row.RATE + row.ATTITUDE + LANES + i, mix(HALF * w, spin, HALF, cross(v, spin)))
    axes = row.get_matrix(b, row.BODY_AXES + i)
    linear = apply_transposed(axes, get(b, row.RATE + row.VELOCITY + i))
    angular = get(b, row.RATE + row.SPIN + i)
    at = row.SEEN_ACCELERATION + i
    put(b, at, linear, WINGS)
    put(b, at + LANES, mirror(linear), WINGS)
    put(b, at + 3 * WINGS, angular, WINGS)
    put(b, at + 3 * WINGS + LANES, mirror_axial(angular), WINGS)


@inline
def hinge_acceleration(b: Block, j: int) -> tuple[Vec, Vec]:
    """What the body's accelerations give the hinge, and the body's angular acceleration."""
    linear = get(b, row.SEEN_ACCELERATION + j, WINGS)
    angular = get(b, row.SEEN_ACCELERATION + 3 * WINGS + j, WINGS)
    return add(linear, cross(angular, get(b, row.HINGE + j, WINGS))), angular


@inline
def _solve_joints(b: Block, j: int) -> None:
    linear, angular = hinge_acceleration(b, j)
    at = row.JOINT_RESPONSE + j
    g1, k1, (p1, p2, share) = row.get_matrix(b, at, WINGS)
    g2, k2 = get(b, at + 9 * WINGS, WINGS), get(b, at + 12 * WINGS, WINGS)
    twist = p2 - dot(g2, linear) - dot(k2, angular)
    joint_rates(b, j, p1 - dot(g1, linear) - dot(k1, angular) - share * twist, twist)


@inline
def joint_rates(b: Block, j: int, flap: float, twist: float) -> None:
    b[row.RATE + row.ANGLE_RATES + j] = flap
    b[row.RATE + row.ANGLE_RATES + WINGS + j] = twist
    b[row.RATE + row.ANGLES + j] = b[row.ANGLE_RATES + j]
    b[row.RATE + row.ANGLES + WINGS + j] = b[row.ANGLE_RATES + WINGS + j]


@inline
def accelerate(b: Block) -> None:
    """Fill the `RATE` rows of one block, from its state and the loads on it."""
    for j in range(opaque(WINGS)):
        _reduce_wing(b, j)
    for i in range(opaque(LANES)):
        _solve_body(b, i)
    for j in range(opaque(WINGS)):
        _solve_joints(b, j)

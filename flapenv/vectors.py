"""Three-vectors and 3 x 3 matrices as tuples, which Numba keeps in registers and vectorises."""

from flapenv.jit import HALF, ONE, TWO, ZERO, f32, inline

Vec = tuple[float, float, float]
Mat = tuple[Vec, Vec, Vec]  # by rows


@inline
def add(a: Vec, b: Vec) -> Vec:
    return (a[0] + b[0], a[1] + b[1], a[2] + b[2])


@inline
def sub(a: Vec, b: Vec) -> Vec:
    return (a[0] - b[0], a[1] - b[1], a[2] - b[2])


@inline
def scale(s: float, a: Vec) -> Vec:
    return (s * a[0], s * a[1], s * a[2])


@inline
def times(a: Vec, b: Vec) -> Vec:
    return (a[0] * b[0], a[1] * b[1], a[2] * b[2])


@inline
def mix(s: float, a: Vec, t: float, b: Vec) -> Vec:
    return (s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2])


@inline
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec, b: Vec) -> Vec:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


@inline
def mirror(a: Vec) -> Vec:
    """A force or velocity, reflected in the x-z plane."""
    return (a[0], -a[1], a[2])


@inline
def mirror_axial(a: Vec) -> Vec:
    """A moment or angular velocity, reflected in the x-z plane."""
    return (-a[0], a[1], -a[2])


@inline
def apply(m: Mat, v: Vec) -> Vec:
    return (dot(m[0], v), dot(m[1], v), dot(m[2], v))


@inline
def transpose(m: Mat) -> Mat:
    return ((m[0][0], m[1][0], m[2][0]), (m[0][1], m[1][1], m[2][1]), (m[0][2], m[1][2], m[2][2]))


@inline
def apply_transposed(m: Mat, v: Vec) -> Vec:
    return apply(transpose(m), v)


@inline
def mat_add(a: Mat, b: Mat) -> Mat:
    return (add(a[0], b[0]), add(a[1], b[1]), add(a[2], b[2]))


@inline
def mat_sub(a: Mat, b: Mat) -> Mat:
    return (sub(a[0], b[0]), sub(a[1], b[1]), sub(a[2], b[2]))


@inline
def mat_mul(a: Mat, b: Mat) -> Mat:
    return (apply_transposed(b, a[0]), apply_transposed(b, a[1]), apply_transposed(b, a[2]))


@inline
def outer(a: Vec, b: Vec) -> Mat:
    return (scale(a[0], b), scale(a[1], b), scale(a[2], b))


@inline
def outer_pair(a: Vec, b: Vec, c: Vec, d: Vec) -> Mat:
    """a b' + c d'."""
    return (mix(a[0], b, c[0], d), mix(a[1], b, c[1], d), mix(a[2], b, c[2], d))


@inline
def plus_diagonal(m: Mat, d: Vec) -> Mat:
    x, y, z = m
    return ((x[0] + d[0], x[1], x[2]), (y[0], y[1] + d[1], y[2]), (z[0], z[1], z[2] + d[2]))


@inline
def rows_cross(m: Mat, v: Vec) -> Mat:
    """m times the cross-product matrix of v."""
    return (cross(m[0], v), cross(m[1], v), cross(m[2], v))


@inline
def solve_symmetric(m: Mat, v: Vec) -> Vec:
    """By LDL', since the determinant of an insect's inertia underflows in float32."""
    d0 = ONE / m[0][0]
    l1, l2 = m[0][1] * d0, m[0][2] * d0
    d1 = ONE / (m[1][1] - l1 * m[0][1])
    coupling = m[1][2] - l1 * m[0][2]
    l3 = coupling * d1
    d2 = ONE / (m[2][2] - l2 * m[0][2] - l3 * coupling)
    y = v[1] - l1 * v[0]
    z = (v[2] - l2 * v[0] - l3 * y) * d2
    y = y * d1 - l3 * z
    return (v[0] * d0 - l1 * y - l2 * z, y, z)


@inline
def rotation(w: float, v: Vec) -> Mat:
    """The matrix of the quaternion (w, v), which need not have unit length."""
    x, y, z = v
    s = TWO / (w * w + dot(v, v))
    return (
        (ONE - s * (y * y + z * z), s * (x * y - w * z), s * (x * z + w * y)),
        (s * (x * y + w * z), ONE - s * (x * x + z * z), s * (y * z - w * x)),
        (s * (x * z - w * y), s * (y * z + w * x), ONE - s * (x * x + y * y)),
    )


@inline
def clip(x: float, low: float, high: float) -> float:
    x = x if x > low else low
    return x if x < high else high


@inline
def at_least(x: float, low: float) -> float:
    return x if x > low else low


@inline
def sincos(angle: float) -> tuple[float, float]:
    """Good to float32 on [-pi, pi]. Library trigonometry would stop a loop from vectorising."""
    x = HALF * angle
    q = x * x
    s = f32(1 / 362880) - q * f32(1 / 39916800)
    s = x * (ONE + q * (f32(-1 / 6) + q * (f32(1 / 120) + q * (f32(-1 / 5040) + q * s))))
    c = f32(1 / 40320) + q * (f32(-1 / 3628800) + q * f32(1 / 479001600))
    c = ONE + q * (-HALF + q * (f32(1 / 24) + q * (f32(-1 / 720) + q * c)))
    return TWO * s * c, ONE - TWO * s * s


NOTHING: Vec = (ZERO, ZERO, ZERO)

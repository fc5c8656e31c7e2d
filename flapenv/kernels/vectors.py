"""Three-vectors and 3 x 3 matrices as tuples, which Numba keeps in registers and vectorises."""

from flapenv.kernels.jit import ZERO, inline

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
def mix(s: float, a: Vec, t: float, b: Vec) -> Vec:
    return (s * a[0] + t * b[0], s * a[1] + t * b[1], s * a[2] + t * b[2])


@inline
def dot(a: Vec, b: Vec) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec, b: Vec) -> Vec:
    return (a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0])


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
def clip(x: float, low: float, high: float) -> float:
    x = x if x > low else low
    return x if x < high else high


NOTHING: Vec = (ZERO, ZERO, ZERO)

"""Where each quantity lives in memory.

Vehicles sit in blocks of `LANES`. A block is one flat float32 array with a contiguous row for each
quantity, at an offset known at compile time, so a loop over lanes becomes vector instructions.
A wing's quantity has a double row: the left wings, then the right ones. The right wing is stored
as its mirror image, so one piece of code serves both and symmetric flight stays exactly symmetric.
"""

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.polars import Polar
from flapenv.aero.strips import STRIPS
from flapenv.jit import inline
from flapenv.vectors import Mat, Vec
from flapenv.vehicles.vehicle import MAX_SURFACES

LANES = 8
WINGS = 2 * LANES
Block = NDArray[np.float32]

SHAPES: dict[int, tuple[int, int]] = {}  # offset -> (components, sides)


def _end() -> int:
    return LANES * sum(count * sides for count, sides in SHAPES.values())


def _body(count: int = 1, sides: int = 1) -> int:
    offset = _end()
    SHAPES[offset] = (count, sides)
    return offset


def _wing(count: int = 1) -> int:
    return _body(count, sides=2)


# The integrated state. It comes first: `RATE + x` is the time derivative of x.
POSITION = _body(3)  # world
ATTITUDE = _body(4)  # body to world
VELOCITY = _body(3)  # world
SPIN = _body(3)  # body axes
ANGLES = _wing(2)  # flap, twist
ANGLE_RATES = _wing(2)
SET_POINT = _wing(2)  # ramps to each new command over one sample
LAG = _wing(2 * STRIPS)  # slow and fast wake state of each element
STATE_SIZE = _end()
RATE = _body(STATE_SIZE // LANES)
START = _body(STATE_SIZE // LANES)  # the state at the start of a physics step
RATE_SUM = _body(STATE_SIZE // LANES)
STEP = _body(STATE_SIZE // LANES)  # seconds in this physics step, in each row; 0 stands still
POSITION_ERROR = _body(3)  # what float32 has rounded off the position so far

# Commands and clocks.
ACTION = _body(11)
COMMAND = _wing(2)
PHASE = _body()  # of the stroke, in nominal samples: so the nominal stroke repeats exactly
CLOCK = _body()  # samples since reset
STOP = _body()  # the sample at which this advance ends
RUNNING = _body()  # 1 while this sample is being flown
ENDED = _body()  # an `End`
QUEUE_HEAD = _body()
QUEUE_COUNT = _body()
QUEUE_DUE = _body()  # the sample at which the queue's head takes force
HISTORY_SLOT = _body()  # of the block, in its first lane
LATEST_SLOT = _body()  # where each lane's latest sample is in the history

# Air.
WIND = _body(3)  # world
MEAN_WIND = _body(3)
WIND_KEY = _body(2)  # two 24-bit halves of the wind's random key
TURBULENCE = _body(5)  # filter states
TURBULENCE_SETTING = _body(4)  # intensity, scale lengths flown in a sample, heading cos and sin
GUST_SETTING = _body(3)  # largest speed, duration and interval in samples

# The episode's limits.
SAMPLE_LIMIT = _body()
TARGET = _body(3)
MAX_DISTANCE = _body()
MAX_SPEED = _body()
MIN_UPRIGHT = _body()  # cosine of the largest tilt
MIN_HEIGHT = _body()

# Parameters.
SAMPLE_PERIOD = _body()
SUBSTEPS = _body()
BEAT = _body()  # samples in a nominal wingbeat
MODEL = _body()  # an `Aerodynamics`, the same for the whole batch
STROKE_MODE = _body()  # 1 for "wingbeat" actions, the same for the whole batch
FREE = _body()  # 1 on the free mount
SLIDING = _body()  # 1 on the vertical mount
GRAVITY = _body()
DENSITY = _body()
BODY_MASS = _body()
BODY_INERTIA = _body(3)
DRAG_AREA = _body()
SURFACE_COUNT = _body()  # the same for the whole batch
SURFACES = _body(9 * MAX_SURFACES)  # each: position, normal, area, slope, zero-lift drag
REFERENCE_AREA = _body()
PRESSURE_FLOOR = _body()
DIVERGED_SPEED = _body()
FREQUENCY_AUTHORITY = _body()
STROKE = _wing(5)
STROKE_AUTHORITY = _wing(5)
SETTLED = _wing(4)  # angles and commands at rest
SERVOS = _wing(12)  # flap, then twist: stiffness, damping, torque limit, lowest, highest, armature
HINGE = _wing(3)
STROKE_AXIS = _wing(2)  # x and z of the flap axis
WING_MASS = _wing(3)  # mass, centre along chord, centre along span
WING_INERTIA = _wing(3)  # xx, xy, yy about the hinge, in wing axes
ADDED_INERTIA = _wing(6)  # see `added_inertia`
POLAR = _wing(len(Polar._fields))
STRIP = _wing(4 * STRIPS)
GYRATION_RADIUS = _wing()
AIR_DENSITY = _wing()
FASTEST_RATE = _wing()  # of a wake state, in 1/s

# What a load plug-in adds to the blade elements.
EXTRA_WING_LOAD = _wing(6)  # force, moment about the hinge; wing axes
EXTRA_BODY_LOAD = _body(6)  # body axes

# Passed between the stages of one evaluation. "Seen" is in body axes, mirrored for the right wing.
BODY_AXES = _body(9)  # body to world
AIR_VELOCITY = _body(3)  # of the body through the air, in body axes
SEEN_MOTION = _wing(9)  # air velocity, spin, gravity
SEEN_ACCELERATION = _wing(6)  # linear, angular
WING_AXES = _wing(9)  # seen
WING_VELOCITY = _wing(3)  # of the hinge through the air, in wing axes
WING_SPIN = _wing(3)  # wing axes
VORTEX = _wing()
TWIST_SINCOS = _wing(2)
WING_LOAD = _wing(6)  # aerodynamic, without acceleration terms; wing axes
TAIL_LOAD = _body(6)  # body axes
DRAG = _body(3)
ADDED_BIAS = _wing(3)
TORQUE = _wing(2)
REDUCED = _wing(27)  # the wing's share of the body's equations
JOINT_RESPONSE = _wing(15)

# Measured once a sample, in world axes and unmirrored.
FORCE = _wing(3)
MOMENT = _wing(3)  # about the hinge
FLOW = _wing(2)  # u and w at the radius of gyration
WING_POWER = _wing(2)  # aerodynamic, servo
BODY_FORCE = _body(3)
SPECIFIC_FORCE = _body(3)  # what an accelerometer at the centre of mass reads, in body axes
REFERENCE_PRESSURE = _body()
CZ = _body(3)  # left, right, total
AERODYNAMIC_POWER = _body()
SERVO_POWER = _body()

# Sums over the samples of the current advance.
SUM_COUNT = _body()
SUM_VELOCITY = _body(3)
SUM_FORCE = _body(3)  # on both wings
SUM_SPECIFIC_FORCE = _body(3)
SUM_POWER = _body()
SUMS_END = _end()

# An odd number of cache lines, so that like rows of different blocks do not evict each other.
SIZE = (_end() + 15) // 32 * 32 + 16


@inline
def opaque(count: int) -> int:
    """A loop's length, hidden from the compiler until the loop's body has been inlined.

    Otherwise a short loop around a call is unrolled first, and then never vectorised.
    """
    return count


@inline
def origin(vehicle: int) -> int:
    """Add this to an offset to reach one vehicle in the flat array of all blocks."""
    return vehicle // LANES * SIZE + vehicle % LANES


@inline
def get(b: Block, at: int, stride: int = LANES) -> Vec:
    return (b[at], b[at + stride], b[at + 2 * stride])


@inline
def put(b: Block, at: int, value: Vec, stride: int = LANES) -> None:
    b[at], b[at + stride], b[at + 2 * stride] = value


@inline
def get_matrix(b: Block, at: int, stride: int = LANES) -> Mat:
    return (get(b, at, stride), get(b, at + 3 * stride, stride), get(b, at + 6 * stride, stride))


@inline
def put_matrix(b: Block, at: int, value: Mat, stride: int = LANES) -> None:
    put(b, at, value[0], stride)
    put(b, at + 3 * stride, value[1], stride)
    put(b, at + 6 * stride, value[2], stride)


@inline
def get_symmetric(b: Block, at: int) -> Mat:
    """From six of a wing's rows."""
    (xx, xy, xz), (yy, yz, zz) = get(b, at, WINGS), get(b, at + 3 * WINGS, WINGS)
    return ((xx, xy, xz), (xy, yy, yz), (xz, yz, zz))


@inline
def put_symmetric(b: Block, at: int, value: Mat) -> None:
    put(b, at, value[0], WINGS)
    put(b, at + 3 * WINGS, (value[1][1], value[1][2], value[2][2]), WINGS)

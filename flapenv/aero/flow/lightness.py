"""How gently and how often the solver's loads must be applied to a vehicle whose wings are light.

The engine integrates the blade elements' added mass with the wing's own. What the solver finds
beyond that acts one sample late, and a late reaction to acceleration grows if it is larger than the
inertia that it acts on (Causin, Gerbeau and Nobile 2005). Relaxing the residual keeps it smaller.
A late reaction to acceleration also acts as damping, so where that would cost much power the solver
is asked several times in each sample.
"""

import math

import numpy as np
from scipy.linalg import eigh

from flapenv.aero.polars import make_polar
from flapenv.arrays import Floats
from flapenv.vehicles.rotations import skew
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.vehicle import Vehicle
from flapenv.vehicles.wing import Wing

_FINITE_SPAN = 0.85  # of strip theory's added mass, the most that a real wing has: our estimate
_MOST_GAIN = 0.6  # of a disturbance that changes sign in every sample. It grows from 1.
_MOST_DAMPING = 0.035  # that the lag may add, as a share of the drag
_MOST_CALLS = 8  # in a sample


def calls_per_sample(vehicle: Vehicle, samples_per_beat: float) -> int:
    """How often in each sample the engine must take up the solver's loads."""
    stream = vehicle.stroke.speed / (2 * math.pi * vehicle.stroke.frequency)
    travel = min(
        (blade.whole.gyration_radius * abs(blade.amplitude) + stream) / blade.whole.mean_chord
        for blade in vehicle.tree.wings
    )
    # Half of strip theory's added mass lags, beside the drag of a coefficient of 2.
    late_force = math.pi / 8 / max(travel, 1e-3)
    lag = 2 * math.pi / samples_per_beat / relaxation(vehicle)
    return min(math.ceil(late_force * lag / _MOST_DAMPING), _MOST_CALLS)


def relaxation(vehicle: Vehicle) -> float:
    """The share of each new residual that is taken up at once. It is 1 for heavy wings."""
    tree = vehicle.tree
    motions, armatures = _free_motions(tree)
    inertia = np.diag(armatures)
    for link, motion in zip(tree.links, motions, strict=True):
        inertia += motion.T @ link.spatial_inertia @ motion
    added = np.zeros(inertia.shape)
    for wing, blade in zip(tree.topology.wings, tree.wings, strict=True):
        motion = motions[wing.link]
        strips = vehicle.air.density * motion.T @ _added_mass(blade.outline, wing.side) @ motion
        inertia += make_polar(blade.whole, vehicle.air.kinematic_viscosity).added_mass * strips
        added += _FINITE_SPAN * strips
    scale = np.diag(inertia) ** -0.5  # masses and inertias differ by many powers of ten
    gain = eigh(added * np.outer(scale, scale), inertia * np.outer(scale, scale))[0][-1]
    return float(min(2 / (1 + gain / _MOST_GAIN), 1))


def _free_motions(tree: Tree) -> tuple[Floats, Floats]:
    """Each link's spin and velocity, (links, 6, freedoms), and the freedoms' armatures.

    The freedoms are the body's six and the joints' own. A joint that follows another is held.
    """
    middle = np.array([hinge.motion[1] for hinge in tree.joints])
    origins, rotations = tree.poses(middle)
    carried = np.zeros((len(origins), 6, 6))
    carried[:, :3, :3] = carried[:, 3:, 3:] = rotations.mT
    carried[:, 3:, :3] = -rotations.mT @ np.array([skew(origin) for origin in origins])
    free = [k for k, joint in enumerate(tree.topology.joints) if joint.leader is None]
    motions = np.concatenate([carried, tree.joint_motions(middle)[:, :, free]], axis=2)
    return motions, np.array([0.0] * 6 + [tree.joints[k].armature for k in free])


def _added_mass(wing: Wing, side: int) -> Floats:
    """Strip theory's spatial inertia for a unit density, in the axes of the wing's link."""
    radius, area, chord, middle = wing.slices()
    mass = np.pi / 4 * chord * area
    normal_speed = np.zeros((len(radius), 6))
    normal_speed[:, 0] = side * radius
    normal_speed[:, 1] = -middle
    normal_speed[:, 5] = 1
    inertia = normal_speed.T @ (mass[:, None] * normal_speed)
    inertia[1, 1] += mass @ chord**2 / 32
    return np.asarray(inertia)

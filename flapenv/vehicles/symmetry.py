"""Mirror images of parts, and whether a whole vehicle is its own."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from flapenv.vehicles.parts import Surface
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.topology import Topology
from flapenv.vehicles.tree import Rigid, Tree
from flapenv.vehicles.wiring import Wired


def mirrored_link(link: Rigid) -> Rigid:
    flip = np.array([1, -1, 1])
    both = np.outer(flip, flip)
    return Rigid(
        link.position * flip,
        link.rotation * both,
        link.mass,
        link.centre * flip,
        link.inertia * both,
        link.volume,
        link.volume_centre * flip,
    )


def mirrored_surface(surface: Surface) -> Surface:
    x, y, z = surface.position
    incidence = -surface.incidence if surface.orientation == "vertical" else surface.incidence
    return surface.model_copy(update={"position": (x, -y, z), "incidence": incidence})


def is_symmetric(vehicle: VehicleTables, tree: Tree, sides: Sequence[int]) -> bool:
    """Whether a vehicle is its own mirror image. `sides` has each link's, or 0 in the middle."""
    topology = tree.topology
    damages = [wing.damage for wing in (vehicle.wing, *vehicle.wings) if wing.damage]
    single = [k for k, link in enumerate(topology.links) if link.twin == k]
    joints = list(zip(topology.joints, tree.joints, strict=True))
    plates = zip(topology.plates, tree.plates, strict=True)
    surfaces = [(link, plate.surface) for link, plate in plates if link in single]
    return (
        all(damage.left == damage.right for damage in damages)
        and all(sides[k] == 0 and _is_own_image(tree.links[k]) for k in single)
        and _moved_alike(joints, single)
        and Counter(surfaces) == Counter((k, mirrored_surface(each)) for k, each in surfaces)
        and _steered_alike(joints, topology)
    )


def _is_own_image(link: Rigid) -> bool:
    pairs = zip(*map(dataclasses.astuple, (link, mirrored_link(link))), strict=True)
    return all(np.array_equal(*pair) for pair in pairs)


def _moved_alike(joints: Sequence[Wired], single: Sequence[int]) -> bool:
    """Whether no joint of a `single` link leans to one side, and no linkage favours one."""
    for form, hinge in joints:
        offsets = [*hinge.wave[:2], *hinge.motion[:2], hinge.joint.rest]
        offsets.append(sum(hinge.joint.range or ()))
        if form.link in single and not form.axis[1] and any(offsets):
            return False
        if form.leader is not None:
            leader = joints[form.leader][0]
            unlike = leader.link not in single or bool(leader.axis[1]) != bool(form.axis[1])
            sided = leader.name.endswith(("_left", "_right"))
            if (form.link in single and unlike) or (sided and hinge.joint.follows == leader.name):
                return False
    return True


def _steered_alike(joints: Sequence[Wired], topology: Topology) -> bool:
    """Whether the inputs, and what steers each joint, have their mirror images."""
    twins, signs = topology.mirror_joints()
    for k, (form, hinge) in enumerate(joints):
        twin_form, twin = joints[twins[k]]
        image = [
            (twins[by], *(signs[by] * np.multiply(ratios, (signs[k], signs[k], 1))))
            for by, ratios in zip(form.steerers, hinge.steering, strict=True)
        ]
        own = [(by, *each) for by, each in zip(twin_form.steerers, twin.steering, strict=True)]
        if sorted(image) != sorted(own):
            return False
    return not topology.inputs or topology.mirror_inputs() is not None

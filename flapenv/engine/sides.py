"""A vehicle as a load model sees it: two sides, of which the right is given as its mirror image."""

from flapenv.vehicles.topology import Topology


def wing_kinds(topology: Topology) -> tuple[tuple[int, int], ...]:
    """The left and the right wing of each mirrored pair. A wing with no twin has -1 for it."""
    on_link = {wing.link: k for k, wing in enumerate(topology.wings)}
    kinds = []
    for k, wing in enumerate(topology.wings):
        twin = on_link[topology.links[wing.link].twin]
        other = -1 if twin == k else twin
        kinds.append((k, other) if wing.side > 0 else (other, k))
    return tuple(dict.fromkeys(kinds))


def other_joints(topology: Topology) -> list[int]:
    """The joints that are no wing's flap or twist, such as a tail's."""
    own = {f"{kind}_{wing.name}" for wing in topology.wings for kind in ("flap", "twist")}
    return [k for k, joint in enumerate(topology.joints) if joint.name not in own]


def aerodynamic_joints(topology: Topology) -> list[int]:
    """The joints that carry a wing or a tail surface. The air cannot tell a crank's angle."""
    carrying = {*(wing.link for wing in topology.wings), *topology.plates}
    for index in reversed(range(len(topology.links))):
        if index in carrying:
            carrying.add(topology.links[index].parent)
    return [k for k, joint in enumerate(topology.joints) if joint.link in carrying]

"""The names in a vehicle file: every parent must exist, and no two things may share a name."""

from collections.abc import Sequence

from flapenv.vehicles.parts import Crank, Link, Surface
from flapenv.vehicles.schema import labels
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.topology import ACTION_MODES, Topology
from flapenv.vehicles.wing import MountedWing

Part = MountedWing | Link | Crank


def key_of(part: Part) -> str:
    return part.name or "wing"


def check_parents(parts: list[Part], surfaces: tuple[Surface, ...]) -> None:
    if "body" in map(key_of, parts):
        raise ValueError('no part may be named "body"')
    names = ["body", *dict.fromkeys(map(key_of, parts))]
    children = [(key_of(part), part.parent) for part in parts]
    for child, parent in [*children, *(("a surface", part.parent) for part in surfaces)]:
        if parent not in names:
            raise ValueError(
                f"{child} has the unknown parent {parent!r}: choose from {', '.join(names)}"
            )
    while leaves := [pair for pair in children if pair[0] not in {up for _, up in children}]:
        children = [pair for pair in children if pair not in leaves]
    if children:
        loop = ", ".join(f"{child} hangs from {parent}" for child, parent in children)
        raise ValueError(f"the parts form a loop, and a vehicle must be a tree: {loop}")


def check_names(vehicle: VehicleTables, topology: Topology, parts: Sequence[int]) -> None:
    """Refuse two links, joints or actions of one name, and say which entries make them.

    `parts` has each link's place among the main wing, the wings, the links and the cranks.
    """
    entries = ["the main wing"]
    for table in ("wings", "links", "cranks"):
        entries += [f"{table}.{label}" for label in labels(getattr(vehicle, table))]
    entry = ["the body", *(entries[part] for part in parts[1:])]  # that makes each link

    made = [("link", [(link.name, k) for k, link in enumerate(topology.links)])]
    made.append(("joint", [(joint.name, joint.link) for joint in topology.joints]))
    for mode in ACTION_MODES:
        actions = [(name, topology.joints[k].link) for name, k in topology.action_joints(mode)]
        made.append(("action", actions))
        if "frequency" in dict(actions) and mode == "wingbeat" and topology.pacer is None:
            owner = entry[dict(actions)["frequency"]]
            raise ValueError(f"{owner} needs another name: frequency is the beat's own action")
    for kind, named in made:
        links: dict[str, int] = {}
        for name, link in named:
            if name in links:
                # A wing's parts are named for it, so the other entry is the one to change.
                kept, changed = sorted((links[name], link), key=parts.__getitem__)
                raise ValueError(
                    f"{entry[changed]} needs another name: its {kind} and one of "
                    f"{entry[kept]} are both called {name}"
                )
            links[name] = link

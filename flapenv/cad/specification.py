"""A vehicle's dimensions, joints and actions, as numbers and as tables."""

import math
from typing import Any

import numpy as np

from flapenv.arrays import Floats
from flapenv.vehicles.hinge import Hinge
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.topology import JointForm
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.unfolding import unfold

SAMPLES = 48  # of a beat
Table = tuple[list[str], list[list[str]]]


def nominal_angles(vehicle: VehicleTables) -> Floats:
    """(samples, joints) through a beat. With no drive yet, the wings flap as they are meant to."""
    tree = unfold(vehicle)
    phases = np.linspace(0, math.tau, SAMPLES, endpoint=False)
    angles = np.array([tree.nominal_motion(phase)[0] for phase in phases])
    if tree.topology.drives:
        return angles
    carried = {joint.link: k for k, joint in enumerate(tree.topology.joints)}
    for wing, blade in zip(tree.topology.wings, tree.wings, strict=True):
        flap = carried.get(tree.topology.links[wing.link].parent)
        if flap is not None and blade.whole.flap and tree.topology.joints[flap].axis == (1, 0, 0):
            own = blade.whole.stroke
            bias = own.bias if own and own.bias is not None else vehicle.stroke.bias
            lead = own.phase if own else 0.0
            angles[:, flap] = wing.side * (bias + blade.amplitude * np.sin(phases + lead))
    return angles


def shapes(tree: Tree, angles: Floats) -> list[Floats]:
    """Each wing's outline and then each surface's, as (..., corners, 3) in body axes.

    A wing's runs out along its leading edge. A surface's is twice as wide as it is long.
    """
    own = []
    for wing, blade in zip(tree.topology.wings, tree.wings, strict=True):
        edge = blade.outline
        chord = [*edge.leading_edge, *edge.trailing_edge[::-1]]
        span = wing.side * np.array([*edge.span, *edge.span[::-1]])
        own.append((wing.link, np.column_stack([chord, span, 0 * span])))
    for link, plate in zip(tree.topology.plates, tree.plates, strict=True):
        corners = math.sqrt(plate.surface.area / 2) * np.array([[1, 4], [1, -4], [-3, -4], [-3, 4]])
        own.append((link, plate.position + corners / 4 @ plate.axes[:2]))
    origins, rotations = tree.poses(angles)
    return [
        origins[..., link, None, :] + corners @ rotations[..., link, :, :].mT
        for link, corners in own
    ]


def mass_centres(tree: Tree, angles: Floats) -> Floats:
    """(links, 3), in body axes."""
    origins, rotations = tree.poses(angles)
    return np.asarray(origins + np.matvec(rotations, [link.centre for link in tree.links]))


def figures(vehicle: VehicleTables) -> dict[str, Any]:
    """In SI units: its widest span, and its centre of mass in the middle of the stroke."""
    tree = unfold(vehicle)
    angles = nominal_angles(vehicle)
    middle = angles.mean(axis=0)
    masses = [link.mass for link in tree.links]
    wings = np.hstack(shapes(tree, angles)[: len(tree.wings)])
    return {
        "vehicle": vehicle.name,
        "mass": math.fsum(masses),
        "center_of_mass": np.average(mass_centres(tree, middle), 0, masses).tolist(),
        "wingspan": float(np.ptp(wings[..., 1])),
        "wing_area": math.fsum(blade.outline.area for blade in tree.wings),
        "frequency": vehicle.stroke.frequency,
        "speed": vehicle.stroke.speed,
    }


def summary(found: dict[str, Any]) -> str:
    """The `figures` in two sentences."""
    mass = found["mass"]
    size, unit = next(pair for pair in ((1, "kg"), (1e-3, "g"), (0, "mg")) if mass >= pair[0])
    centre = ", ".join(f"{round(1e3 * x, 2):z.4g}" for x in found["center_of_mass"])
    flight = f"at {found['speed']:.3g} m/s" if found["speed"] else "in hover"
    return (
        f"It weighs {mass / (size or 1e-6):.4g} {unit}, with its centre of mass at ({centre}) mm. "
        f"Its wings span {1e3 * found['wingspan']:.4g} mm, have {1e4 * found['wing_area']:.4g} "
        f"cm², and beat at {found['frequency']:.4g} Hz {flight}."
    )


def shown_joints(tree: Tree) -> list[int]:
    """The joints, less each right one that is the mirror image of a left one."""
    twins, _ = tree.topology.mirror_joints()
    return [k for k, twin in enumerate(twins) if twin >= k]


def joint_table(tree: Tree) -> Table:
    """Each joint, by the number that it has in the drawing."""
    twins, _ = tree.topology.mirror_joints()
    rows = []
    for number, k in enumerate(shown_joints(tree), 1):
        joint = tree.topology.joints[k]
        hinge = tree.joints[k]
        limits = hinge.joint.range
        travel = "{:z.4g} to {:z.4g}".format(*np.degrees(limits)) if limits else "-"
        name = joint.name + "/right" * (twins[k] != k)
        rows.append([f"{number:2} {name}", _mover(tree, joint, hinge), travel])
    return ["   joint", "moved by", "range (°)"], rows


def _mover(tree: Tree, joint: JointForm, hinge: Hinge) -> str:
    if joint.leader is not None:
        return tree.topology.joints[joint.leader].name
    movers = [joint.drive.replace("crank", "motor"), "spring" * bool(hinge.joint.spring)]
    movers += [tree.topology.joints[k].name for k in joint.steerers]
    return " and ".join(filter(None, movers)) or "nothing"


def actions(vehicle: VehicleTables) -> list[dict[str, Any]]:
    """Each "wingbeat" action in order, with what it sets when it is -1, 0 and 1.

    An input has `moves` too, which says the same of each setting that it moves.
    """
    tree = unfold(vehicle)
    topology = tree.topology
    names = topology.action_names("wingbeat") if topology.drives else ()
    moved = {each.name: [name for name, _ in each.moves] for each in topology.inputs}
    stroke = vehicle.stroke
    found = []
    for name, unit in zip(names, np.eye(len(names)), strict=True):
        levels = []
        for action in (-unit, 0 * unit, unit):
            hertz = stroke.frequency * (1 + topology.pace(action) * stroke.authority.frequency)
            levels.append({"frequency": (float(hertz), "Hz")} | tree.stroke_settings(action))
        moves = [
            {"name": own, "sets": [each[own][0] for each in levels], "unit": levels[0][own][1]}
            for own in moved.get(name, [name])
        ]
        found.append(moves[0] | ({"name": name, "moves": moves} if name in moved else {}))
    return found


def action_table(found: list[dict[str, Any]]) -> Table:
    """The `actions` by their places. A right one that is like the left one shares its row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for place, action in enumerate(found):
        for setting in action.get("moves", [action]):
            angle = setting["unit"] == "rad"
            values = [f"{round(math.degrees(x) if angle else x, 9):z.4g}" for x in setting["sets"]]
            values.append("°" if angle else setting["unit"].replace("1", ""))
            name = action["name"] + f": {setting['name']}" * (setting is not action)
            if left := rows.get((name.removesuffix("_right") + "_left", *values)):
                left[0] += "/right"
                left[1] += f", {place}" * (setting is action)
            else:
                rows[name, *values] = [name, str(place), *values]
    return ["action", "index", "at -1", "at 0", "at 1", "unit"], list(rows.values())

"""From the parts in a vehicle file to its tree, with both sides spelled out."""

import dataclasses
import functools
import math

import numpy as np

from flapenv.vehicles import inputs, wiring
from flapenv.vehicles.drives import ServoDrive
from flapenv.vehicles.feasibility import check_drives, check_inertia
from flapenv.vehicles.names import Part, check_names, check_parents, key_of
from flapenv.vehicles.parts import Crank, Joint, Link, Surface, tensor
from flapenv.vehicles.rotations import turn
from flapenv.vehicles.symmetry import is_symmetric, mirrored_link, mirrored_surface
from flapenv.vehicles.tables import VehicleTables
from flapenv.vehicles.topology import MAX_LINKS, LinkForm, Topology, WingForm
from flapenv.vehicles.tree import Blade, Plate, Rigid, Tree
from flapenv.vehicles.wing import MountedWing, WingStroke

STROKE_PARAMETERS = ("amplitude", "bias", "twist_amplitude", "twist_offset", "twist_phase")
_SIDES = {"both": (1, -1), "left": (1,), "right": (-1,)}
_SUFFIX = {1: "left", -1: "right", 0: None}
_AXES = {"x": (1, 0, 0), "y": (0, 1, 0), "z": (0, 0, 1)}
_NOTHING = Rigid(np.zeros(3), np.eye(3), 0.0, np.zeros(3), np.zeros((3, 3)), None, np.zeros(3))
_Place = tuple[int, int]  # a link's part, and its count among that part's links


@functools.lru_cache(maxsize=256)
def unfold(vehicle: VehicleTables) -> Tree:
    others: list[Part] = [*vehicle.wings, *vehicle.links, *vehicle.cranks]
    check_parents([vehicle.wing.model_copy(update={"name": None}), *others], vehicle.surfaces)
    parts = [_main_wing(vehicle), *others]
    tree = _Unfolding(vehicle, parts).tree()
    if vehicle.links or vehicle.wings:  # a wing alone always has inertia
        check_inertia(tree)
    check_drives(vehicle, tree)
    return tree


def _main_wing(vehicle: VehicleTables) -> MountedWing:
    """The main wing, with `servo.flap` and `servo.twist` as its joints."""
    joints = {}
    may_be_rigid = _is_carried(vehicle) or _is_still(vehicle)
    for name, servo in vehicle.servo:
        if servo is None and (may_be_rigid or (name == "twist" and vehicle.wing.flex)):
            continue
        if (servo is None) == (getattr(vehicle.wing, name) is None):
            problem = "is missing" if servo is None else f"and wing.{name} are one joint"
            raise ValueError(f"servo.{name} {problem}: give either servo.{name} or wing.{name}")
        if servo is not None:
            drive = ServoDrive(**servo.model_dump(include=set(ServoDrive.model_fields)))
            joints[name] = Joint(range=servo.range, armature=servo.armature, servo=drive)
    if vehicle.wing.name is not None:
        raise ValueError("the main wing takes no name: its joints are flap and twist")
    return vehicle.wing.model_copy(update=joints)


def _is_carried(vehicle: VehicleTables) -> bool:
    """Whether the main wing hangs from a link that moves, which may then be what flaps it."""
    links = {link.name: link for link in vehicle.links}
    link = links.get(vehicle.wing.parent)
    while link and not link.joint:
        link = links.get(link.parent)
    return link is not None


def _is_still(vehicle: VehicleTables) -> bool:
    own = vehicle.wing.stroke and vehicle.wing.stroke.amplitude
    return (vehicle.stroke.amplitude if own is None else own) == 0


def _named(*words: str | None) -> str:
    return "_".join(filter(None, words))


class _Unfolding:
    """A walk through the parts, depth first and each left limb before its mirror image."""

    def __init__(self, vehicle: VehicleTables, parts: list[Part]) -> None:
        self._vehicle = vehicle
        self._parts = parts
        body = vehicle.body
        centre = np.array(body.center_of_mass, float)
        afloat = body.volume, np.array(body.center_of_volume or centre, float)
        root = Rigid(np.zeros(3), np.eye(3), body.mass, centre, tensor(body.inertia), *afloat)
        self._links = [(LinkForm("body", -1, 0, False, "", "any"), root)]
        self._places: list[tuple[_Place, int]] = [((-1, 0), 0)]  # each link's, and its side
        self._joints: list[wiring.Wired] = []
        self._wings: list[tuple[tuple[int, ...], WingForm, Blade]] = []
        self._plates: list[tuple[int, Plate]] = []
        self._hung: set[int] = set()
        self._hang("body", 0, 0)

    def tree(self) -> Tree:
        for k, part in enumerate(self._parts):
            if k not in self._hung:
                raise ValueError(f"{key_of(part)} is on a side where {part.parent} is not")
        twins = [
            self._places.index((part, -side)) if (part, -side) in self._places else k
            for k, (part, side) in enumerate(self._places)
        ]
        wings = sorted(self._wings, key=lambda entry: entry[0])
        sides = [side for _, side in self._places]
        self._joints = wiring.connected(self._joints, sides)
        topology = Topology(
            tuple(link._replace(twin=twins[k]) for k, (link, _) in enumerate(self._links)),
            tuple(joint for joint, _ in self._joints),
            tuple(wing for _, wing, _ in wings),
            tuple(link for link, _ in self._plates),
            self._vehicle.battery is not None,
            self._vehicle.air.liquid or any(link.volume is not None for _, link in self._links),
            fixed_frequency=not self._vehicle.stroke.authority.frequency,
        )
        check_names(self._vehicle, topology, [part for (part, _), _ in self._places])
        topology = topology._replace(
            inputs=inputs.wire(self._vehicle.inputs, topology.setting_names)
        )
        tree = Tree(
            topology,
            tuple(link for _, link in self._links),
            tuple(hinge for _, hinge in self._joints),
            tuple(blade for _, _, blade in wings),
            tuple(plate for _, plate in self._plates),
            symmetric=False,
        )
        return dataclasses.replace(tree, symmetric=is_symmetric(self._vehicle, tree, sides))

    def _hang(self, key: str, parent: int, side: int) -> None:
        """Everything whose parent is the part `key`, on its link of this side."""
        for surface in self._vehicle.surfaces:
            if surface.parent == key:
                self._plates.append((parent, _plate(surface, side)))
        for k, part in enumerate(self._parts):
            if part.parent != key:
                continue
            default = (side,) if side or not isinstance(part, MountedWing) else (1, -1)
            for own in _SIDES[part.sides] if part.sides else default:
                if own * side >= 0:
                    self._hung.add(k)
                    if isinstance(part, Link):
                        link = self._add_link(k, part, parent, own)
                    elif isinstance(part, Crank):
                        link = self._add_crank(k, part, parent, own)
                    else:
                        link = self._add_wing(k, part, parent, own)
                    self._hang(key_of(part), link, own)

    def _add(self, place: _Place, form: LinkForm, link: Rigid, side: int) -> int:
        if len(self._links) == MAX_LINKS:
            raise ValueError(
                f"{form.name} is past the limit of {MAX_LINKS} links, in which both sides count, "
                "and each joint of a wing"
            )
        self._links.append((form, mirrored_link(link) if side < 0 else link))
        self._places.append((place, side))
        return len(self._links) - 1

    def _add_crank(self, place: int, part: Crank, parent: int, side: int) -> int:
        name = _named(part.name, _SUFFIX[side])
        position = np.array(part.position or (0, 0, 0))
        form = LinkForm(name, parent, 0, part.position is not None, "", "")
        link = dataclasses.replace(_NOTHING, position=1.0 * position)
        index = self._add((place, 0), form, link, side)
        self._joints.append(wiring.crank(name, index, part))
        return index

    def _add_link(self, place: int, part: Link, parent: int, side: int) -> int:
        roll, pitch, yaw = part.rotation or (0, 0, 0)
        link = Rigid(
            np.array(part.position or (0, 0, 0), float),
            turn(_AXES["z"], yaw) @ turn(_AXES["y"], pitch) @ turn(_AXES["x"], roll),
            part.mass or 0.0,
            np.array(part.center_of_mass, float),
            tensor(part.inertia or (0, 0, 0)),
            part.volume,
            np.array(part.center_of_mass, float),
        )
        name = _named(part.name, _SUFFIX[side])
        kinds = ("any" if given else "" for given in (part.rotation, part.mass))
        form = LinkForm(name, parent, 0, part.position is not None, *kinds)
        index = self._add((place, 0), form, link, side)
        if part.joint and part.axis:
            wave = part.stroke
            low, high = part.joint.range or (0, 0)
            reach = (high - low) / 2 if wave.authority is None else wave.authority
            authority = (wave.amplitude_authority, reach, 0)
            nominal = (wave.amplitude, wave.bias, wave.phase)
            actions = (f"amplitude_{name}", name, "")
            motion = wiring.JointStroke(_AXES[part.axis], nominal, authority, actions, name)
            table = f"{part.name}.joint"
            self._joints.append(wiring.joint(name, table, index, side, part.joint, motion))
        return index

    def _add_wing(self, place: int, wing: MountedWing, parent: int, side: int) -> int:
        name = _named(wing.name, _SUFFIX[side])
        if wing.damage and wing.sides in ("left", "right"):
            absent = "right" if side > 0 else "left"
            if getattr(wing.damage, absent):
                raise ValueError(f"{key_of(wing)} has damage.{absent}, but is not on that side")
        wing = wing.on_side(side)
        stroke = self._vehicle.stroke
        own = wing.stroke or WingStroke()
        amplitude, bias, twist, offset, lead = (
            getattr(stroke if getattr(own, key) is None else own, key) for key in STROKE_PARAMETERS
        )
        reach = [getattr(stroke.authority, key) for key in STROKE_PARAMETERS]
        actions = [f"{key}_{name}" for key in STROKE_PARAMETERS]
        flapping = wiring.JointStroke(
            (1, 0, 0), (amplitude, bias, own.phase), (*reach[:2], 0), (*actions[:2], ""), name
        )
        twisting = wiring.JointStroke(
            (0, -1, 0), (twist, offset, own.phase + lead), reach[2:], actions[2:], f"twist_{name}"
        )
        if wing.flap and wing.flap.table:
            amplitude = wing.flap.table.series.amplitude
        twist_joint = wing.twist or (wing.flex and wing.flex.joint(0))
        panels = wing.panels()
        # Each link from the hinge outwards: its joint's kind, table and motion, and its panel.
        chain = [("twist", twist_joint, twisting, 0)]
        if wing.flex:
            chain += [
                (f"twist{k + 1}", wing.flex.joint(k), twisting, k) for k in range(1, len(panels))
            ]
        if wing.flap and not twist_joint:
            chain = [("flap", wing.flap, flapping, 0)]
        elif wing.flap:
            chain.insert(0, ("flap", wing.flap, flapping, -1))
        for key in ("spar", "twist_axis"):
            if getattr(wing, key) and chain[0][3] >= 0:
                raise ValueError(f"{key_of(wing)} has a {key}, so it must both flap and twist")

        tilt = turn(_AXES["y"], wing.stroke_plane - math.pi / 2)
        for count, (kind, joint, motion, panel) in enumerate(chain):
            first = count == 0
            own_name = _named(f"panel{panel + 1}" * bool(wing.flex), name)
            if panel >= 0:
                part = panels[panel]
                centre, inertia = panels[panel].mass_properties()
                link = Rigid(
                    np.zeros(3), np.eye(3), part.mass, centre, inertia, part.volume, centre
                )
                called = f"wing_{own_name}"
                solid = "plate" if wing.flat else "wing"
            else:
                link = _spar(wing)
                called = f"root_{name}"
                solid = "any" if wing.spar else ""
            if first:
                link = dataclasses.replace(link, position=np.array(wing.hinge), rotation=tilt)
            form = LinkForm(called, parent, 0, first, "pitch" * first, solid)
            if count == 1 and wing.twist_axis:
                position = np.array(wing.twist_axis.position)
                sweep = turn(_AXES["z"], wing.twist_axis.sweep)
                link = dataclasses.replace(link, position=position, rotation=sweep)
                form = form._replace(shifted=True, rotated="any")
            parent = self._add((place, count), form, link, side)
            if joint:
                short = place == 0 and getattr(self._vehicle.servo, kind, None)
                table = f"{'servo' if short else key_of(wing)}.{kind}"
                wired = wiring.joint(f"{kind}_{name}", table, parent, side, joint, motion)
                self._joints.append(wired)
            if panel >= 0:
                blade = Blade(panels[panel], abs(amplitude), wing)
                lifting = WingForm(own_name, parent, side, wing.polar)
                self._wings.append(((place, panel, -side), lifting, blade))
        return parent


def _spar(wing: MountedWing) -> Rigid:
    spar = wing.spar
    if not spar:
        return _NOTHING
    centre = np.array(spar.center_of_mass)
    inertia = tensor(spar.inertia or (0, 0, 0))
    return Rigid(np.zeros(3), np.eye(3), spar.mass, centre, inertia, None, centre)


def _plate(surface: Surface, side: int) -> Plate:
    surface = mirrored_surface(surface) if side < 0 else surface
    span = np.array((0, 1, 0) if surface.orientation == "horizontal" else (0, 0, -1), float)
    axes = np.array([np.cross(span, surface.normal), span, surface.normal])
    return Plate(surface, np.array(surface.position, float), axes)

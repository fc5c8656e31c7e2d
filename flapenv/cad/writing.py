"""A converted robot's vehicle file, with comments where its drives go."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from flapenv.aero.polars import helmbold_slope
from flapenv.arrays import Floats
from flapenv.cad import guesses, rounding
from flapenv.cad.assembly import Mass, Segment
from flapenv.cad.entries import (
    NEGLIGIBLE_ANGLE,
    Entry,
    LinkEntry,
    SurfaceEntry,
    WingEntry,
    turn_angle,
)
from flapenv.cad.names import MAIN, entry_names, followers
from flapenv.cad.rounding import assignment, comment, degrees, significant

_NEGLIGIBLE_OFFSET = 0.002  # of a wing's length, between its two axes
_LEVEL_TAIL = math.radians(2)  # a surface that is rolled less needs no mount


class TableWriter:
    """The tables of a robot's file. `notes` gains what had to be assumed."""

    def __init__(
        self, body: Segment, entries: list[Entry], main: WingEntry, notes: list[str]
    ) -> None:
        self._body = body
        self._main = main
        self._notes = notes
        self._every = [each for entry in entries for each in entry.walk()]
        self._names = entry_names(self._every, main)
        self._parents = {child: entry for entry in self._every for child in entry.children}
        self._followers = followers(self._names, notes)
        self._size = main.outline.span[-1]
        wings = [entry for entry in self._every if isinstance(entry, WingEntry)]
        self._flight = guesses.flight(main, wings, sum(part.mass.mass for part in body.walk()))

    def lines(self) -> Iterator[str]:
        name = _listed(self._body.links)
        mass = self._mass(self._body.mass, name)
        if "inertia" not in mass:
            raise ValueError(f"the body, {name}, has no inertia: export it with more digits")
        yield from _table("[body]", name, mass)
        yield "# drag_area = ?  # ADD its area in m², times its drag coefficient"
        yield from self._wing(self._main)
        for entry in self._every:
            if isinstance(entry, WingEntry) and entry is not self._main:
                yield from self._wing(entry)
            elif isinstance(entry, LinkEntry):
                yield from self._link(entry)
            elif isinstance(entry, SurfaceEntry):
                yield from self._surface(entry)
        yield from self._stroke()

    def _lengths(self, values: Floats) -> list[float]:
        return rounding.lengths(values, self._size)

    def _mass(self, mass: Mass, part: str) -> dict[str, Any]:
        if not mass.mass:
            return {}
        keys: dict[str, Any] = {
            "mass": significant(mass.mass, 6),
            "center_of_mass": self._lengths(mass.centre),
            "inertia": rounding.inertia(mass.inertia, part),
        }
        return {key: value for key, value in keys.items() if np.any(value)}

    def _hanging(self, entry: Entry) -> dict[str, Any]:
        """The `parent` and `sides` of a link, where they are not the default."""
        parent = self._parents.get(entry)
        keys = {"parent": self._names[parent]} if parent else {}
        if entry.sides and not (entry.sides == "both" and parent and parent.sides):
            keys["sides"] = entry.sides
        return keys

    def _mount(self, entry: Entry, name: str) -> Iterator[str]:
        keys = {"name": name, **self._hanging(entry), "position": self._lengths(entry.position)}
        remark = f"no part of the robot: it aims {entry.source}"
        yield from _table("[[links]]", remark, keys | _rotation(entry.rotation))

    def _link(self, link: LinkEntry) -> Iterator[str]:
        keys = {"name": self._names[link], **self._hanging(link)}
        keys["position"] = self._lengths(link.position)
        keys |= _rotation(link.rotation) | self._mass(link.mass, link.source)
        yield from _table("[[links]]", _sources(link), keys | {"axis": link.axis})
        yield from self._joint(link, "links", "joint")

    def _surface(self, surface: SurfaceEntry) -> Iterator[str]:
        keys = self._hanging(surface)
        keys.pop("sides", None)
        keys["position"] = self._lengths(surface.position)
        if turn_angle(surface.rotation) > _LEVEL_TAIL:
            mount = f"surface{self._every.index(surface)}_mount"
            yield from self._mount(surface, mount)
            keys = {"parent": mount, "position": [0, 0, 0]}
        keys["area"] = significant(surface.area, 4)
        if surface.vertical:
            keys["orientation"] = "vertical"
        if degrees(surface.incidence):
            keys["incidence_deg"] = degrees(surface.incidence)
        yield from _table("[[surfaces]]", _sources(surface), keys)
        slope = significant(helmbold_slope(surface.aspect_ratio), 3)
        yield assignment("lift_slope", slope, "ASSUMED, from its aspect ratio")

    def _wing(self, wing: WingEntry) -> Iterator[str]:
        name = self._names[wing]
        keys: dict[str, Any] = {} if name == MAIN else {"name": name}
        keys |= {key: value for key, value in self._hanging(wing).items() if value != "both"}
        hinge = self._lengths(wing.position)
        if turn_angle(wing.rotation) > NEGLIGIBLE_ANGLE or (hinge[1] < 0 and "parent" not in keys):
            yield from self._mount(wing, f"{name}_mount")
            keys["parent"] = f"{name}_mount"
            hinge = [0, 0, 0]
        keys |= wing.outline._asdict()
        keys["polar"] = "revolving" if self._flight.hovers else "attached"
        keys |= {"hinge": hinge, "stroke_plane_deg": degrees(wing.stroke_plane)}
        keys |= self._wing_mass(wing) | self._twist_axis(wing)
        own = _swing_keys(guesses.swing(wing, self._flight.hovers))
        usual = _swing_keys(guesses.swing(self._main, self._flight.hovers))
        table = "wing" if wing is self._main else "wings"
        yield from _table("[wing]" if wing is self._main else "[[wings]]", _sources(wing), keys)
        if differing := {key: value for key, value in own.items() if value != usual[key]}:
            yield assignment("stroke", differing, "ASSUMED")
        if wing.spar.mass:
            spar = self._mass(wing.spar, f"{wing.source}'s spar")
            spar.setdefault("center_of_mass", [0, 0, 0])
            yield from _table(f"[{table}.spar]", "what flaps with it and does not twist", spar)
        for key in wing.joints:
            yield from self._joint(wing, table, key)
        if "twist" not in wing.joints:
            yield from self._assumed_twist(wing, table)
        self._note_third_joint(wing)

    def _note_third_joint(self, wing: WingEntry) -> None:
        """Say so if the link that carries a wing can swing it further than its flap joint can."""
        parent = self._parents.get(wing)
        if isinstance(parent, LinkEntry) and parent.sides and "flap" in wing.joints:
            flap = wing.joints["flap"].source
            other = parent.joints["joint"].source
            if other.crosses(flap) and not other.mimic and other.travel > flap.travel:
                self._notes.append(
                    f"{wing.source} is taken to flap on {flap.name}. If {other.name} makes the "
                    f"stroke, give the link {self._names[parent]} the drive and a stroke, and "
                    "check the wing's polar and the speed."
                )

    def _wing_mass(self, wing: WingEntry) -> dict[str, Any]:
        keys = self._mass(wing.mass, wing.source)
        keys.setdefault("center_of_mass", [0, 0, 0])
        if not keys["center_of_mass"][2]:
            del keys["center_of_mass"][2]
        moments = np.array(keys.get("inertia", 0))
        if not moments.any():
            self._notes.append(f"{wing.source} has no inertia, so it gets a uniform plate's.")
        elif moments.ndim == 1 and math.isclose(moments[:2].sum(), moments[2], rel_tol=1e-3):
            del keys["inertia"][2]
        return keys

    def _twist_axis(self, wing: WingEntry) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        if np.linalg.norm(wing.twist_position) > _NEGLIGIBLE_OFFSET * self._size:
            keys["position"] = self._lengths(wing.twist_position)
        if abs(wing.sweep) > NEGLIGIBLE_ANGLE:
            keys["sweep_deg"] = degrees(wing.sweep)
        return {"twist_axis": keys} if keys else {}

    def _joint(self, entry: Entry, table: str, key: str) -> Iterator[str]:
        joint = entry.joints[key]
        source = joint.source
        following = self._followers.get((entry, key))
        keys: dict[str, Any] = {}
        if following:
            keys = {"follows": following.follows, "ratio": significant(following.ratio)}
        elif joint.limits:
            keys["range_deg"] = [degrees(end) for end in joint.limits]
        numbers = {name: getattr(source, name) for name in ("spring", "damping", "armature")}
        keys |= {name: significant(value) for name, value in numbers.items() if value}
        if degrees(joint.rest):
            keys["rest_deg"] = degrees(joint.rest)
        names = [each.joints[key].source.name for each in (entry, entry.twin) if each]
        yield from _table(f"[{table}.{key}]", " and ".join(names), keys)
        if not following:
            yield from self._drives(entry, key)

    def _drives(self, entry: Entry, key: str) -> Iterator[str]:
        """Comments that show the drives which a joint may have."""
        joint = entry.joints[key]
        source = joint.source
        beat = self._flight.frequency
        torque = source.max_torque or 10 * self._flight.loading * self._size**3
        bandwidth = 10 if key == "joint" else 4 * beat
        servo = {"bandwidth": significant(bandwidth, 2), "max_torque": significant(torque, 2)}
        if key == "flap":
            yield "# ADD one drive, with your own figures:"
        else:
            yield "# It is passive. ADD what it has, if anything:"
        if key != "flap" and not source.spring:
            yield "# spring = ?  # N m/rad"
        yield f"# {assignment('servo', servo, '' if joint.limits else 'and a range_deg')}"
        if key == "flap":
            motor = ("max_voltage", "amplitude", "resistance", "torque_constant", "gear")
            yield f"# motor = {{ {', '.join(f'{name} = ?' for name in motor)} }}"
            if not source.spring:
                yield "# spring = ?  # N m/rad, against which a motor resonates"
            yield '# follows = "crank"  # and a [[cranks]] table'
        if source.friction:
            yield f"# Its dry friction, {source.friction:.3g} N m, is left out: give it to a motor."

    def _assumed_twist(self, wing: WingEntry, table: str) -> Iterator[str]:
        self._notes.append(
            f"{wing.source} has no twist joint, so it gets a sprung one near its leading edge, "
            "which stands for its flexing."
        )
        spring = guesses.twist_spring(wing, self._flight)
        damping = guesses.twist_damping(wing, spring)
        keys = {"spring": significant(spring, 2), "damping": significant(damping, 2)}
        if degrees(wing.drawn_twist):
            keys["rest_deg"] = degrees(wing.drawn_twist)
        yield from _table(f"[{table}.twist]", "ASSUMED: the CAD file has no such joint", keys)

    def _stroke(self) -> Iterator[str]:
        flight = self._flight
        keys = {
            "frequency": significant(flight.frequency, 2),
            "speed": significant(flight.speed, 2),
        }
        keys |= _swing_keys(guesses.swing(self._main, flight.hovers))
        remark = "ASSUMED, from its weight, wings and limits: put the real ones here"
        yield from _table("[stroke]", remark, {key: value for key, value in keys.items() if value})


def _table(header: str, remark: str, keys: dict[str, Any]) -> Iterator[str]:
    yield ""
    yield f"{header}  {comment(remark)[0]}"
    for key, value in keys.items():
        yield assignment(key, value)


def _rotation(rotation: Floats) -> dict[str, Any]:
    if turn_angle(rotation) <= NEGLIGIBLE_ANGLE:
        return {}
    angles = Rotation.from_matrix(rotation).as_euler("xyz", suppress_warnings=True)
    return {"rotation_deg": [degrees(angle) for angle in angles]}


def _swing_keys(swing: guesses.Swing) -> dict[str, float]:
    return {f"{key}_deg": round(math.degrees(angle), 1) for key, angle in swing._asdict().items()}


def _sources(entry: Entry) -> str:
    return f"{entry.source} and {entry.twin.source}" if entry.twin else entry.source


def _listed(links: tuple[str, ...]) -> str:
    return ", ".join(links[:3]) + f" and {len(links) - 3} more" * (len(links) > 3)

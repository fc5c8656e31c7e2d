"""Where each field lies in memory.

Vehicles sit in blocks of `LANES`. A block is a column of rows, and a row is one number of each of
its vehicles: one vector to the processor.
"""

import copy
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.airframe import whole_wings
from flapenv.arrays import Indices
from flapenv.compiler.library import LANES
from flapenv.engine.fields import ALL_FIELDS, Field, Role
from flapenv.vehicles.topology import ACTION_MODES, COMMAND_UNITS, Topology

Block = NDArray[np.float32]


class Place(NamedTuple):
    """Where a field lies."""

    field: Field
    first: int  # row
    shape: tuple[int, ...]  # of one vehicle's value: ([parts,] [components])

    @property
    def rows(self) -> range:
        return range(self.first, self.first + math.prod(self.shape))


class ChannelRow(NamedTuple):
    """The row that holds one channel of a recording, and what it means."""

    field: Field
    row: int
    about: str


def _width(field: Field) -> int:
    return field.components if isinstance(field.components, int) else len(field.components)


# The fields that every vehicle has alike come first, so that Numba can know their offsets.
_COMMON = [field for field in ALL_FIELDS if not field.per]
_OFFSETS = dict(
    zip(
        (f.name for f in _COMMON),
        itertools.accumulate(map(_width, _COMMON), initial=0),
        strict=False,
    )
)


def offset(name: str) -> int:
    """Where a field that is not one for each part starts, in numbers from a block's start."""
    return LANES * _OFFSETS[name]


class FieldLayout:
    """The fields of a vehicle of one topology, then whatever `extended` has added."""

    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.size = 0
        self.places: dict[str, Place] = {}
        self.channels: dict[str, ChannelRow] = {}
        actions = max(len(topology.action_names(mode)) for mode in ACTION_MODES)
        self.parts: Mapping[str, list[str]] = {
            "link": [link.name for link in topology.links],
            "joint": [joint.name for joint in topology.joints],
            "drive": [topology.joints[k].name for k in topology.drives],
            "input": list(topology.action_names("angles")),
            "servo": [""] * len(topology.driven_by("servo")),
            "motor": [""] * len(topology.driven_by("motor", "crank")),
            "drooping_servo": ["" for joint in topology.joints if joint.droops],
            "actuator": [""] * len(topology.driven_by("piezo", "elastomer")),
            "latch": ["" for joint in topology.joints if joint.latched],
            "steering": ["" for joint in topology.joints for _ in joint.steerers],
            "uneven_follower": ["" for joint in topology.joints if joint.uneven],
            "follower": [""] * len(topology.followers),
            "battery": [""] * topology.battery,
            "wing": [wing.name for wing in topology.wings],
            "wake": [""] * sum(wing.wake_size for wing in whole_wings(topology)),
            "plate": [""] * len(topology.plates),
            "action": [""] * actions,
        }
        self._add([*_COMMON, *(field for field in ALL_FIELDS if field.per)])

    def extended(self, fields: Iterable[Field]) -> "FieldLayout":
        """A new layout with these fields after the present ones."""
        longer = copy.copy(self)
        longer.places = dict(self.places)
        longer.channels = dict(self.channels)
        longer._add(fields)
        return longer

    def rows(self, *roles: Role) -> Indices:
        """The rows of all fields that have one of these roles."""
        places = self.places.values()
        return np.array([r for p in places if p.field.role in roles for r in p.rows], np.int64)

    def _add(self, fields: Iterable[Field]) -> None:
        taken = list(self.places | self.channels)
        for field in fields:
            parts = self.parts[field.per] if field.per else [""]
            shape = (len(parts),) * bool(field.per) + (_width(field),) * (_width(field) != 1)
            place = self.places[field.name] = Place(field, self.size, shape)
            self.size = place.rows.stop
            taken.append(field.name)
            if not field.channel:
                continue
            axes = ("",) if isinstance(field.components, int) else field.components
            names = itertools.cycle(field.channel.split(","))
            for row, (part, axis) in zip(place.rows, itertools.product(parts, axes), strict=True):
                name = next(names).format(part=part, axis=axis)
                own = self._of_part(field, part)
                words = (own.about, part, field.frame and f"{field.frame} axes", axis)
                self.channels[name] = ChannelRow(own, row, ", ".join(filter(None, words)))
                taken += [name] * (name != field.name)
        doubled = [name for name, count in Counter(taken).items() if count > 1]
        if doubled:
            raise ValueError(f"the name {doubled[0]} is taken by another quantity: choose another")

    def _of_part(self, field: Field, part: str) -> Field:
        """What a field means in one channel, where that depends on the drives."""
        if field.name == "electrical_power":
            return field._replace(logged=self.topology.electric)
        drive = {joint.input: joint.drive for joint in self.topology.joints}.get(part)
        if field.per == "input" and drive and drive != "servo":
            return field._replace(unit=COMMAND_UNITS[drive], about=f"Command to the {drive}")
        return field


layout_of = functools.lru_cache(maxsize=64)(FieldLayout)

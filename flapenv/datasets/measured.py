"""Any dataset's episodes as each wing's motion through the air, beside the measured loads.

The right wing is given as its mirror image in y, so that one model of a left wing serves both.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from flapenv.aero.airframe import MIRROR
from flapenv.aero.kinematics import Kinematics, derivative
from flapenv.aero.mounting import Mounting
from flapenv.arrays import Floats
from flapenv.vehicles.vehicle import Vehicle
from flaplog.channels import WING_AXES, channels_among
from flaplog.naming import QUATERNION
from flaplog.reader import blocks
from flaplog.signals import low_pass, noise_cutoff

MIN_ROWS = 10
SIDES = {"left": np.ones(3), "right": MIRROR}
_LOAD = re.compile(r"(force|moment)_(left|right|total)_(\w+)")
VELOCITY = ("velocity_x", "velocity_y", "vertical_velocity")
_MOTION = re.compile(r"(flap|twist|deviation)_(left|right)|(attitude|position|wind)_.|time")


@dataclass(frozen=True)
class Measured:
    """One episode's measured motion and loads, over T rows."""

    index: int  # in the dataset
    wings: dict[str, Kinematics]  # by side. `wind` is the air's velocity past the hinge.
    angles: dict[str, Floats]  # flap, twist and deviation of the first wing
    body_axes: Floats  # (T, 3, 3), rows: forward, left, up
    wind: Floats  # (T, 3) in world axes, not mirrored
    mounting: Mounting
    origins: dict[str, Floats]  # by side, (T, 3): of each wing's outline, in body axes as a left's
    loads: dict[str, Floats]  # by channel, (T,) each
    margin: int  # rows at each end where rates and accelerations are poorly known
    twists: dict[str, Floats]  # by side

    def hinge_velocity(self, side: str) -> Floats:
        """A hinge's velocity through the air, (T, 3) in the wing's axes as its `spin` is."""
        return self.wings[side].in_wing_axes(-self.wings[side].wind)

    def body_axes_of(self, side: str) -> Floats:
        """The body's axes as that side's wing sees them, which for the right is in the mirror."""
        return _seen_from(side, self.body_axes)

    def channels(
        self, forces: Mapping[str, Floats], moments: Mapping[str, Floats]
    ) -> dict[str, Floats]:
        """Make the channels of `loads` from each side's (T, 3) loads in its wing's axes."""
        world: dict[tuple[str, str], Floats] = {}
        for side, wing in self.wings.items():
            mirror = SIDES[side]
            force = world["force", side] = wing.in_world_axes(forces[side]) * mirror
            world["moment", side] = wing.in_world_axes(moments[side]) * mirror * mirror[1]
            if any(name.startswith("moment_total") for name in self.loads):
                middle = self.mounting.hinge * [1, 0, 1]
                arm = np.vecmat(self.origins[side] * mirror - middle, self.body_axes)
                about_middle = world["moment", side] + np.cross(arm, force)
                world["moment", "total"] = world.get(("moment", "total"), 0) + about_middle
            world["force", "total"] = world.get(("force", "total"), 0) + force
        values = {}
        for name in self.loads:
            kind, side, axis = name.split("_")
            if axis in WING_AXES:
                own = (forces if kind == "force" else moments)[side]
                values[name] = own[:, WING_AXES.index(axis)]
            else:
                values[name] = world[kind, side][:, "xyz".index(axis)]
        return values


def _seen_from(side: str, body_axes: Floats) -> Floats:
    return np.asarray(body_axes * np.outer(SIDES[side], SIDES[side]))


def refuse_unknown_airspeed(vehicle: Vehicle) -> None:
    """For data with neither wind nor travel. A forward flier's may well be from a tunnel."""
    if vehicle.stroke.speed:
        raise ValueError(
            f"{vehicle.name} flies at {vehicle.stroke.speed:g} m/s, but the data give no wind. "
            "Give wind_x, as a column or under a mapping's [constants]: it is negative for a "
            "headwind, and 0 for still air"
        )


class Measurements:
    """A dataset, read as measurements of a vehicle's wings. `loads` picks channels, or all."""

    def __init__(
        self, data: xr.Dataset, vehicle: Vehicle, loads: Collection[str] | None = None
    ) -> None:
        self._data = data
        self._vehicle = vehicle
        self._mounting = Mounting.of(vehicle)
        present = list(channels_among(data))
        direct = [name for name in present if _LOAD.fullmatch(name)]
        usable = direct + [name for name in present if name.startswith("cz_")]
        if not usable:
            raise ValueError(
                "the dataset has no load on a wing: it needs a channel such as force_left_z, "
                "force_total_z, force_left_normal, moment_left_x or cz_total"
            )
        odd = [name for name in loads or () if name not in usable]
        if odd:
            raise ValueError(f"the dataset has no load {odd[0]!r}: choose from {', '.join(usable)}")
        self._sources = list(loads or direct or usable)
        # A coefficient is turned back into newtons.
        self.loads = list(dict.fromkeys(re.sub("cz_(.*)", r"force_\1_z", n) for n in self._sources))
        if any(name.startswith("cz_") for name in self._sources):
            if "reference_pressure" not in present:
                raise ValueError(
                    "cz gives no force without its reference_pressure: import that too, as a "
                    "column or under [constants]"
                )
            self._sources.append("reference_pressure")
        self._motion = [name for name in present if _MOTION.fullmatch(name) or name in VELOCITY]
        self.assumed: list[str] = []  # what stands in for motion that was not measured
        self.skipped = 0  # episodes so far that were too short or not finite
        self._angles_of = {
            side: self._measured_side(side)
            for side in SIDES
            if any(name.split("_")[1] in (side, "total") for name in self.loads)
        }
        self._check_body()

    def _measured_side(self, side: str) -> str:
        """The wing whose angles stand for this side's."""
        other = "left" if side == "right" else "right"
        if (
            not {f"flap_{side}", f"twist_{side}"} & {*self._motion}
            and f"flap_{other}" in self._data
        ):
            self.assumed.append(f"the {side} wing mirrors the {other}")
            side = other
        for name in (f"flap_{side}", f"twist_{side}"):
            if name not in self._motion:
                raise ValueError(
                    f"the dataset has no {name}: import it, under [constants] if it was held still"
                )
        return side

    def _check_body(self) -> None:
        motion = set(self._motion)
        if "time" not in motion and "sample_period" not in self._data.attrs:
            raise ValueError("the dataset has neither time nor a sample_period")
        if not motion & {*QUATERNION}:
            self.assumed.append("the body is level")
        elif not motion >= {*QUATERNION}:
            raise ValueError(f"an attitude needs all of {', '.join(QUATERNION)}")
        pairs = zip("xyz", VELOCITY, strict=True)
        still = [axis for axis, name in pairs if not motion & {name, f"position_{axis}"}]
        if still:
            self.assumed.append(f"the body is at rest along {', '.join(still)}")
        if not any(name.startswith("wind") for name in motion):
            if "x" in still:
                refuse_unknown_airspeed(self._vehicle)
            self.assumed.append("the air is still")

    def episodes(self, indices: Sequence[int] | None = None) -> Iterator[Measured]:
        """Read these episodes, or all, in the dataset's order."""
        names = self._motion + self._sources
        for first, block in blocks(self._data):
            length = block["length"].values
            here = range(first, first + len(length))
            wanted = here if indices is None else sorted({*indices} & {*here})
            values = {name: block[name].values for name in names if wanted}
            for index in wanted:
                i = index - first
                rows = {name: values[name][i, : length[i]].astype(float) for name in names}
                finite = all(np.isfinite(series).all() for series in rows.values())
                if length[i] < MIN_ROWS or not finite:
                    self.skipped += 1
                    continue
                try:
                    yield self._episode(index, rows)
                except ValueError as error:
                    raise ValueError(f"episode {index}: {error}") from None

    def _episode(self, index: int, rows: dict[str, Floats]) -> Measured:
        wing = self._vehicle.wing
        count = len(rows[self._sources[0]])
        time = rows.get("time")
        if time is None:
            time = self._data.attrs["sample_period"] * np.arange(count)
        zero = np.zeros(count)
        margins = [2]

        def smooth(name: str) -> Floats:
            """Filter an angle, whose noise, differentiated twice, would drown the acceleration."""
            values = rows.get(name, zero)
            cutoff = noise_cutoff(values) if np.ptp(values) else 0.5
            if cutoff > 0.4:
                return values
            margins.append(min(round(0.5 / cutoff), count // 10))
            return np.asarray(low_pass(values, cutoff), float)

        body = np.broadcast_to(np.eye(3), (count, 3, 3))
        if QUATERNION[0] in rows:
            parts = np.column_stack([rows[name] for name in QUATERNION])
            body = Rotation.from_quat(parts, scalar_first=True).as_matrix().transpose(0, 2, 1)
        velocity = np.column_stack(
            [
                rows[name] if name in rows else derivative(smooth(f"position_{axis}"), time)
                for axis, name in zip("xyz", VELOCITY, strict=True)
            ]
        )
        air = np.column_stack([rows.get(f"wind_{axis}", zero) for axis in "xyz"])
        wings: dict[str, Kinematics] = {}
        angles = {}
        origins = {}
        for side, source in self._angles_of.items():
            own = {joint: smooth(f"{joint}_{source}") for joint in ("flap", "twist", "deviation")}
            own["flap"] = own["flap"] * SIDES[source][1]
            angles[side] = own
            pose = self._mounting.pose(**own)
            origins[side] = np.broadcast_to(pose.origin, (count, 3))
            chord, span, origin = (np.vecmat(vector, _seen_from(side, body)) for vector in pose)
            wind = (air - velocity) * SIDES[side] - derivative(origin, time)
            wings[side] = motion = Kinematics.from_axes(time, chord, span, (0, 0, 0), wind)
            left = wings.get("left", motion)
            if np.array_equal(left.axes, motion.axes) and np.array_equal(left.wind, motion.wind):
                wings[side] = left  # one object, so that a caller can do the work once

        loads = {}
        for name in self.loads:
            cz = f"cz_{name.split('_')[1]}"
            given = name in rows
            loads[name] = (
                rows[name] if given else rows[cz] * rows["reference_pressure"] * 2 * wing.area
            )
        first = next(iter(angles.values()))
        twists = {side: own["twist"] for side, own in angles.items()}
        return Measured(
            index, wings, first, body, air, self._mounting, origins, loads, max(margins), twists
        )

"""A dataset's episodes as any vehicle's motion beside the whole loads on its parts.

An env's recording has every rate, at the model's own sample period. Other data, such as a user's
own CFD, need only the joints' angles, and are resampled.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

from flapenv.aero.kinematics import derivative
from flapenv.arrays import Floats
from flapenv.datasets.measured import refuse_unknown_airspeed
from flapenv.engine.layout import layout_of
from flapenv.engine.sides import aerodynamic_joints
from flapenv.engine.state import product
from flapenv.vehicles.vehicle import Vehicle
from flaplog.channels import WING_AXES
from flaplog.reader import blocks
from flaplog.signals import interpolate, low_pass, noise_cutoff, same_hemisphere

Rows = Mapping[str, ArrayLike]  # one episode's channels
MIN_ROWS = 8
_MOTION = ("position", "attitude", "velocity", "angular_velocity", "wind", "angle", "rate")
_SPECIFIC_FORCE = tuple(f"specific_force_{axis}" for axis in "xyz")
_BODY_RESIDUAL = re.compile(r"residual_(force|moment)_body_[xyz]")


@dataclass(frozen=True)
class LoadedFlight:
    """One episode, a row for each of the model's samples.

    Attributes:
        motion: (rows, numbers) of the engine's fields that say where each part is and how it moves.
        accelerations: Likewise.
        loads: (rows,) of each load channel.
        density: The air's.
        residuals: (rows, wings, 6), what was added to today's blade elements, if that is recorded.
    """

    motion: dict[str, Floats]
    accelerations: dict[str, Floats]
    loads: dict[str, Floats]
    density: float
    residuals: Floats | None = None


def load_channels(vehicle: Vehicle, names: Collection[object]) -> list[str]:
    """Those of these channels that hold loads on this vehicle."""
    wings = "|".join(re.escape(wing.name) for wing in vehicle.tree.topology.wings)
    on_wing = rf"({wings})_({'|'.join((*'xyz', *WING_AXES))})"
    whole = re.compile(rf"(force|moment)_({on_wing}|(total|body)_[xyz])")
    found = [str(name) for name in names if whole.fullmatch(str(name))]
    # A recording has no whole moment on the tail. The tail's blade elements have never changed.
    if residuals := [str(name) for name in names if _BODY_RESIDUAL.fullmatch(str(name))]:
        return [name for name in found if name.split("_")[1:-1] != ["body"]] + residuals
    return found


def episodes(data: xr.Dataset, names: Collection[str]) -> Iterator[tuple[int, dict[str, Floats]]]:
    """The index and these channels of each episode that is finite and long enough.

    One that diverged is left out whole, since its loads may have been wrong for a while.
    """
    present = [name for name in dict.fromkeys(names) if name in data]
    for first, block in blocks(data):
        values = {name: block[name].values for name in present}
        sound = block["end_reason"].values != "diverged"
        for k, length in enumerate(block["length"].values):
            rows = {name: each[k, :length].astype(float) for name, each in values.items()}
            if sound[k] and length >= MIN_ROWS and all(np.isfinite(v).all() for v in rows.values()):
                yield first + k, rows


def _field_channels(vehicle: Vehicle) -> dict[str, list[str]]:
    channels = layout_of(vehicle.tree.topology).channels
    return {
        field: [name for name, each in channels.items() if each.field.name == field]
        for field in _MOTION
    }


def _stacked(rows: Rows, names: Collection[str]) -> Floats:
    return np.column_stack([np.asarray(rows[name], float) for name in names])


class Recorded:
    """Reads the flights that an env of any release has recorded, with these channels.

    `current` says that they flew with today's blade elements.
    """

    def __init__(
        self, vehicle: Vehicle, period: float, present: Collection[object], current: bool
    ) -> None:
        self._vehicle = vehicle
        self._period = period
        self._fields = _field_channels(vehicle)
        wings = vehicle.tree.topology.wings
        self._flow = [f"dynamic_pressure_{wings[0].name}", f"flow_speed_{wings[0].name}"]
        self.tells_density = all(name in present for name in self._flow)
        self.loads = load_channels(vehicle, present)
        needed = [name for names in self._fields.values() for name in names]
        for wing in wings:
            needed += [f"{load}_{wing.name}_{a}" for load in ("force", "moment") for a in "xyz"]
        if missing := [name for name in needed if name not in present]:
            raise ValueError(
                f"a load model needs the channel {missing[0]}: record the default ones"
            )
        residuals = [
            f"residual_{load}_{wing.name}_{axis}"
            for wing in wings
            for load in ("force", "moment")
            for axis in WING_AXES
        ]
        self._residuals = residuals if current and all(n in present for n in residuals) else []
        self.channels = [*needed, *self.loads, *self._flow, *self._residuals, *_SPECIFIC_FORCE]

    def __call__(self, rows: Rows) -> LoadedFlight:
        motion = {field: _stacked(rows, names) for field, names in self._fields.items()}
        time = np.arange(len(motion["angle"]), dtype=np.float64) * self._period
        swings = np.diff(np.unwrap(motion["angle"], axis=0), axis=0)
        attitude = Rotation.from_quat(motion["attitude"], scalar_first=True)
        turns = (attitude[:-1].inv() * attitude[1:]).as_rotvec()
        accelerations = {
            "joint_acceleration": _arriving(swings, motion["rate"], self._period),
            "angular_acceleration": _arriving(turns, motion["angular_velocity"], self._period),
            "acceleration": derivative(motion["velocity"], time),
        }
        if all(name in rows for name in _SPECIFIC_FORCE):
            felt = attitude.apply(_stacked(rows, _SPECIFIC_FORCE))
            accelerations["acceleration"] = felt - [0, 0, self._vehicle.air.gravity]
        loads = {name: np.asarray(rows[name], float) for name in self.loads}
        residuals = None
        if self._residuals:
            residuals = _stacked(rows, self._residuals).reshape(len(time), -1, 6)
        return LoadedFlight(motion, accelerations, loads, self._density(rows), residuals)

    def _density(self, rows: Rows) -> float:
        """It is not logged, and under randomize= is each episode's own."""
        if not self.tells_density:
            return self._vehicle.air.density
        pressure, speed = _stacked(rows, self._flow).T
        return float(2 * pressure.sum() / (speed @ speed))


def _arriving(changes: Floats, rates: Floats, period: float) -> Floats:
    """The accelerations with which each row is reached, by Hermite's cubic over its sample.

    Commands and a plug-in's loads change at the rows, so a difference across one would be wrong.
    """
    mean_rates = changes / period
    arriving = 2 * rates[:-1] + 4 * rates[1:] - 6 * mean_rates
    leaving_first = 6 * mean_rates[:1] - 4 * rates[:1] - 2 * rates[1:2]
    return np.vstack([leaving_first, arriving]) / period


class Imported:
    """Reads any vehicle's loads from a user's own data, at the times that the model needs.

    `targets` picks load channels; by default all are read. `assumed` says what stands in for the
    motion that the data lack.
    """

    def __init__(
        self, data: xr.Dataset, vehicle: Vehicle, period: float, targets: Collection[str] | None
    ) -> None:
        self._vehicle = vehicle
        self._period = period
        self._own_period: float = data.attrs.get("sample_period") or np.nan
        self._fields = _field_channels(vehicle)
        self.assumed: list[str] = []
        usable = load_channels(vehicle, data.data_vars)
        if not usable:
            wing = vehicle.tree.topology.wings[0].name
            raise ValueError(
                f"the dataset has no load on {vehicle.name}: it needs a channel such as "
                f"force_{wing}_z, force_{wing}_normal, moment_{wing}_x or force_total_z"
            )
        if odd := [name for name in targets or () if name not in usable]:
            raise ValueError(f"the dataset has no load {odd[0]!r}: choose from {', '.join(usable)}")
        self.loads = list(targets or usable)
        if "time" not in data and np.isnan(self._own_period):
            raise ValueError("the dataset has neither time nor a sample_period")
        self._angles = {
            k: self._angle_source(data, k) for k in aerodynamic_joints(vehicle.tree.topology)
        }
        self._note_body(data)
        body = [name for field in _MOTION[:5] for name in self._fields[field]]
        self.channels = ["time", *body, *(name for name, _ in self._angles.values()), *self.loads]

    def _angle_source(self, data: xr.Dataset, joint: int) -> tuple[str, int]:
        """The channel that gives a joint's angle, and its sign: its own, or else its twin's."""
        topology = self._vehicle.tree.topology
        twins, signs = topology.mirror_joints()
        own = topology.joints[joint].name
        for name, sign in ((own, 1), (topology.joints[twins[joint]].name, signs[joint])):
            for channel in (name, f"angle_{name}", f"extra_{name}"):
                if channel in data:
                    if name != own:
                        self.assumed.append(f"{own} mirrors {name}")
                    return channel, sign
        raise ValueError(
            f"the dataset has no angle of the joint {own}: import it, under [constants] if it was "
            "held still"
        )

    def _note_body(self, data: xr.Dataset) -> None:
        quaternion = [name in data for name in self._fields["attitude"]]
        if not any(quaternion):
            self.assumed.append("the body is level")
        elif not all(quaternion):
            raise ValueError(f"an attitude needs all of {', '.join(self._fields['attitude'])}")
        sources = zip("xyz", self._fields["position"], self._fields["velocity"], strict=True)
        if still := [axis for axis, *names in sources if not any(name in data for name in names)]:
            self.assumed.append(f"the body is at rest along {', '.join(still)}")
        if not any(name in data for name in self._fields["wind"]):
            if "x" in still:
                refuse_unknown_airspeed(self._vehicle)
            self.assumed.append("the air is still")
        if deviating := [name for name in data.data_vars if str(name).startswith("deviation_")]:
            raise ValueError(
                f"{self._vehicle.name} has no joint for {deviating[0]}: give it a link that does "
                "that, or import the data without it"
            )

    def __call__(self, rows: Rows) -> LoadedFlight | None:
        """None if the episode is too short."""
        count = np.size(rows[self.loads[0]])
        time = np.asarray(rows["time"] if "time" in rows else self._own_period * np.arange(count))
        at = np.arange(time[0], time[-1], self._period)
        if len(at) < MIN_ROWS:
            return None

        def columns(names: Collection[str]) -> Floats:
            return np.column_stack([rows.get(name, np.zeros(count)) for name in names])

        def curve(values: Floats) -> CubicSpline:
            return CubicSpline(at, resampled(np.apply_along_axis(_denoised, 0, values), time, at))

        angles = np.zeros((count, len(self._fields["angle"])))
        for joint, (channel, sign) in self._angles.items():
            angles[:, joint] = sign * np.unwrap(np.asarray(rows[channel], float))
        joints = curve(angles)
        position = curve(columns(self._fields["position"]))
        given = [name in rows for name in self._fields["velocity"]]
        velocity = np.where(given, curve(columns(self._fields["velocity"]))(at), position(at, 1))
        quaternions = columns(self._fields["attitude"])
        if not quaternions.any():
            quaternions[:, 0] = 1
        turning = curve(np.asarray(same_hemisphere(quaternions), float))
        size = np.linalg.norm(turning(at), axis=1, keepdims=True)
        attitude = turning(at) / size
        spin = 2 * product(attitude * [1, -1, -1, -1], turning(at, 1) / size)[:, 1:]
        motion = {
            "position": position(at),
            "attitude": attitude,
            "velocity": velocity,
            "angular_velocity": spin,
            "wind": resampled(columns(self._fields["wind"]), time, at),
            "angle": joints(at),
            "rate": joints(at, 1),
        }
        accelerations = {
            "joint_acceleration": joints(at, 2),
            "acceleration": derivative(velocity, at),
            "angular_acceleration": derivative(spin, at),
        }
        loads = dict(zip(self.loads, resampled(columns(self.loads), time, at).T, strict=True))
        return LoadedFlight(motion, accelerations, loads, self._vehicle.air.density)


def _denoised(values: Floats) -> Floats:
    """Sensor noise, differentiated twice, would drown an acceleration."""
    if not np.ptp(values) or (cutoff := noise_cutoff(values)) > 0.4:
        return values
    return np.asarray(low_pass(values, cutoff), float)


def resampled(values: Floats, time: Floats, at: Floats) -> Floats:
    """(rows, ...) values at other times, without what is too quick for those to hold."""
    cutoff = 0.5 * (len(at) + 1) / len(time)

    def series(column: Floats) -> Floats:
        return np.asarray(interpolate(time, low_pass(column, cutoff), at), float)

    return np.apply_along_axis(series, 0, values)

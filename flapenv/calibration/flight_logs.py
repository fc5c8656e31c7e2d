"""A dataset's free flights, as stretches of pose and of the vehicle's own commands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr
from scipy.spatial.transform import Rotation

from flapenv.arrays import Floats, Mask
from flapenv.calibration.shooting import Log
from flapenv.control.firmware import MIXERS
from flapenv.vehicles.topology import ACTION_MODES
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.vehicle import Vehicle
from flaplog.naming import POSITION, QUATERNION

if TYPE_CHECKING:
    from surrogates.logged.logs import Stretch

WIND = ("wind_x", "wind_y", "wind_z")


def are_flights(data: xr.Dataset) -> bool:
    """Whether a dataset has the commands and the pose of a free body."""
    mount = (data.attrs.get("config") or {}).get("mount", "free")
    return mount == "free" and all(name in data for name in ("action", *POSITION, *QUATERNION))


def commands_of(
    data: xr.Dataset, vehicle: Vehicle, action: str | None
) -> tuple[str, Floats, list[str]]:
    """The kind of action, the matrix from the logged commands to it, and what that assumes."""
    logged = [str(name) for name in data["action_name"].values]
    topology = vehicle.tree.topology
    names = logged
    signs = np.ones(len(logged))
    assumed = []
    firmware, joints = MIXERS
    if {*logged} == {*firmware} and {*joints} == {*topology.action_names("angles")}:
        names = [dict(zip(firmware, joints, strict=True))[name] for name in logged]
        pairs = list(zip(logged, names, strict=True))
        signs = np.sign([np.dot(firmware[theirs], joints[ours]) for theirs, ours in pairs])
        assumed.append("the commands are those of the Flapper's firmware")
    action = action or (data.attrs.get("config") or {}).get("action")
    modes = [action] if action in ACTION_MODES else ACTION_MODES
    named = [mode for mode in modes if sorted(topology.action_names(mode)) == sorted(names)]
    if not named:
        choices = ", or else ".join(
            dict.fromkeys(", ".join(topology.action_names(m)) for m in modes)
        )
        raise ValueError(
            f"the flights have the commands {', '.join(logged)}, and {vehicle.name} takes "
            f"{choices}: import them as action_NAME under those names"
        )
    mode = named[-1] if vehicle.inputs else named[0]
    if len(named) > 1 and not vehicle.inputs and not _modes_agree(vehicle.tree):
        ranges = (data.attrs.get("action_ranges") or {}).values()
        if names is logged and all(sorted(ends) == [-1, 1] for ends in ranges):  # no raw readings
            raise ValueError(
                f"{vehicle.name} has the commands {', '.join(logged)} under both kinds of action. "
                "Give --action wingbeat if 0 stands for the nominal stroke, as it does by default "
                "in an env and in embedded C, or --action angles if -1 and 1 are the ends of each "
                "drive's range"
            )
        assumed.append("each command's range is the whole range of its drive")
    return mode, np.equal.outer(names, topology.action_names(mode)) * signs[:, None], assumed


def _modes_agree(tree: Tree) -> bool:
    """Whether "wingbeat" actions command what the "angles" actions of the same names do."""
    count = len(tree.driven)
    actions = np.eye(count + 1, count)
    return bool(np.allclose(tree.scale_angles(tree.stroke_commands(actions, 1.0)), actions))


def flown_logs(
    data: xr.Dataset, episodes: Sequence[int], matrix: Floats, shortest: int
) -> list[Log]:
    """The stretches of these episodes that are in the air for over `shortest` rows."""
    found = []
    lengths = data["length"].values
    for episode in sorted(episodes):
        count = int(lengths[episode])
        own = data.isel(episode=episode, step=slice(count))
        position, attitude, wind = (_columns(own, names) for names in (POSITION, QUATERNION, WIND))
        commands = np.asarray(own["action"].values @ matrix, float)
        flying = np.isfinite(np.hstack([position, attitude, wind, commands])).all(axis=1)
        flying &= attitude.any(axis=1)
        if "airborne" in own:
            flying &= own["airborne"].values > 0.5
        whole = Log(episode, position, attitude, wind, commands, flying.cumsum())
        found += _runs(whole, flying, shortest)
    return found


def _runs(log: Log, kept: Mask, shortest: int) -> list[Log]:
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False)).reshape(-1, 2)
    return [log.part(slice(start, stop)) for start, stop in edges if stop - start > shortest]


def without_holding(logs: list[Log], period: float, shortest: int) -> list[Log]:
    """The logs without the times in which a hand held the robot, if they are enough to tell."""
    from surrogates.logged import free_flight, training
    from surrogates.logged.logs import MIN_RATE_HZ, MIN_STRETCH_S, seconds_of, thinning

    stride = thinning(period)
    long = [log for log in logs if len(log) * period >= MIN_STRETCH_S + stride * period]
    stretches = [as_stretch(log.part(slice(None, None, stride)), stride * period) for log in long]
    if seconds_of(stretches) < training.MIN_SECONDS or period * MIN_RATE_HZ > 1:
        return logs
    free = dict(zip(long, free_flight.free_rows(stretches), strict=True))
    found = []
    for log in logs:
        kept = free[log].repeat(stride)[: len(log)] if log in free else np.ones(len(log), bool)
        found += _runs(log, kept, shortest)
    return found


def as_stretch(log: Log, period: float) -> Stretch:
    from surrogates.logged.logs import Stretch

    return Stretch(log.episode, "", period, log.position, rotations(log), log.commands)


def _columns(episode: xr.Dataset, names: Sequence[str]) -> Floats:
    """(rows, names), with zeros for a channel that is absent."""
    zeros = np.zeros(episode.sizes["step"])
    return np.column_stack([episode[n].values if n in episode else zeros for n in names]).astype(
        float
    )


def rotations(log: Log) -> Floats:
    return np.asarray(Rotation.from_quat(log.attitude, scalar_first=True).as_matrix())

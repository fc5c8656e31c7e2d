"""A dataset's episodes as a load model's inputs and targets, from a plug-in or a laboratory."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from flapenv.aero.kinematics import Kinematics, wing_axes
from flapenv.arrays import Floats
from flapenv.calibration.stand import Case
from flapenv.datasets.measured import SIDES, Measured, Measurements
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.fields import Field, Role
from flapenv.engine.layout import layout_of
from flapenv.engine.memory import Memory
from flapenv.engine.parameters import fill, tabulate
from flapenv.engine.programs import equations
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.vehicles.vehicle import Vehicle
from flaplog.channels import WING_AXES
from flaplog.reader import blocks
from flaplog.signals import interpolate, low_pass
from surrogates.stepwise.loads import ELEMENT_LOADS, INPUTS, LoadEpisode

MIN_ROWS = 8  # to learn from, after those that fill the memory
_MOTION = ("attitude", "velocity", "angular_velocity", "wind", "angle", "rate")
_LOADS = ("wing_force", "wing_moment", "residual_force", "residual_moment")
_BODY = ("residual_force_body", "residual_moment_body")
_ROWS_AT_ONCE = 2048


class Channels:
    """A block's channels as (episodes, rows) arrays, read as they are asked for."""

    def __init__(self, source: Mapping[Any, Any]) -> None:
        self._source = source

    def __call__(self, *names: str) -> Floats:
        if missing := [name for name in names if name not in self._source]:
            raise ValueError(
                f"a load model needs the channel {missing[0]}: record the default ones"
            )
        return np.stack([np.asarray(self._source[name], float) for name in names], axis=-1)

    def vector(self, name: str) -> Floats:
        return self(*(f"{name}_{axis}" for axis in "xyz"))


def flown(channels: Channels, vehicle: Vehicle) -> tuple[Floats, Floats, Floats]:
    """Inputs (.., 2, inputs), residuals (.., parts, 6), and what turns each part's vectors into
    the world's newtons (.., parts, 3, 3), of episodes that were recorded with a plug-in.

    The engine is put in each row's state, so the inputs are built as they are in flight.
    """
    form = vehicle.tree.form
    first, parts = form.wings[0].name, len(form.wings) + 1
    flow = channels(f"dynamic_pressure_{first}", f"flow_speed_{first}")
    # The density is not logged, and is each episode's own under randomize=.
    density = 2 * flow[..., 0].sum(axis=-1) / np.square(flow[..., 1]).sum(axis=-1)
    density, shape = density[..., None, None], flow.shape[:-1]
    names = layout_of(form).channels
    fields = {
        field: channels(*(name for name in names if names[name].field.name == field))
        for field in (*_MOTION, *_LOADS, *_BODY)
    }
    fields |= {field: fields[field] / density for field in (*_LOADS, *_BODY)}
    loads = [
        np.concatenate([fields[f"residual_{load}{part}"] for part in ("", "_body")], axis=-1)
        for load in ("force", "moment")
    ]
    residuals = np.concatenate([load.reshape(*shape, parts, 3) for load in loads], axis=-1)

    count = math.prod(shape)
    memory = Memory(form, size := min(count, _ROWS_AT_ONCE), "angles")
    width = len(wing_kinds(form)) * len(INPUTS) + len(other_joints(form))
    found = {"load_inputs": np.empty((count, 2 * width)), "load_axes": np.empty((count, 9 * parts))}
    outputs = [Field(name, Role.SCRATCH, values.shape[1]) for name, values in found.items()]
    memory.attach(equations("load_model"), outputs)
    table = tabulate([vehicle], SAMPLES_PER_BEAT * vehicle.stroke.frequency)
    fill(memory, table, np.zeros(size, np.int64))
    for start in range(0, count, size):
        rows = slice(min(start, count - size), start + size)
        for field, values in fields.items():
            memory.set(field, values.reshape(count, *memory.shape_of(field))[rows])
        memory.run(("recall_inputs",))
        for name, values in found.items():
            values[rows] = memory.get(name)
    to_world = found["load_axes"].reshape(*shape, parts, 3, 3) * density[..., None, None]
    return found["load_inputs"].reshape(*shape, 2, width), residuals, to_world


def recorded(data: xr.Dataset, vehicle: Vehicle) -> Iterator[tuple[int, LoadEpisode]]:
    for first, block in blocks(data):
        inputs, residuals, _ = flown(Channels(block), vehicle)
        for k, length in enumerate(block["length"].values):
            episode = _episode(inputs[k, :length], residuals[k, :length], 0)
            if episode:
                yield first + k, episode


def measured(
    measurements: Measurements, vehicle: Vehicle, period: float
) -> Iterator[tuple[int, LoadEpisode]]:
    """A laboratory's episodes, resampled to `period`."""
    half_beat = math.ceil(0.5 / (vehicle.stroke.frequency * period))
    for episode in measurements.episodes():
        time, *parts = _labelled(episode, vehicle)
        if len(time) >= MIN_ROWS:
            at = np.arange(time[0], time[-1], period)
            inputs, residuals = (np.apply_along_axis(_resample, 0, v, time, at) for v in parts)
            if found := _episode(inputs, residuals, half_beat):
                yield episode.index, found


def _resample(values: Floats, time: Floats, at: Floats) -> Floats:
    cutoff = 0.5 * len(at) / len(time)
    return np.asarray(interpolate(time, low_pass(values, cutoff), at), float)


def _episode(inputs: Floats, residuals: Floats, first: int) -> LoadEpisode | None:
    if len(inputs) < first + MIN_ROWS or not np.isfinite(inputs.sum() + residuals.sum()):
        return None
    return LoadEpisode(inputs.astype(np.float32), residuals.astype(np.float32), first)


def _labelled(episode: Measured, vehicle: Vehicle) -> tuple[Floats, Floats, Floats]:
    """Time, inputs and residuals.

    The residual is the smallest that explains the measurements, so none is invented in a direction
    that was not measured. A wing that was not measured at all mirrors the other.
    """
    sides, count, density = list(episode.wings), len(episode.body_axes), vehicle.air.density
    arms = np.tile(np.repeat([1, vehicle.wing.gyration_radius], 3), len(sides))
    names = [f"{k}_{side}_{a}" for side in sides for k in ("force", "moment") for a in WING_AXES]
    everything = Case(replace(episode, loads=dict.fromkeys(names, np.zeros(count))), vehicle, 0)
    known = arms * everything.air_load(vehicle)
    kept = slice(count - episode.margin - len(known), count - episode.margin)
    elements = np.zeros((count, len(names)))
    elements[kept] = known

    def channels(loads: Floats) -> Floats:
        rows = np.broadcast_to(loads, elements.shape).reshape(count, -1, 6).swapaxes(0, 1)
        parts = (dict(zip(sides, part, strict=True)) for part in np.split(rows, 2, axis=2))
        return np.column_stack(list(episode.channels(*parts).values()))

    missing = np.column_stack(list(episode.loads.values())) - channels(elements)
    effect = np.stack([channels(unit) for unit in np.diag(arms)], axis=2)
    found = arms * np.matvec(np.linalg.pinv(effect, rcond=1e-6), missing) * effect.any(axis=(0, 1))
    residuals = np.zeros((count, 3, 6))
    residuals[:, :2] = found.reshape(count, -1, 6) / density
    own = elements.reshape(count, -1, 6)[..., ELEMENT_LOADS] / density
    inputs = np.dstack([np.stack([_motion(episode, side, vehicle) for side in sides], 1), own])
    return episode.wings[sides[0]].time[kept], inputs[kept][:, [0, -1]], residuals[kept]


def _motion(episode: Measured, side: str, vehicle: Vehicle) -> Floats:
    """The inputs that are not loads. A measured wing may deviate, as no joint of the engine can."""
    wing, seen = episode.wings[side], episode.body_axes * np.outer(SIDES[side], SIDES[side])
    body = Kinematics.from_axes(wing.time, seen[:, 0], seen[:, 1], (0, 0, 0), wing.wind)
    velocity = body.in_wing_axes(-body.wind) - np.cross(body.spin, vehicle.wing.hinge)
    chord, span, normal = (body.in_wing_axes(wing.axes[:, k]) for k in range(3))
    axis, left = wing_axes(0.0, stroke_plane=vehicle.wing.stroke_plane)
    flap = np.arctan2(span @ np.cross(axis, left), span @ left)
    twist = np.arctan2(-normal @ axis, chord @ axis)
    parts = [episode.hinge_velocity(side), wing.spin, flap, twist, velocity, body.spin]
    return np.column_stack(parts)

"""Today's blade elements on a recorded motion, and what the recorded loads add to them.

The engine is put in each row's state, so a model's inputs are built as they are in flight. Only
the whole loads are needed, and not the blade elements that the recording itself flew with.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from flapenv.aero.airframe import WholeWing, whole_wings
from flapenv.aero.fitted import FITTED
from flapenv.aero.lags import follow_wake
from flapenv.aero.mounting import Mounting
from flapenv.aero.polars import Polar
from flapenv.aero.wing_flow import MovingWing, Panel, Strip, central_flow
from flapenv.arrays import Floats, Indices
from flapenv.engine.fields import Field, Role
from flapenv.engine.kernels import equations
from flapenv.engine.memory import Memory
from flapenv.engine.parameters import fill, tabulate
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.engine.state import axes_of
from flapenv.kinds.loads.backend import load_fields
from flapenv.kinds.loads.recordings import LoadedFlight, Recorded, Rows
from flapenv.vehicles.vehicle import Vehicle
from flaplog.channels import WING_AXES
from surrogates.stepwise.loads import ELEMENT_LOADS, ELEMENTS, INPUTS, THRUST, LoadNetwork

_FORCE, _MOMENT = slice(0, 3), slice(3, 6)
_BODY = -1  # its place among the parts, after the wings
_ROWS_AT_ONCE = 256
_ROUNDING = 1e-4  # of the wings' loads: a residual under this is single precision's own


@dataclass(frozen=True)
class Replayed:
    """One flight as a load model sees it. Its parts are the wings, and then the body.

    Loads are (rows, parts, 6), per unit of density: a force, and a moment about the part's origin,
    in its own axes. Those of a right wing are its mirror image's.

    Attributes:
        inputs: (rows, 2, inputs).
        elements: The blade elements' loads. The body's are those of its tail and its drag.
        residuals: What the data add to those.
        axes: (rows, parts, 2, 3, 3), which turn a part's force and its moment into body axes.
        origins: (rows, parts, 3), in body axes.
    """

    inputs: Floats
    elements: Floats
    residuals: Floats
    axes: Floats
    origins: Floats


class Replayer:
    """Replays the flights of one vehicle. `floor` is the height of the ground, if there was one."""

    def __init__(self, vehicle: Vehicle, period: float, floor: float | None = None) -> None:
        self._vehicle = vehicle
        self._period = period
        topology = vehicle.tree.topology
        kinds = wing_kinds(topology)
        # Where the blade elements' loads on each wing stand among the inputs.
        self._element_inputs = [
            (side, wing, slice(kind * len(INPUTS) + ELEMENTS, (kind + 1) * len(INPUTS)))
            for kind, wings in enumerate(kinds)
            for side, wing in enumerate(wings)
            if wing >= 0
        ]
        self._input_size = len(kinds) * len(INPUTS) + len(other_joints(topology)) + len(THRUST)
        self._memory = memory = Memory(topology, _ROWS_AT_ONCE, "angles")
        memory.attach(equations("load_model"), load_fields(topology, self._input_size, memory=1))
        memory.attach(equations("panels"), [Field("panel_motion", Role.SCRATCH, 15, "wing")])
        fill(memory, tabulate([vehicle], 1 / period), np.zeros(memory.size, np.int64))
        memory.set("running", 1)
        if floor is not None:
            memory.set("floor", floor)

    def __call__(self, flight: LoadedFlight) -> Replayed:
        motion = flight.motion | {"wake": self._wake(flight.motion)}
        found = self._evaluate(
            motion, flight.accelerations, ("load_inputs", "tail_load", "force_body")
        )
        inputs = found["load_inputs"].reshape(-1, 2, self._input_size)
        to_world = axes_of(motion["attitude"]).mT
        elements = np.zeros((len(inputs), len(self._vehicle.tree.wings) + 1, 6))
        for side, wing, columns in self._element_inputs:
            elements[:, wing, ELEMENT_LOADS] = inputs[:, side, columns]
        density = self._vehicle.air.density
        elements[:, _BODY, _FORCE] = np.vecmat(found["force_body"], to_world) / density
        elements[:, _BODY, _MOMENT] = found["tail_load"][:, :3] / density
        axes, origins = self._frames(motion["angle"])
        residuals = np.empty_like(elements)
        for start in range(0, len(inputs), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            loads = {name: values[rows] / flight.density for name, values in flight.loads.items()}
            frames = _Frames(to_world[rows], axes[rows], origins[rows])
            residuals[rows] = self._residuals(loads, elements[rows], frames)
        self._finish_tail(residuals, elements, flight)
        replayed = Replayed(inputs, elements, residuals, axes, origins)
        if flight.residuals is not None:
            self._make_exact(replayed, flight.residuals / flight.density)
        return replayed

    def _make_exact(self, replayed: Replayed, residuals: Floats) -> None:
        """Take out the error of the estimated accelerations, where the true residuals are known."""
        error = residuals - replayed.residuals[:, :_BODY]
        replayed.residuals[:, :_BODY] = residuals
        replayed.elements[:, :_BODY] -= error
        for side, wing, columns in self._element_inputs:
            replayed.inputs[:, side, columns] = replayed.elements[:, wing, ELEMENT_LOADS]
            thrust = np.matvec(replayed.axes[:, wing, 0], error[:, wing, _FORCE])
            replayed.inputs[:, side, -len(THRUST) :] -= thrust * [1, (1, -1)[side], 1]

    def _evaluate(
        self,
        state: Mapping[str, Floats],
        accelerations: Mapping[str, Floats],
        names: Collection[str],
    ) -> dict[str, Floats]:
        """These fields of the engine, in each row's state."""
        memory, count = self._memory, len(state["angle"])
        found = {name: np.empty((count, len(memory.rows_of(name)))) for name in names}
        for start in range(0, count, memory.size):
            rows = np.arange(start, start + memory.size).clip(max=count - 1)
            self._set(state, rows)
            memory.run("measure", "rates")  # the first gives the ground's effect
            self._set(accelerations, rows)
            memory.run("measure", "gather_inputs", "move_panels")
            for name, values in found.items():
                values[rows] = memory.get(name).reshape(memory.size, -1)
        return found

    def _set(self, fields: Mapping[str, Floats], rows: Indices) -> None:
        for name, values in fields.items():
            self._memory.set(name, values[rows].reshape(len(rows), *self._memory.shape_of(name)))

    def _wake(self, motion: dict[str, Floats]) -> Floats:
        """The blade elements' wake, from rest."""
        found = self._evaluate(motion, {}, ["panel_motion"])["panel_motion"]
        moves = found.T.reshape(-1, 5, 3, len(found))
        to_body = axes_of(motion["attitude"])
        wings = whole_wings(self._vehicle.tree.topology)
        return np.column_stack([x for wing in wings for x in self._wake_of(wing, moves, to_body)])

    def _wake_of(self, wing: WholeWing, moves: Floats, to_body: Floats) -> list[Floats]:
        """It is followed in the world's axes, which do not turn."""
        middle = wing.panels[len(wing.panels) // 2]
        velocity, spin, *axes = moves[middle]
        mirror = np.array([1, wing.side, 1])
        to_body = to_body * np.outer(mirror, mirror)
        in_world = np.einsum("ajt,tjk->akt", axes, to_body)
        polar = Polar(*self._memory.get("polar")[0, middle].astype(float))
        panel = Panel(Strip(0, 0, 0, 0), 1, velocity, spin, in_world)
        moving = MovingWing(polar, [panel], (0, 0, 0), *wing[1:])
        time = self._period * np.arange(len(to_body), dtype=np.float64)
        wake = follow_wake(moving, central_flow(moving, FITTED), time, FITTED)
        return wake.turned(lambda vector: np.einsum("tjk,kt->jt", to_body, vector)).flat()

    def _frames(self, angles: Floats) -> tuple[Floats, Floats]:
        """The `axes` and the `origins` of a `Replayed`."""
        tree = self._vehicle.tree
        origins, rotations = tree.poses(angles)
        links = [*(wing.link for wing in tree.topology.wings), 0]
        sides = [*(wing.side for wing in tree.topology.wings), 1]
        mirrors = np.array([[[1, side, 1], [side, 1, side]] for side in sides])
        return rotations[:, links, None] * mirrors[:, :, None], origins[:, links]

    def _residuals(self, loads: dict[str, Floats], elements: Floats, frames: "_Frames") -> Floats:
        """The smallest that explain the loads, so none is invented where nothing was measured."""
        effects = np.stack([self._effect(name, frames) for name in loads], axis=1)
        effects = effects.reshape(len(elements), len(loads), -1)
        whole = [not name.startswith("residual_") for name in loads]
        explained = np.matvec(effects, elements.reshape(len(elements), -1)) * whole
        missing = np.column_stack(list(loads.values())) - explained
        independent = np.allclose(effects @ effects.mT, np.eye(len(loads)), atol=1e-4)
        if independent:
            return np.asarray(np.vecmat(missing, effects).reshape(elements.shape))
        # A moment counts as much as the force that gives it at the radius of gyration.
        arms = np.tile(np.repeat([1, self._vehicle.wing.gyration_radius], 3), elements.shape[1])
        found = arms * np.matvec(np.linalg.pinv(effects * arms, rcond=1e-6), missing)
        return np.asarray((found * effects.any(axis=(0, 1))).reshape(elements.shape))

    def _effect(self, channel: str, frames: "_Frames") -> Floats:
        """(rows, parts, 6): what a unit of each load adds to this channel."""
        load, *words, axis = channel.removeprefix("residual_").split("_")
        part, columns = "_".join(words), _FORCE if load == "force" else _MOMENT
        parts = [*(wing.name for wing in self._vehicle.tree.topology.wings), "body"]
        effect = np.zeros((*frames.origins.shape[:2], 6))
        if axis in WING_AXES or channel.startswith("residual_"):
            own = WING_AXES.index(axis) if axis in WING_AXES else "xyz".index(axis)
            effect[:, parts.index(part), columns.start + own] = 1
            return effect
        direction = frames.to_world[:, None, "xyz".index(axis)]  # in body axes
        members = slice(_BODY) if part == "total" else [parts.index(part)]
        turned = np.vecmat(direction, frames.axes[:, members, int(load == "moment")])
        effect[:, members, columns] = turned
        if (load, part) == ("moment", "total"):
            middle = Mounting.of(self._vehicle).hinge * [1, 0, 1]
            levers = np.cross(direction, frames.origins[:, members] - middle)
            effect[:, members, _FORCE] = np.vecmat(levers, frames.axes[:, members, 0])
        return effect

    def _finish_tail(self, residuals: Floats, elements: Floats, flight: LoadedFlight) -> None:
        """Drop what is only rounding, and put a force with no moment at the tail's centre."""
        tree, body = self._vehicle.tree, residuals[:, _BODY]
        if abs(body[:, _FORCE]).max() < _ROUNDING * abs(elements[:, :_BODY, _FORCE]).max():
            body[:, _FORCE] = 0
        if tree.plates and not any("moment_body" in name for name in flight.loads):
            origins, rotations = tree.poses(flight.motion["angle"])
            centres = [
                origins[:, link] + rotations[:, link] @ plate.position
                for link, plate in zip(tree.topology.plates, tree.plates, strict=True)
            ]
            centre = np.average(centres, 0, [plate.surface.area for plate in tree.plates])
            body[:, _MOMENT] = np.cross(centre, body[:, _FORCE])


class _Frames(NamedTuple):
    to_world: Floats  # (rows, 3, 3), from body axes
    axes: Floats
    origins: Floats


class Comparison(NamedTuple):
    """Loads on a flight's own motion, as (rows, parts, 6) in world axes, and the model's scores.

    Each is a force in N and a moment in N m about the part's origin: a wing's hinge, or the body's.
    """

    truth: Floats
    surrogate: Floats
    blade_element: Floats
    scores: Floats


def compare(network: LoadNetwork, vehicle: Vehicle, flights: Collection[Rows]) -> Comparison:
    """A model's loads beside the true ones, over some new flights end to end."""
    period = network.description.sample_period
    reader = Recorded(vehicle, period, next(iter(flights)), current=True)
    replayer = Replayer(vehicle, period)
    parts = []
    for flight in map(reader, flights):
        replayed = replayer(flight)
        predicted, scores = network.predict([replayed.inputs.astype(np.float32)])
        to_world = flight.density * axes_of(flight.motion["attitude"]).mT[:, None, None]
        own = replayed.elements + np.stack([replayed.residuals, predicted, 0 * predicted])
        loads = np.matvec(to_world @ replayed.axes, own.reshape(*own.shape[:-1], 2, 3))
        parts.append((*loads.reshape(own.shape), scores))
    return Comparison(*map(np.concatenate, zip(*parts, strict=True)))

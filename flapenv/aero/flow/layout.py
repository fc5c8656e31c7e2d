"""The grid that suits a vehicle or a motion: its cells' size, its extent, and what it will cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from flapenv.aero.airframe import Airframe, airframe, part_poses
from flapenv.aero.flow import state, step
from flapenv.aero.flow.grid import Region, cell_count
from flapenv.aero.flow.immersion import MARGIN
from flapenv.aero.flow.poses import GRID_AXES, poses_of
from flapenv.aero.flow.sheets import SheetShape, marker_count, surface_shape, wing_shapes
from flapenv.aero.protocol import Motion
from flapenv.arrays import Floats
from flapenv.vehicles.tree import Tree
from flapenv.vehicles.vehicle import Vehicle

# A wing's *size* is the root of its area. The default grid gives every wing as many markers,
# whatever its aspect ratio, unless that would leave its chord too few.
CELLS_TO_A_SIZE = 18
LEAST_DEFAULT_CELLS = 6  # to a mean chord
ROOM = 0.1  # sizes of cubes around the wings, for the vortices that they carry
WAKE = 0.5  # sizes of cubes behind them
WALLS = 3.0  # wing lengths from the cubes

MAX_BYTES = 8 << 30  # of all the flows of a batch
CELL_STEP_SECONDS = 1e-8  # from docs/performance.md, with every core at work
# The cells that the fastest flow crosses, over those that a tip and the stream do on average.
FLOW_OVER_TIP = 3.9
FLOW_OVER_STREAM = 1.5
_RANDOM_POSES = 2048


class Resolution(NamedTuple):
    """The `cells` and the `wake` of a `NavierStokes`. None stands for the default."""

    cells: float | None = None
    wake: float | None = None


class GridLayout(NamedTuple):
    """A grid, before its arrays are made. `cell` is in metres, and `box` and `walls` in cells."""

    shapes: list[SheetShape]
    cell: float
    box: Region
    walls: float

    @property
    def cells(self) -> int:
        return cell_count(self.box, self.walls)

    def check_memory(self, vehicles: int, threads: int) -> None:
        working = min(vehicles, threads)
        singles = self.cells * (vehicles * state.SINGLES_KEPT + working * state.SINGLES_SHARED)
        singles += (4 + working) * marker_count(self.shapes, self.cell) ** 2
        if 4 * singles > MAX_BYTES:
            each = f"each of {vehicles:,} vehicles" if vehicles > 1 else "it"
            raise ValueError(
                f"the flow would take {4 * singles / 2**30:,.1f} GiB, with {self.cells:,} cells "
                f"for {each}, and the limit is {MAX_BYTES >> 30} GiB: use fewer cells"
                + " or fewer envs, or fly a load model of the flow"
                * (vehicles > 1)
            )

    def seconds(self, duration: float, tip: float, stream: float, viscosity: float) -> float:
        """The rough CPU time for a duration. The mean speeds, in m/s, are against the body."""
        crossings = (FLOW_OVER_TIP * tip + FLOW_OVER_STREAM * stream) / self.cell
        crossings += step.DIFFUSION * viscosity / self.cell**2
        return float(duration * crossings / step.COURANT * self.cells * CELL_STEP_SECONDS)

    def forecast(self, work: str, cpu_seconds: float, threads: int) -> str:
        """A sentence that says how long some work will take."""
        seconds = cpu_seconds / threads
        taken = (
            f"{seconds / 60:,.0f} minutes" if seconds > 100 else f"{float(f'{seconds:.2g}'):g} s"
        )
        return f"Solving the flow on {self.cells:,} cells: {work} will take about {taken}."

    def beat_seconds(self, vehicle: Vehicle) -> float:
        """The CPU time, roughly, of a vehicle's nominal wingbeat."""
        stroke = vehicle.stroke
        travel = max(4 * abs(blade.amplitude) * blade.whole.length for blade in vehicle.tree.wings)
        tip = travel * stroke.frequency
        return self.seconds(
            1 / stroke.frequency, tip, stroke.speed, vehicle.air.kinematic_viscosity
        )


def shapes_of(parts: Motion | Airframe) -> tuple[list[SheetShape], list[SheetShape]]:
    """The wings' and the tail surfaces'."""
    first = len(parts.wings)
    surfaces = [surface_shape(each, first + k) for k, each in enumerate(parts.surfaces)]
    return wing_shapes(parts.wings, parts.wing_roots), surfaces


def cell_size(wings: Sequence[SheetShape], cells: float | None) -> float:
    """In metres. The narrowest wing has `cells` to its mean chord."""
    chord = min(wing.mean_chord for wing in wings)
    if cells is not None:
        return chord / cells
    size = min(math.sqrt(wing.area) for wing in wings)
    return min(size / CELLS_TO_A_SIZE, chord / LEAST_DEFAULT_CELLS)


def outline_points(shapes: Sequence[SheetShape], panels: Floats) -> Floats:
    """(n, points, 3) around the shapes, from (n, panels, 3, 3) origins and axes, or their rates."""
    found = []
    for shape in shapes:
        # The farthest corner in each of 16 directions stands for an outline of any length.
        turns = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        corners = shape.outline[(shape.outline @ [np.cos(turns), np.sin(turns)]).argmax(axis=0)]
        weights = np.column_stack([np.ones(len(corners)), corners])
        found += [weights @ panels[:, panel] for panel in shape.panels]
    return np.concatenate(found, axis=1)


def around(
    wings: list[SheetShape],
    surfaces: list[SheetShape],
    resolution: Resolution,
    swept: Floats,
    downstream: Floats,
) -> GridLayout:
    """The layout for points that the sheets sweep, in metres, and a wake that leaves one way."""
    cell = cell_size(wings, resolution.cells)
    size = max(math.sqrt(wing.area) for wing in wings) / cell
    length = max(np.linalg.norm(wing.outline, axis=1).max() for wing in wings) / cell
    points = swept.reshape(-1, 3) / cell
    wake = WAKE * size if resolution.wake is None else resolution.wake * length
    behind = wake * downstream / (np.linalg.norm(downstream) or 1)
    room = MARGIN + ROOM * size
    low = points.min(axis=0) - room + behind.clip(max=0)
    high = points.max(axis=0) + room + behind.clip(min=0)
    return GridLayout(wings + surfaces, cell, Region(low, high), WALLS * length)


def of_any_pose(motion: Motion, resolution: Resolution) -> GridLayout:
    """For wings and surfaces that may turn any way about the places that they now have."""
    wings, surfaces = shapes_of(motion)
    panels = poses_of(motion, motion.wind, 1.0).panels[:, :, 0]
    corners = []
    for shape in wings + surfaces:
        radius = np.linalg.norm(shape.outline, axis=1).max()
        origins = panels[:, shape.panels[0], 0]
        corners += [origins - radius, origins + radius]
    return around(wings, surfaces, resolution, np.array(corners), np.zeros(3))


def of_vehicles(vehicles: Sequence[Vehicle], resolution: Resolution) -> GridLayout:
    """For all that these vehicles' joints allow. They share their wings and surfaces."""
    wings, surfaces = shapes_of(airframe(vehicles[0]))
    swept = []
    for vehicle in {id(each): each for each in vehicles}.values():
        points = outline_points(wings + surfaces, _reachable(vehicle.tree)).reshape(-1, 3)
        swept += [points.min(axis=0), points.max(axis=0)]
        if vehicle.tree.symmetric:
            swept += [each * [-1, 1, 1] for each in swept[-2:]]
    downstream = np.array([-1.0, 0, 0] if vehicles[0].stroke.speed else [0, 0, -1.0])
    return around(wings, surfaces, resolution, np.array(swept), downstream[GRID_AXES])


def _reachable(tree: Tree) -> Floats:
    """(n, panels, 3, 3) origins and axes, at joint angles all over their ranges."""
    topology = tree.topology
    low, high = np.array([_joint_range(tree, k) for k in range(len(tree.joints))]).reshape(-1, 2).T
    # A third of the draws lie on a limit, where the wings reach farthest.
    draws = np.random.default_rng(0).uniform(-0.25, 1.25, (_RANDOM_POSES, len(low))).clip(0, 1)
    poses = part_poses(tree, low + draws * (high - low))[:, :, :3]
    poses[:, :, 0] -= poses[:, : len(topology.wings), 0].mean(axis=1, keepdims=True)
    return poses[..., GRID_AXES]


def _joint_range(tree: Tree, joint: int) -> tuple[float, float]:
    leader = tree.topology.joints[joint].leader
    if leader is None or leader in tree.topology.cranks:
        low, high = np.clip(tree.travel(joint), -math.pi, math.pi)
        return float(low), float(high)
    ends = [tree.joints[joint].ratio * angle for angle in _joint_range(tree, leader)]
    return min(ends), max(ends)

"""The Navier-Stokes solver as a load plug-in: its options, and what it offers its users."""

import copy
import functools
import sys
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from flapenv import checks
from flapenv.aero.flow import layout as layouts
from flapenv.aero.flow import playing
from flapenv.aero.flow.flight import BatchFlows
from flapenv.aero.flow.layout import GridLayout, Resolution
from flapenv.aero.flow.lightness import calls_per_sample, relaxation
from flapenv.aero.flow.solver import Flow, FlowSolver
from flapenv.aero.protocol import Loads, Motion
from flapenv.arrays import Floats, Indices, Mask, Reals
from flapenv.kernels import threads as cores
from flapenv.vehicles.vehicle import Vehicle
from flaplog.progress import progress_bar

if TYPE_CHECKING:
    import xarray as xr

NAME = "navier-stokes"
CELLS = (4, 64)  # the fewest and the most to a mean chord
LONGEST_WAKE = 100  # wing lengths
UNPLACED_COST = 5.0  # CPU seconds a wingbeat, of a typical wing on the default grid
WORTH_SAYING = 3.0  # seconds


class NavierStokes:
    """Loads from the incompressible Navier-Stokes equations, around thin wings and tail surfaces.

    Pass one as `aero=` to change the defaults of `aero="navier-stokes"`. An env flies its own copy.

    Args:
        cells: Cells along the narrowest wing's mean chord, from 4 to 64. By default there are 18
            along the root of its area, which is 10 for an aspect ratio of 3, and at least 6. Twice
            the cells take about ten times as long.
        wake: How far behind the wings the cells stay that small, in wing lengths. The default, half
            the root of a wing's area, is enough for the loads. Pictures of the wake need 1 to 3.
        threads: By default an env's own, and two on the force stand. One flow can use two.
        progress: Whether to say how long it will take, and to show its progress.
    """

    def __init__(
        self,
        cells: float | None = None,
        *,
        wake: float | None = None,
        threads: int | None = None,
        progress: bool = True,
    ) -> None:
        if cells is not None and not CELLS[0] <= checks.positive("cells", cells) <= CELLS[1]:
            raise ValueError(
                f"cells must be from {CELLS[0]} to {CELLS[1]} along a mean chord, not {cells!r}"
            )
        if wake is not None and checks.non_negative("wake", wake) > LONGEST_WAKE:
            raise ValueError(f"wake is in wing lengths, and at most {LONGEST_WAKE}, not {wake!r}")
        self.resolution = Resolution(cells, wake)
        self.threads = None if threads is None else checks.whole("threads", threads, 1, 256)
        self.progress = progress
        self.cost = UNPLACED_COST
        self.calls_per_sample = 1
        self._layout: GridLayout | None = None  # if it was made for a vehicle
        self._relaxation: Floats | float = 1.0
        self._batch: BatchFlows | None = None
        self._played: tuple[FlowSolver, Flow] | None = None

    @classmethod
    def parse(cls, options: str) -> Self:
        """From the options of a name such as "navier-stokes:cells=8,progress=false"."""
        given: dict[str, str] = {}
        for option in filter(None, options.lower().replace(" ", "").split(",")):
            name, _, value = option.partition("=")
            given[
                checks.one_of(f"{NAME} option", name, (*Resolution._fields, "threads", "progress"))
            ] = value
        progress = checks.one_of("progress", given.get("progress", "true"), ("true", "false"))
        try:
            lengths = {name: float(given[name]) for name in Resolution._fields if name in given}
            threads = int(given["threads"]) if "threads" in given else None
        except ValueError:
            raise ValueError(f"write {NAME}'s options as numbers, as in {NAME}:cells=8") from None
        return cls(**lengths, threads=threads, progress=progress == "true")

    @property
    def config(self) -> str:
        """The `aero=` that gives the same loads."""
        options = [
            f"{name}={float(value)!r}".removesuffix(".0")
            for name, value in self.resolution._asdict().items()
            if value is not None
        ]
        return f"{NAME}:{','.join(options)}" if options else NAME

    def for_flight(
        self, samples_per_beat: float, threads: int = 1, vehicles: Sequence[Vehicle] = ()
    ) -> Self:
        """A new solver with no past, whose grid fits all that these vehicles' joints allow."""
        flying = copy.copy(self)
        flying._batch = flying._played = None
        flying.threads = self.threads or threads
        if vehicles:
            layout = layouts.of_vehicles(vehicles, self.resolution)
            layout.check_memory(len(vehicles), flying.threads)
            designs = {id(each): each for each in vehicles}
            relaxations = {key: relaxation(each) for key, each in designs.items()}
            flying._layout = layout
            flying._relaxation = np.array([relaxations[id(each)] for each in vehicles])
            flying.calls_per_sample = max(
                calls_per_sample(each, samples_per_beat) for each in designs.values()
            )
            flying.cost = max(layout.beat_seconds(each) for each in designs.values())
        return flying

    def reset(self, mask: Mask) -> None:
        self._played = None
        if self._batch is None:
            return
        if np.all(mask) and self._layout is None:
            self._batch = None  # the next motion may be another wing's
        else:
            self._batch.reset(mask)

    def select(self, envs: Indices) -> None:
        """Make vehicle n what vehicle `envs[n]` is, flow and all. The batch takes that length."""
        if self._batch is not None:
            self._batch.solver.layout.check_memory(len(envs), self._threads())
            self._batch.select(envs)

    def __call__(self, motion: Motion) -> Loads:
        size = len(motion.active)
        if self._batch is None:
            layout = self._layout or layouts.of_any_pose(motion, self.resolution)
            layout.check_memory(size, self._threads())
            if self.progress and self._layout:
                at_once = min(self._threads(), 2 * size)
                each = f"each wingbeat of the {size:,} envs" if size > 1 else "each wingbeat"
                _say_once(layout.forecast(each, size * self.cost, at_once))
            self._batch = BatchFlows(FlowSolver(layout), motion, self._relaxation)
        if size != len(self._batch.flows):
            raise ValueError(
                f"this NavierStokes holds the flows of {len(self._batch.flows)} vehicles, not "
                f"{size}: reset all of them first"
            )
        return self._batch(motion, self._threads())

    def play(self, record: Motion, time: Reals) -> Loads:
        """The loads over a prescribed motion, which starts in fluid at rest."""
        times = np.asarray(time, np.float64)
        layout, knots, seconds = playing.plan(record, times, self.resolution)
        threads = min(self._threads(), 2)
        shown = self.progress and seconds > WORTH_SAYING
        if shown:
            print(layout.forecast("this motion", seconds, threads), file=sys.stderr)
        solver = FlowSolver(layout)
        ticks = progress_bar(NAME, shown, range(len(knots) - 1))
        loads, flow = playing.solve(solver, record, times, knots, ticks, threads)
        self._played = solver, flow
        return loads

    def field(self, vehicle: int = 0) -> "xr.Dataset":
        """The flow as of the last sample, of the force stand or of one of an env's vehicles.

        It has `velocity` against the undisturbed fluid, `pressure`, `vorticity` and `q_criterion`,
        in SI units, at the cells' centres. Positions and vectors are in the body's axes, from the
        mean of the hinges. The attributes `origin_m` and `body_axes` place those in the world.
        """
        from flapenv.aero.flow.field import flow_field

        return flow_field(*self._flow(vehicle))

    def save_field(self, path: str | PathLike[str], vehicle: int = 0) -> None:
        """Write `field` as a new .vtr file, which ParaView opens."""
        from flapenv.aero.flow.field import write_vtk

        checks.one_of("file type", Path(path).suffix.lower(), [".vtr"])
        field = self.field(vehicle)
        with Path(path).open("xb") as file:
            write_vtk(field, file)

    def render(
        self,
        path: str | PathLike[str] | None = None,
        vehicle: int = 0,
        *,
        size: tuple[int, int] = (800, 600),
    ) -> NDArray[np.uint8]:
        """A picture of the wings and their vortices, as of the last sample. It needs no OpenGL.

        Blue vortices are sinking and orange ones rising.

        Args:
            path: A new .png to write it to.
            vehicle: Its index in an env's batch.
            size: Width and height in pixels.

        Returns:
            (height, width, 3) colours.
        """
        from PIL import Image

        from flapenv.aero.flow import vortices

        width, height = (checks.whole("a picture's side", side, 16, 4096) for side in size)
        solver, flow = self._flow(vehicle)
        field = self.field(vehicle)
        camera = vortices.side_view(solver, flow)
        wings, depth = vortices.draw_sheets(solver, flow, camera, height, width)
        levels = vortices.choose_levels(solver, field)
        picture = vortices.draw_vortices(solver, field, levels, camera, wings, depth)
        if path is not None:
            checks.one_of("file type", Path(path).suffix.lower(), [".png"])
            with Path(path).open("xb") as file:
                Image.fromarray(picture).save(file, "PNG")
        return picture

    def _flow(self, vehicle: int) -> tuple[FlowSolver, Flow]:
        flows: Sequence[Flow | None] = [None]
        if self._played is not None:
            solver, flows = self._played[0], [self._played[1]]
        elif self._batch is not None:
            solver, flows = self._batch.solver, self._batch.flows
        flow = flows[checks.whole("vehicle", vehicle, 0, len(flows) - 1)]
        if flow is None:
            raise ValueError(
                "this solver has no flow yet: pass it to force_stand, or, since an env flies its "
                "own copy, ask env.unwrapped.aero after a reset"
            )
        return solver, flow

    def _threads(self) -> int:
        return self.threads or cores.available()


@functools.cache
def _say_once(text: str) -> None:
    """Programs make many envs alike."""
    print(text, file=sys.stderr)

"""The state of a batch of lattices, and how their sheets are put together."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv.aero.lattice import induction, mesh, step
from flapenv.aero.lattice.sheets import Lattice, Workspace
from flapenv.arrays import Mask, Reals
from flapenv.kernels import threads
from flapenv.vehicles.parts import Surface
from flapenv.vehicles.wing import Wing

MAX_BYTES = 8 * 2**30
SURFACE_WAKE_SHARE = 4  # a tail is small, and keeps a quarter of the wings' rows
PROFILE_DRAG = 0.03  # coefficient of a thin membrane wing: our estimate
NO_PAIRS = np.zeros((0, 2), np.int64)


class Sheet(NamedTuple):
    """One surface and its wake."""

    panels: mesh.Panels
    wake_rows: int
    friction: float = 0.0
    gain: float = 1.0


def wing_sheet(wing: Wing, panels: mesh.Panels, wake_rows: int, viscous: bool) -> Sheet:
    """Make a wing's sheet. If it is viscous, it has a profile drag."""
    drag = viscous * PROFILE_DRAG * wing.coefficients.zero_lift_drag
    return Sheet(panels, wake_rows, drag * wing.area / panels.area)


def surface_sheet(surface: Surface, wing_wake_rows: int, viscous: bool) -> Sheet:
    """Make a tail surface's sheet, whose wake is shorter than the wings'."""
    panels, gain = _calibrated(surface.area, surface.lift_slope)
    rows = -(-wing_wake_rows // SURFACE_WAKE_SHARE)
    return Sheet(panels, rows, viscous * surface.zero_lift_drag * surface.area / panels.area, gain)


@functools.lru_cache(maxsize=64)
def _calibrated(area: float, lift_slope: float) -> tuple[mesh.Panels, float]:
    """Find the panels and gain that give a lone surface its centre of pressure and lift slope."""
    panels = mesh.surface_panels(area, lift_slope, 0.0)
    angle = 0.01
    length = -float(panels.grid[0, 0, mesh.ALONG])
    poses = np.zeros((1, 1, 2, 4, 3))
    zero = np.zeros((1, 3))
    place, stream = poses[0, 0]
    place[:3] = np.eye(3)
    stream[3] = (-1, 0, angle)  # at unit speed, so that a step of `length` crosses one panel
    alone = Wakes([Sheet(panels, 100)], NO_PAIRS, 1, 0, steady_start=True, corrected=True)
    _, _, lift, _, pitch, _ = alone.advance(np.ones(1, bool), poses, zero, zero, length, 1)[0, 0]
    gain = lift_slope * angle * area / 2 / lift
    return mesh.surface_panels(area, lift_slope, pitch / lift), float(gain)


def _check_size(shape: tuple[int, ...]) -> None:
    if 4 * np.prod(shape, dtype=float) > MAX_BYTES:
        raise ValueError(
            f"the wakes of {shape[0]:,} vehicles would pass {MAX_BYTES >> 30} GiB: "
            "use fewer vehicles, wake_rows or spanwise panels"
        )


class Wakes:
    """The vortex rings of a batch of vehicles: those bound to their surfaces, and those shed."""

    def __init__(
        self,
        sheets: Sequence[Sheet],
        pairs: NDArray[np.int64],
        vehicles: int,
        free_rows: int,
        steady_start: bool,
        corrected: bool,
    ) -> None:
        sizes = np.array(
            [(*np.subtract(s.panels.grid.shape[:2], 1), s.wake_rows) for s in sheets],
            np.int64,
        )
        chordwise, spanwise, rows = sizes.T
        grids = np.zeros(
            (len(sheets), chordwise.max() + 1, spanwise.max() + 1, mesh.FIELDS), np.float32
        )
        for k, sheet in enumerate(sheets):
            grids[k, : chordwise[k] + 1, : spanwise[k] + 1] = sheet.panels.grid
        # A wake meets a tail or a hind wing as a sheet, which its filaments stand for only when
        # blurred. A pair's stay sharp, so that their root vortices cancel as the gap closes.
        widths = np.array([sheet.panels.width for sheet in sheets])
        blur = np.maximum.outer(widths, widths) ** 2 / 4
        blur[pairs, pairs[:, ::-1]] = 0
        np.fill_diagonal(blur, 0)
        gain = np.array([sheet.gain for sheet in sheets], np.float32)
        friction = np.array([sheet.friction for sheet in sheets], np.float32)
        self.lattice = Lattice(
            grids,
            sizes,
            pairs,
            widths.astype(np.float32),
            blur.astype(np.float32),
            gain,
            friction,
            int(free_rows),
            steady_start,
            corrected,
        )
        shape = (
            vehicles,
            len(sheets),
            (chordwise + rows).max() + 1,
            spanwise.max() + 1,
            induction.FIELDS,
        )
        _check_size(shape)
        self.nodes = np.zeros(shape, np.float32)
        self.ages = np.zeros(vehicles, np.int64)
        self.overlap = np.zeros(vehicles)  # the most that any wing has lost to its partner
        self._panels = int(chordwise @ spanwise)
        # A pair's panels fit in as many points too.
        self._points = int(((2 * chordwise + free_rows + 1) * (spanwise + 1)).max())

    def select(self, vehicles: NDArray[np.int64]) -> None:
        """Make vehicle n what vehicle `vehicles[n]` is."""
        _check_size((len(vehicles), *self.nodes.shape[1:]))
        self.nodes = self.nodes[vehicles]
        self.ages = self.ages[vehicles]
        self.overlap = self.overlap[vehicles]

    def advance(
        self, active: Mask, poses: Reals, drifts: Reals, lefts: Reals, dt: float, workers: int
    ) -> NDArray[np.float64]:
        """Step the active vehicles by one sample, as `step.advance` describes.

        Gives the force and the moment per unit density, (vehicles, sheets, 6).
        """
        vehicles = np.flatnonzero(active).astype(np.int64)
        loads = np.zeros((*poses.shape[:2], 6))
        flat = poses.astype(np.float32, order="C").reshape(*poses.shape[:2], -1)
        drift, left = (each.astype(np.float32, order="C") for each in (drifts, lefts))
        given = flat, drift, left, float(dt)

        def run(first: int, last: int) -> None:
            work = Workspace(
                probes=induction.empty_probes(self.nodes.shape[3]),
                points=np.empty((self._points, 6), np.float32),
                system=np.empty((self._panels, self._panels + 1), np.float32),
                normals=np.empty((self._panels, 4), np.float32),
                grids=self.lattice.grids.copy(),
            )
            own = vehicles[first:last]
            step.advance(
                self.lattice, own, self.nodes, self.ages, self.overlap, *given, work, loads
            )

        threads.share(run, len(vehicles), max(1, min(workers, len(vehicles))))
        return loads

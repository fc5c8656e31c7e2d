"""The state of a batch of lattices, and how their sheets are put together."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flapenv import threads
from flapenv.aero.lattice import induction, mesh, step
from flapenv.aero.lattice.mesh import Floats
from flapenv.aero.protocol import Mask
from flapenv.vehicles.vehicle import Surface

MAX_BYTES = 8 * 2**30
SURFACE_WAKE_SHARE = 4  # a fixed surface is small, and keeps a quarter of the wings' rows


class Sheet(NamedTuple):
    """One surface and its wake."""

    panels: mesh.Panels
    wake_rows: int
    frame: int  # whose pose moves it: a wing's, or the body's, which is the last
    friction: float = 0.0
    gain: float = 1.0


def surface_sheet(surface: Surface, wing_wake_rows: int, frame: int, viscous: bool) -> Sheet:
    panels, gain = _calibrated(surface)
    rows = -(-wing_wake_rows // SURFACE_WAKE_SHARE)
    return Sheet(
        panels, rows, frame, viscous * surface.zero_lift_drag * surface.area / panels.area, gain
    )


@functools.lru_cache(maxsize=64)
def _calibrated(surface: Surface) -> tuple[mesh.Panels, float]:
    """Panels and gain that give a surface its own centre of pressure and lift slope, when alone."""
    panels, angle = mesh.surface_panels(surface, np.zeros(3)), 0.01
    along, normal = panels.grid[0, 0, mesh.ALONG : mesh.ALONG + 3], np.array(surface.normal)
    length = float(np.linalg.norm(along))
    aft = along / length
    poses = np.zeros((1, 1, 2, 4, 3))
    poses[0, 0, 0, :3], poses[0, 0, 1, 3] = np.eye(3), aft + angle * normal
    alone = Wakes([Sheet(panels, 100, 0)], 1, free_rows=0, steady_start=True, corrected=True)
    loads = alone.advance(np.ones(1, bool), poses, np.zeros((1, 3)), length, 1)[0, 0]
    lift = float(loads[:3] @ normal)
    centre = aft * (loads[3:] @ np.cross(aft, normal)) / lift
    gain = surface.lift_slope * angle * surface.area / 2 / lift
    return mesh.surface_panels(surface, surface.position - centre), gain


class Wakes:
    def __init__(
        self,
        sheets: Sequence[Sheet],
        vehicles: int,
        free_rows: int,
        steady_start: bool,
        corrected: bool,
    ) -> None:
        sizes = np.array(
            [(*np.subtract(s.panels.grid.shape[:2], 1), s.wake_rows, s.frame) for s in sheets],
            np.int64,
        )
        m, n, rows, _ = sizes.T
        grids = np.zeros((len(sheets), m.max() + 1, n.max() + 1, mesh.FIELDS), np.float32)
        for k, sheet in enumerate(sheets):
            grids[k, : m[k] + 1, : n[k] + 1] = sheet.panels.grid
        # A wake meets a tail as a sheet, which its filaments stand for only when blurred.
        widths = np.array([sheet.panels.width for sheet in sheets])
        fixed = np.array([sheet.panels.fixed for sheet in sheets])
        blur = np.maximum.outer(widths, widths) ** 2 / 4 * np.logical_or.outer(fixed, fixed)
        np.fill_diagonal(blur, 0)
        gain = np.array([sheet.gain for sheet in sheets], np.float32)
        friction = np.array([sheet.friction for sheet in sheets], np.float32)
        self.lattice = step.Lattice(
            grids,
            sizes,
            blur.astype(np.float32),
            gain,
            friction,
            int(free_rows),
            steady_start,
            corrected,
        )
        shape = (vehicles, len(sheets), (m + rows).max() + 1, n.max() + 1, induction.FIELDS)
        if 4 * np.prod(shape, dtype=float) > MAX_BYTES:
            raise ValueError(
                f"the wakes of {vehicles:,} vehicles would pass {MAX_BYTES >> 30} GiB: "
                "use fewer vehicles, wake_rows or spanwise panels"
            )
        self.nodes = np.zeros(shape, np.float32)
        self.ages = np.zeros(vehicles, np.int64)
        self._panels = int(m @ n)
        self._points = int(((2 * m + free_rows + 1) * (n + 1)).max())

    def advance(
        self, active: Mask, poses: Floats, drifts: Floats, dt: float, workers: int
    ) -> NDArray[np.float64]:
        """Force and moment per unit density, (vehicles, frames, 6): see `step.advance`."""
        vehicles = np.flatnonzero(active).astype(np.int64)
        loads = np.zeros((*poses.shape[:2], 6))
        flat = poses.astype(np.float32, order="C").reshape(*poses.shape[:2], -1)
        state = self.nodes, self.ages, flat, drifts.astype(np.float32, order="C"), float(dt)

        def run(first: int, last: int) -> None:
            work = step.Work(
                induction.empty_probes(self.nodes.shape[3]),
                np.empty((self._points, 6), np.float32),
                np.empty((self._panels, self._panels + 1), np.float32),
                np.empty((self._panels, 4), np.float32),
            )
            step.advance(self.lattice, vehicles[first:last], *state, work, loads)

        threads.share(run, len(vehicles), max(1, min(workers, len(vehicles))))
        return loads

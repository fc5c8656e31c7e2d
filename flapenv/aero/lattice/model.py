"""The vortex lattice as a load plug-in: its options, its state, and the poses that drive it."""

import copy
from typing import Self

import numpy as np

from flapenv import checks
from flapenv.aero.lattice import induction, mesh
from flapenv.aero.lattice.wakes import Sheet, Wakes, surface_sheet
from flapenv.aero.polars import ATTACHED_ZERO_LIFT_DRAG
from flapenv.aero.protocol import Floats, Loads, Mask, Motion

MAX_PANELS = 1024  # on one wing
MAX_WAKE_ROWS = 8192
STAND_FREE_ROWS = 192  # four beats of 48 samples; the cost of a sample grows as its square
STARTS = ("impulsive", "steady")
SCHEMES = ("ptera", "corrected")
# Levi-Civita, signed so that a x b = a @ (_CROSS @ b). On a few vectors np.cross is far slower.
_CROSS = np.cross(np.eye(3), np.eye(3)[:, None])


class VortexLattice:
    """Wake-resolving loads on the wings and the fixed surfaces. It assumes attached flow.

    Pass one as `aero=` to change the defaults of `aero="vortex-lattice"`. An option left at None
    takes the default of the place where the lattice is used:

    option      meaning                                        force stand   env
    wake_rows   samples of wake that are kept                  8,192         one wingbeat
    free_rows   of these, how many roll up (0: prescribed)     192           half of them
    viscous     add the blade elements' profile drag           False         True
    start       with no wake, or with a straight, steady one   "impulsive"   "steady"
    scheme      Ptera Software's, or a more accurate one       "ptera"       "corrected"
    """

    def __init__(
        self,
        chordwise: int = 4,
        spanwise: int = 8,
        *,
        wake_rows: int | None = None,
        free_rows: int | None = None,
        viscous: bool | None = None,
        start: str | None = None,
        scheme: str | None = None,
    ) -> None:
        self.chordwise = checks.whole("chordwise", chordwise, 1, MAX_PANELS)
        self.spanwise = checks.whole("spanwise", spanwise, 1, MAX_PANELS)
        checks.whole("chordwise x spanwise", chordwise * spanwise, 1, MAX_PANELS)
        for name, rows, low in (("wake_rows", wake_rows, 1), ("free_rows", free_rows, 0)):
            if rows is not None:
                checks.whole(name, rows, low, MAX_WAKE_ROWS)
        for name, word, choices in (("start", start, STARTS), ("scheme", scheme, SCHEMES)):
            if word is not None:
                checks.one_of(name, word, choices)
        if viscous not in (None, True, False):
            raise ValueError(f"viscous must be True or False, not {viscous!r}")
        self.wake_rows, self.free_rows, self.viscous = wake_rows, free_rows, viscous
        self.start, self.scheme = start, scheme
        self._threads, self._flying = 1, False
        self._wakes: Wakes | None = None
        self._last = np.zeros(0)  # each frame's axes and velocity at the last sample
        self._wind, self._half_chord = np.zeros(0), 0.0

    def for_flight(self, samples_per_beat: float, threads: int = 1) -> Self:
        """A new lattice with no past, whose unset options have the envs' defaults."""
        beat = round(checks.positive("samples_per_beat", samples_per_beat))
        flying = copy.copy(self)
        flying._wakes, flying._flying = None, True
        flying._threads = checks.whole("threads", threads, 1, 256)
        flying.wake_rows = self.wake_rows or min(max(beat, 1), MAX_WAKE_ROWS)
        if self.free_rows is None:
            flying.free_rows = min((flying.wake_rows + 1) // 2, STAND_FREE_ROWS)
        flying.viscous = self.viscous is None or self.viscous
        flying.start, flying.scheme = self.start or "steady", self.scheme or "corrected"
        return flying

    def reset(self, mask: Mask) -> None:
        if np.all(mask):
            self._wakes = None  # the next motion may be another wing's
        elif self._wakes is not None:
            self._wakes.ages[np.asarray(mask, bool)] = 0

    def __call__(self, motion: Motion) -> Loads:
        wakes = self._wakes = self._wakes or self._build(motion)
        if len(motion.active) != len(wakes.ages):
            raise ValueError(
                f"this VortexLattice holds the wakes of {len(wakes.ages)} vehicles, not "
                f"{len(motion.active)}: reset all of them first"
            )
        poses, drifts = self._follow(motion, wakes.ages > 0)
        loads = wakes.advance(motion.active, poses, drifts, motion.dt, self._threads)
        loads *= motion.density[:, None, None]
        return Loads(loads[:, :-1, :3], loads[:, :-1, 3:], loads[:, -1, :3], loads[:, -1, 3:])

    def sheets(self, vehicle: int = 0) -> list[tuple[induction.Array, induction.Array]]:
        """Each surface with its wake, wings first, as of the last sample.

        Gives the rings' corners (rows + 1, columns + 1, 3), in world axes from the point between
        the hinges, and their circulation (rows, columns). The surface's own rows come first.
        """
        wakes = self._wakes
        if wakes is None or not wakes.ages[vehicle]:
            raise ValueError("the lattice has no wake yet: pass it to force_stand first")
        found = []
        for sheet, (m, n, limit, _) in zip(wakes.nodes[vehicle], wakes.lattice.sizes, strict=True):
            nodes = sheet[: m + 1 + min(limit, wakes.ages[vehicle] - 1), : n + 1].copy()
            found.append((nodes[..., :3], nodes[:-1, :-1, induction.STRENGTH]))
        return found

    def _build(self, motion: Motion) -> Wakes:
        size, wings = motion.wing_axes.shape[:2]
        rows, viscous = self.wake_rows or MAX_WAKE_ROWS, bool(self.viscous)
        steady, corrected = self.start == "steady", self.scheme == "corrected"
        panels = mesh.wing_panels(
            motion.wing, self.chordwise, self.spanwise, motion.root_gaps[0] if corrected else None
        )
        friction = viscous * ATTACHED_ZERO_LIFT_DRAG * motion.wing.coefficients.zero_lift_drag
        friction *= motion.wing.area / panels.area
        sheets = [Sheet(panels, rows, frame, friction) for frame in range(wings)]
        sheets += [surface_sheet(surface, rows, wings, viscous) for surface in motion.surfaces]
        free_rows = STAND_FREE_ROWS if self.free_rows is None else self.free_rows
        self._last = np.zeros((size, wings + 1, 4, 3))
        self._wind, self._half_chord = np.zeros((size, 3)), motion.wing.mean_chord / 2
        return Wakes(sheets, size, min(free_rows, rows), steady, corrected)

    def _felt_wind(self, motion: Motion, started: Mask) -> Floats:
        """The wind, lagged by the time that a gust takes to reach mid-chord.

        An env's turbulence is a new value in each sample. Felt over the whole wing at once, its
        steps would be white noise in the added mass, and louder at every higher sample rate.
        """
        behind = np.where(started[:, None], self._wind - motion.wind, 0)
        speed = np.linalg.norm([motion.wind - motion.body_velocity, behind], axis=2).sum(axis=0)
        felt = motion.wind + behind * np.exp(-speed * motion.dt / self._half_chord)[:, None]
        self._wind[motion.active] = felt[motion.active]
        return np.asarray(felt)

    def _follow(self, motion: Motion, started: Mask) -> tuple[mesh.Floats, mesh.Floats]:
        """The poses of the wings and the body, and how far the air has drifted past them."""

        def frames(wings: Floats, body: Floats) -> mesh.Floats:
            return np.concatenate([wings, body[:, None]], axis=1, dtype=np.float64)

        axes = frames(motion.wing_axes, motion.body_axes)
        position = frames(motion.hinge_position, motion.body_position)
        velocity = frames(motion.hinge_velocity, motion.body_velocity)
        spin = frames(motion.wing_angular_velocity, motion.body_angular_velocity)
        wind = (self._felt_wind(motion, started) if self._flying else motion.wind)[:, None]
        now = np.concatenate([axes, velocity[:, :, None]], axis=2)
        started = started[:, None, None, None]
        last = np.where(started, self._last, now)
        self._last[motion.active] = now[motion.active]
        # From velocities: differences of positions would be rounding noise far from the origin.
        travel = (velocity + last[:, :, 3]) / 2 - wind

        poses = np.empty((*axes.shape[:2], 2, 4, 3))
        place, stream = poses[:, :, 0], poses[:, :, 1]
        place[:, :, :3] = axes
        place[:, :, 3] = position - (position[:, :1] + position[:, -2:-1]) / 2
        stream[:, :, :3] = axes @ np.einsum("ijk,nfk->nfij", _CROSS, spin)
        if self.scheme == "corrected":
            stream[:, :, 3] = wind - velocity
        else:
            np.copyto(stream[:, :, :3], (last[:, :, :3] - axes) / motion.dt, where=started)
            stream[:, :, 3] = -travel
        return poses, -motion.dt * (travel[:, 0] + travel[:, -2]) / 2

"""One episode of measured wing angles on the force stand, and the wake with which it begins."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from flapenv.aero.airframe import root_gaps
from flapenv.aero.kinematics import Kinematics
from flapenv.aero.prescribed import blade_elements
from flapenv.aero.rig import Mounted, Rig
from flapenv.arrays import Floats
from flapenv.calibration import problem
from flapenv.calibration.cell import CELLS, reaction
from flapenv.calibration.parameters import CandidateVehicle
from flapenv.calibration.problem import PARTS
from flapenv.datasets.measured import SIDES, Measured
from flapenv.vehicles.rotations import turn
from flapenv.vehicles.vehicle import Vehicle

# Our choices.
SETTLING_LENGTHS = 12  # travelled before the stand, which starts with no wake, has built one
KEPT_LENGTHS = 5  # travelled at the end of a short episode, settled or not: about two beats
LEAD_IN_LENGTHS, MAX_LEAD_IN_BEATS = 20, 40  # flown before an episode that begins steady
WHOLE_BEAT = 0.9  # of a turn of the phase: one beat's last row is a step short of its first
TELLING_BEATS = 0.25  # seen twice, which show whether the wake is still building
BEAT_SAMPLES = 128  # given to the stand, whose differences lose 0.6% of a load at 48
SMOOTHING = 1 / 40  # wingbeats: a Gaussian that keeps the first five harmonics


class Start(NamedTuple):
    """Whether an episode begins in the wake of earlier beats, and what had to be assumed."""

    steady: bool = False
    assumed: str = ""


def find_start(episode: Measured, vehicle: Vehicle) -> Start:
    """Tell a short cut of steady flapping from a start in still air, which lifts more at first.

    The test is how the loads change from one beat to the next. Whatever repeats with the beat
    drops out of that, such as the wings' inertia and the model's own error.
    """
    played = _Played(episode, vehicle)
    if played.travel[-1] >= SETTLING_LENGTHS + KEPT_LENGTHS:
        return Start()  # its first beats can be left out
    beat = played.first_beat
    if beat is None:
        return Start(False, "an episode of less than a wingbeat starts in air at rest")
    end = len(played.travel) - episode.margin
    if end - episode.margin - beat < TELLING_BEATS * beat:
        return Start(True, "an episode of one wingbeat is of steady flapping")

    def change(loads: dict[str, Floats]) -> Floats:
        table = np.column_stack(list(loads.values()))[episode.margin : end] / _arms(loads, vehicle)
        return np.asarray(table[beat:] - table[:-beat])

    from_rest, steady = (
        np.square(change(episode.loads) - change(played.loads(vehicle, each))).sum()
        for each in (False, True)
    )
    return Start(bool(steady < from_rest))


def _arms(names: Iterable[str], vehicle: Vehicle) -> Floats:
    """The lengths that turn these loads into forces."""
    return np.array([vehicle.wing.gyration_radius if name[0] == "m" else 1.0 for name in names])


def _phase(angle: Floats) -> tuple[float | None, Floats]:
    """The rows in a beat of this angle, or None if it is still, and each row's phase in turns."""
    if np.ptp(angle) <= 1e-3:
        return None, np.zeros_like(angle)
    swing = angle - angle.mean()
    rate = np.gradient(angle)
    radian = float(swing.std() / np.sqrt(np.mean(rate**2)))  # in rows
    return math.tau * radian, np.arctan2(swing, rate * radian) / math.tau


class _Played:
    """The whole of an episode's motion, as the force stand plays it."""

    def __init__(self, episode: Measured, vehicle: Vehicle) -> None:
        self._episode = episode
        wing = vehicle.wing
        side, motion = next(iter(episode.wings.items()))
        flow = episode.hinge_velocity(side) + np.cross(motion.spin, [0, wing.gyration_radius, 0])
        steps = np.hypot(flow[:, 0], flow[:, 2]) * np.gradient(motion.time)
        self.travel = np.cumsum(steps) / wing.length
        self.angle = max(episode.angles.values(), key=np.std)  # the one that swings most

        beat_rows, turns = _phase(self.angle)
        turns = np.unwrap(turns, period=1) - turns[0]
        self.first_beat: int | None = None  # the row at which the motion begins again
        if beat_rows is None:
            self.first_beat = len(turns) - 1
        elif turns.max() >= WHOLE_BEAT:
            self.first_beat = int(np.abs(turns - 1).argmin())
        self._refined = min(math.ceil(BEAT_SAMPLES / (beat_rows or BEAT_SAMPLES)), 8)
        self._fine, self._gust = _refined_motions(episode, vehicle, self._refined)

    def loads(self, vehicle: Vehicle, steady: bool) -> dict[str, Floats]:
        """The blade elements' loads, by channel. If `steady`, the first beat has gone before."""
        wing, gap = vehicle.wing, root_gaps(vehicle.tree)[0]
        mounted = [
            Mounted(wing, motion, int(SIDES[side][1]), gap, wing, k)
            for k, (side, motion) in enumerate(self._fine.items())
        ]
        lead_in = []
        if steady and self.first_beat:
            travel = max(self.travel[self.first_beat], LEAD_IN_LENGTHS / MAX_LEAD_IN_BEATS)
            beat = slice(self._refined * self.first_beat + 1)
            lead_in = [beat] * math.ceil(LEAD_IN_LENGTHS / travel)
        fluid = vehicle.air.density, vehicle.air.kinematic_viscosity
        found = blade_elements(Rig(mounted, [], None), *fluid, self._gust, lead_in)
        kept = slice(None, None, self._refined)
        forces: dict[str, Floats] = {}
        moments: dict[str, Floats] = {}
        for k, (side, motion) in enumerate(self._episode.wings.items()):
            forces[side] = motion.in_wing_axes(found.terms[k][kept].sum(axis=1))
            moments[side] = motion.in_wing_axes(found.moments[k][kept])
        return self._episode.channels(forces, moments)


class StandEpisode:
    """One episode's loads as (rows, channels), with moments over the radius of gyration."""

    def __init__(
        self, episode: Measured, vehicle: Vehicle, part: int | None, steady: bool = False
    ) -> None:
        """Cut an episode's settled rows, which are all if it begins `steady`.

        They lie in one `part`, or with None in all of them.
        """
        self._episode = episode
        self._steady = steady
        self._played = _Played(episode, vehicle)
        self._own_key: object = None  # the wing and the air for which `_own` was computed
        self._own = np.zeros(0)
        travel = self._played.travel
        count = len(travel)
        settled, latest = np.searchsorted(travel, [SETTLING_LENGTHS, travel[-1] - KEPT_LENGTHS])
        first = 0 if steady else min(settled, max(latest, count // 3))
        self._rows = slice(max(first, episode.margin), count - episode.margin)
        self.time = next(iter(episode.wings.values())).time[self._rows]
        self.arms = _arms(episode.loads, vehicle)
        self.measured = self._table(episode.loads)
        place = np.arange(len(self.measured)) * PARTS // len(self.measured)
        self.part = place if part is None else np.full_like(place, part)
        self.beat_rows, turns = _phase(self._played.angle[self._rows])
        self._phase = np.floor(turns * PARTS).astype(int) % PARTS if self.beat_rows else place

    def _table(self, loads: dict[str, Floats]) -> Floats:
        return np.asarray(np.column_stack(list(loads.values()))[self._rows] / self.arms)

    def air_load(self, vehicle: Vehicle) -> Floats:
        """The blade elements' loads under this episode's motion, (rows, channels)."""
        return self._table(self._played.loads(vehicle, self._steady))

    def _own_loads(self, vehicle: Vehicle) -> Floats:
        """The wings' own load, (2, rows, channels): what varies of it, and their mean weight."""
        tree = vehicle.tree
        episode = self._episode
        blade = tree.topology.wings[0].link
        key = (vehicle.wing.model_dump_json(exclude={"coefficients"}), vehicle.air)
        if self._own_key == key:
            return self._own
        loads: dict[str, Floats] = {}
        for side, motion in episode.wings.items():
            if side == "right" and motion is episode.wings.get("left"):
                loads[side] = loads["left"]
                continue
            shift = episode.origins[side] - episode.mounting.hinge
            origin = np.vecmat(shift, episode.body_axes_of(side))  # from the hinge
            link = tree.links[blade]
            both = reaction(link, vehicle.air, motion.time, origin, motion.axes.mT)
            if vehicle.wing.spar:
                spar = tree.links[tree.topology.links[blade].parent]
                axes = motion.axes.mT @ turn((0, 1, 0), episode.twists[side]) @ link.rotation.T
                both += reaction(spar, vehicle.air, motion.time, np.zeros(3), axes)
            both[..., 3:] -= np.cross(origin, both[..., :3])
            loads[side] = np.matvec(motion.axes[:, None], np.reshape(both, (2, -1, 2, 3)))

        def table(cause: int) -> Floats:
            """Tabulate the inertia (0) or the weight (1). The third axis is force or moment."""
            forces = {side: own[cause, :, 0] for side, own in loads.items()}
            moments = {side: own[cause, :, 1] for side, own in loads.items()}
            return self._table(episode.channels(forces, moments))

        inertia = table(0)
        weight = table(1)
        mean = np.broadcast_to(weight.mean(axis=0), weight.shape)
        self._own_key = key
        self._own = np.array([inertia + weight - mean, mean])
        return self._own

    def own_load(self, vehicle: Vehicle, cell: str) -> Floats | float:
        """The load that such a cell feels from the wings' own inertia and weight."""
        return 0.0 if cell == "tared" else np.tensordot(CELLS[cell], self._own_loads(vehicle), 1)

    def model(self, candidate: CandidateVehicle, cell: str) -> Floats:
        """Predict what the cell would read."""
        loads = self.air_load(candidate.vehicle) + self.own_load(candidate.vehicle, cell)
        delay = candidate.extras.get("delay")
        if delay:
            loads = CubicSpline(self.time, loads)(np.clip(self.time - delay, *self.time[[0, -1]]))
        return loads

    def products(self, candidates: Sequence[CandidateVehicle], steps: Floats, cell: str) -> Floats:
        """X'X, with three more columns before the residual: of a lag, and of `_own_loads`."""
        models = np.array([self.model(candidate, cell) for candidate in candidates])
        later = -np.gradient(models[0], self.time, axis=0)  # per second that the loads lag
        probes = np.stack([later, *self._own_loads(candidates[0].vehicle)], axis=2)
        table = problem.augmented_jacobian(self.measured - models, steps)
        table = np.concatenate([table[..., :-1], probes, table[..., -1:]], axis=2)
        # Both sides alike, so nothing is biased: noise left in the motion would shrink a factor.
        width = SMOOTHING * (self.beat_rows or 0)
        kept = slice(None, None, max(int(width), 1))
        if width > 0.5:
            table = gaussian_filter1d(table, width, axis=0)[kept]
        return problem.grouped_products(table, self.part[kept], self._phase[kept]) * int(kept.step)


def _refined_motions(
    episode: Measured, vehicle: Vehicle, factor: int
) -> tuple[dict[str, Kinematics], Floats]:
    """Each wing's motion, the measured ones first, and the gust, at `factor` times the rate."""
    first = next(iter(episode.wings))
    coarse = episode.wings[first].time
    places = np.arange(factor * (len(coarse) - 1) + 1) / factor
    time = np.interp(places, range(len(coarse)), coarse)

    def refined(series: Floats) -> Floats:
        return np.asarray(CubicSpline(coarse, series)(time)) if factor > 1 else series

    paired = math.isfinite(root_gaps(vehicle.tree)[0])
    motions = {}
    for side in dict.fromkeys([*episode.wings, *(SIDES if paired else ())]):
        # A wing that was not measured mirrors the other, in the body's plane of symmetry.
        own = side if side in episode.wings else first
        motion = episode.wings[own]
        vectors = np.stack([motion.axes[:, 0], motion.axes[:, 1], motion.wind], axis=1)
        in_body = vectors @ episode.body_axes_of(own).mT
        in_body = np.concatenate([in_body, episode.origins[own][:, None]], axis=1)
        chord, span, wind, hinge = refined(in_body @ episode.body_axes_of(side)).transpose(1, 0, 2)
        # The hinge's own velocity is in the wind already.
        still = Kinematics.from_axes(time, chord, span, (0, 0, 0), wind)
        motions[side] = dataclasses.replace(still, hinge=hinge)
    return motions, refined(episode.wind - episode.wind[0])

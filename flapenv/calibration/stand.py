"""Loads beside measured wing angles, which are played on the force stand."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from scipy.interpolate import CubicSpline
from scipy.ndimage import gaussian_filter1d

from flapenv.aero.kinematics import Kinematics
from flapenv.aero.prescribed import Neighbours, blade_elements
from flapenv.aero.stand import MIRROR
from flapenv.arrays import Floats
from flapenv.calibration import evidence
from flapenv.calibration.cell import CELLS, EXPLAINED, IN_WORDS, infer_cell, probe, reaction
from flapenv.calibration.evidence import MIN_EFFECT, PARTS, Evidence, Linearised
from flapenv.calibration.unknowns import Trial
from flapenv.calibration.verdict import check_sizes
from flapenv.datasets.measured import MIN_ROWS, SIDES, Measured, Measurements
from flapenv.vehicles.tree import turn
from flapenv.vehicles.vehicle import Vehicle

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The parameters that act on the stand.
_OF_WING = ("coefficients", "mass", "center_of_mass", "inertia", "spar", "span", "leading_edge")
SHOWN = (*(f"wing.{name}" for name in (*_OF_WING, "trailing_edge")), "air.", "delay")
# Our choices.
MIN_BEAT_ROWS = 16  # that resolve a wing's reversal
WAKE_CHORDS = 5  # travelled before the stand, which starts with no wake, has built one
BEAT_SAMPLES = 128  # given to the stand, whose differences lose 0.6% of a load at 48
SMOOTHING = 1 / 40  # wingbeats: a Gaussian that keeps the first five harmonics


class PlayedLoads(Evidence):
    kind, precision = "loads", math.inf
    trusted, nudge, reach = 0.1, 1e-3, 3.0  # the model is nearly linear in the factors

    def __init__(
        self,
        data: xr.Dataset,
        vehicle: Vehicle,
        loads: Collection[str] | None,
        episodes: int,
        cell: str | None,
    ) -> None:
        self._vehicle, self._attrs = vehicle, data.attrs
        measurements = Measurements(data, vehicle, loads)
        self._fitted, held = (
            _cases(measurements, vehicle, chosen) for chosen in evidence.split(data, episodes)
        )
        if not self._fitted:
            self._fitted, held = held, []
        if not self._fitted:
            raise ValueError(f"there is no episode of {MIN_ROWS} rows or more that are all finite")
        self._tested, self.held_out = held or self._fitted, f"{len(held)} other episode(s)"
        if not held:
            self.held_out = evidence.IN_TURN.format(PARTS)
            self.parts = np.concatenate([case.part for case in self._fitted])
        self.names, self.assumed = measurements.loads, measurements.assumed
        self.count, self.skipped = len(self._fitted), measurements.skipped
        self.defaults, self.extras = (
            ["wing.coefficients"],
            {"delay": 0.1 / vehicle.stroke.frequency},
        )
        self.floor = MIN_EFFECT**2 * sum(np.square(case.measured).sum() for case in self._fitted)
        # A recording's loads are the air's.
        self.cell = cell or ("tared" if data.attrs.get("config") else self._infer_cell())
        if cell is None and self.cell != "tared":
            self.assumed.append(IN_WORDS[self.cell])
        measured, (model,) = self.compare([Trial(vehicle, {})])
        check_sizes(self.names, measured, model, self.assumed)

    def _infer_cell(self) -> str:
        wing = self._vehicle.wing
        factors = ({name: value + self.nudge} for name, value in wing.coefficients)
        vehicles = [self._vehicle.replace(wing={"coefficients": each}) for each in [{}, *factors]]
        trials, nudges = [Trial(each, {}) for each in vehicles], np.full(6, self.nudge)
        sums = sum(case.products(trials, nudges, "tared") for case in self._fitted[:PARTS])
        # The lag is fitted too, so that a late load is not taken for an inertia.
        return infer_cell(np.sum(sums, axis=(0, 1)))

    def linearise(self, trials: Sequence[Trial], nudges: Floats, guess: Any) -> Linearised:
        products = np.sum([case.products(trials, nudges, self.cell) for case in self._fitted], 0)
        self._sums, kept = products.sum(axis=(0, 1)), [*range(len(nudges)), -1]
        rows = sum(len(case.measured) for case in self._fitted)
        return Linearised(products[..., kept, :][..., kept], self._sums[-1, -1], rows)

    def compare(self, trials: Sequence[Trial]) -> tuple[Floats, Floats]:
        """Less the wings' own weight and inertia, as the first trial has them."""
        measured, models = [], []
        for case in self._tested:
            own = case.own_load(trials[0].vehicle, self.cell)
            measured.append(case.measured - own)
            models.append([case.model(trial, self.cell) - own for trial in trials])
        return np.concatenate(measured), np.concatenate(models, axis=1)

    def causes(self) -> list[str]:
        known, found = len(self._sums) - 4, []
        # Each with the lag fitted too, which would otherwise pass for it.
        (delay, late), (inertia, heavy), (weight, offset) = (
            probe(self._sums, known + bool(k), known + k) for k in range(3)
        )
        if late > 0.5 and abs(delay) > 0.005 * self._beat * self._attrs.get("sample_period", 1e9):
            found.append(
                f"the loads lag the motion by about {1e3 * delay:.3g} ms, which distorts the fit: "
                f"import them with time_offset_s = {-delay:.3g}, or fit delay too"
            )
        if heavy > EXPLAINED and (inertia > 0.5 if self.cell == "tared" else abs(inertia) > 0.1):
            held = inertia + CELLS[self.cell][0]
            found.append(
                f"the loads hold about {held:.2g} times the inertia of the file's wings: "
                + (
                    "weigh them, or fit wing.mass too"
                    if self.cell != "tared"
                    else "give --cell raw"
                )
            )
        if offset > EXPLAINED and abs(weight) > 2:
            found.append(
                f"the loads have an offset of about {weight:.2g} times the wings' weight: zero the "
                "cell, or import them with tare_s"
            )
        return found

    def suspects(self) -> str:
        return "the loads' units, signs, tare and clock, and whether they are of one wing or both"

    @property
    def _beat(self) -> float:
        return float(np.median([c.beat_rows for c in self._fitted if c.beat_rows] or [math.inf]))

    def doubts(self) -> list[str]:
        vehicle, varied = self._vehicle, self._attrs.get("config", {}).get("randomize") or {}
        calm = "the air is still" in self.assumed
        calm &= any("at rest along x" in line for line in self.assumed)
        coarse = (beat := self._beat) < MIN_BEAT_ROWS
        averaged = any(map(varied.get, ("density", "wing_damage", "parameters")))
        doubts = {
            f"a wingbeat has only {beat:.0f} rows, too few to follow its reversals": coarse,
            f"{vehicle.name} flies at {vehicle.stroke.speed:g} m/s, but the data give no wind: "
            "import wind_x if there was one": calm and vehicle.stroke.speed,
            "the air or the wings were randomized, so these are their averages": averaged,
        }
        return [doubt for doubt, applies in doubts.items() if applies]

    def details(self, before: Floats, after: Floats) -> dict[str, Any]:
        return {"cell": self.cell}

    def draw(self, figure: Figure, measured: Floats, before: Floats, after: Floats) -> str:
        case, names = self._tested[0], self.names[:6]
        rows = slice(min(round(3 * (case.beat_rows or 100)), len(case.time)))
        for k, axes in enumerate(figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]):
            series = (case.arms[k] * each[rows, k] for each in (measured, before, after))
            evidence.overlay(axes, case.time[rows], *series)
            axes.set_ylabel(f"{names[k]}\n({'N m' if names[k][0] == 'm' else 'N'})")
        axes.set_xlabel("time (s)")
        less = "" if self.cell == "tared" else ", less the wings' own load"
        return f"The first wingbeats of an episode that tests the fit{less}."


def _cases(measurements: Measurements, vehicle: Vehicle, indices: list[int]) -> list[Case]:
    episodes = list(measurements.episodes(indices))
    whole = len(episodes) >= PARTS
    return [Case(one, vehicle, i % PARTS if whole else None) for i, one in enumerate(episodes)]


class Case:
    """One episode's loads as (rows, channels), with moments over the radius of gyration."""

    def __init__(self, episode: Measured, vehicle: Vehicle, part: int | None) -> None:
        """`part` is the one that the episode lies in. With None it is cut into all of them."""
        self._episode = episode
        self._own: tuple[object, Floats] = (None, np.zeros(0))
        wing, (side, motion) = vehicle.wing, next(iter(episode.wings.items()))
        count, first, radius = len(motion.time), episode.margin, wing.gyration_radius
        flow = episode.hinge_velocity(side) + np.cross(motion.spin, [0, radius, 0])
        travel = np.cumsum(np.hypot(flow[:, 0], flow[:, 2]) * np.gradient(motion.time))
        settled = int(np.searchsorted(travel, WAKE_CHORDS * wing.mean_chord))
        first = max(first, min(settled, count // 3))
        self._rows = slice(first, count - episode.margin)
        self.time = motion.time[self._rows]
        self.arms = np.array([radius if name[0] == "m" else 1.0 for name in episode.loads])
        self.measured = self._table(episode.loads)
        place = np.arange(len(self.measured)) * PARTS // len(self.measured)
        self.part = place if part is None else np.full_like(place, part)

        angle = max(episode.angles.values(), key=np.std)[self._rows]
        swing, rate = angle - angle.mean(), np.gradient(angle)
        self.beat_rows, self._phase = None, place
        if np.ptp(angle) > 1e-3:
            self.beat_rows = 2 * math.pi * float(swing.std() / np.sqrt(np.mean(rate**2)))
            turns = np.arctan2(swing, rate * self.beat_rows / (2 * math.pi)) / (2 * math.pi)
            self._phase = np.floor(turns * PARTS).astype(int) % PARTS
        self._refined = min(math.ceil(BEAT_SAMPLES / (self.beat_rows or BEAT_SAMPLES)), 8)
        self._fine = {
            side: _refine(episode, side, vehicle, self._refined) for side in episode.wings
        }

    def _table(self, loads: dict[str, Floats]) -> Floats:
        return np.asarray(np.column_stack(list(loads.values()))[self._rows] / self.arms)

    def air_load(self, vehicle: Vehicle) -> Floats:
        air, wing, wings = vehicle.air, vehicle.wing, self._episode.wings
        fluid, kept = (air.density, air.kinematic_viscosity), slice(None, None, self._refined)
        forces: dict[str, Floats] = {}
        moments: dict[str, Floats] = {}
        for side, motion in wings.items():
            if side == "right" and motion is wings.get("left"):
                forces[side], moments[side] = forces["left"], moments["left"]
                continue
            fine, apart, gust = self._fine[side]
            near = Neighbours(wing, wing.hinge[1], apart)
            terms, moment = blade_elements(wing, fine, fine.wind, *fluid, near, gust)
            forces[side] = motion.in_wing_axes(terms[kept].sum(axis=1))
            moments[side] = motion.in_wing_axes(moment[kept])
        return self._table(self._episode.channels(forces, moments))

    def _own_loads(self, vehicle: Vehicle) -> Floats:
        """(2, rows, channels): what varies of the wings' own load, and their mean weight."""
        tree, episode = vehicle.tree, self._episode
        blade = tree.form.wings[0].link
        key = (vehicle.wing.model_dump_json(exclude={"coefficients"}), vehicle.air)
        if self._own[0] == key:
            return self._own[1]
        loads: dict[str, Floats] = {}
        for side, motion in episode.wings.items():
            if side == "right" and motion is episode.wings.get("left"):
                loads[side] = loads["left"]
                continue
            parts = [(tree.links[blade], motion.axes.mT)]
            if vehicle.wing.spar:
                untwisted = motion.axes.mT @ turn((0, 1, 0), episode.twists[side])
                parts.append((tree.links[tree.form.links[blade].parent], untwisted))
            both = sum(reaction(p, vehicle.air, motion.time, np.zeros(3), r) for p, r in parts)
            loads[side] = np.matvec(motion.axes[:, None], np.reshape(both, (2, -1, 2, 3)))
        inertia, weight = (
            self._table(
                episode.channels(*({s: v[k, :, n] for s, v in loads.items()} for n in (0, 1)))
            )
            for k in (0, 1)
        )
        mean = np.broadcast_to(weight.mean(axis=0), weight.shape)
        self._own = key, np.array([inertia + weight - mean, mean])
        return self._own[1]

    def own_load(self, vehicle: Vehicle, cell: str) -> Floats | float:
        return 0.0 if cell == "tared" else np.tensordot(CELLS[cell], self._own_loads(vehicle), 1)

    def model(self, trial: Trial, cell: str) -> Floats:
        loads = self.air_load(trial.vehicle) + self.own_load(trial.vehicle, cell)
        if delay := trial.extras.get("delay"):
            loads = CubicSpline(self.time, loads)(np.clip(self.time - delay, *self.time[[0, -1]]))
        return loads

    def products(self, trials: Sequence[Trial], nudges: Floats, cell: str) -> Floats:
        """With three more columns before the error: of a lag, and of `_own_loads`."""
        models = np.array([self.model(trial, cell) for trial in trials])
        later = -np.gradient(models[0], self.time, axis=0)  # per second that the loads lag
        probes = np.stack([later, *self._own_loads(trials[0].vehicle)], axis=2)
        table = evidence.columns(self.measured - models, nudges)
        table = np.concatenate([table[..., :-1], probes, table[..., -1:]], axis=2)
        # Both sides alike, so nothing is biased: noise left in the motion would shrink a factor.
        width = SMOOTHING * (self.beat_rows or 0)
        kept = slice(None, None, max(int(width), 1))
        if width > 0.5:
            table = gaussian_filter1d(table, width, axis=0)[kept]
        return evidence.grouped(table, self.part[kept], self._phase[kept]) * int(kept.step)


def _refine(
    episode: Measured, side: str, vehicle: Vehicle, factor: int
) -> tuple[Kinematics, Floats, Floats]:
    """A wing's motion, the tips' squared distance and the gust, at `factor` times the rate."""
    motion, wing = episode.wings[side], vehicle.wing
    time, gust = motion.time, (episode.wind - episode.wind[0]) * SIDES[side]

    def tip(own: str) -> Floats:
        """In body axes, as a left wing's. A wing that was not measured mirrors the other."""
        own = own if own in episode.wings else side
        body = episode.body_axes * np.outer(SIDES[own], SIDES[own])
        return np.asarray(wing.hinge + wing.length * np.matvec(body, episode.wings[own].axes[:, 1]))

    apart = tip("left") - tip("right") * MIRROR
    series = np.stack([motion.axes[:, 0], motion.axes[:, 1], motion.wind, gust, apart], axis=1)
    if factor > 1:
        time = np.interp(np.arange(factor * (len(time) - 1) + 1) / factor, range(len(time)), time)
        series = CubicSpline(motion.time, series)(time)
    chord, span, wind, gust, apart = series.transpose(1, 0, 2)
    return (
        Kinematics.from_axes(time, chord, span, (0, 0, 0), wind),
        np.square(apart).sum(axis=1),
        gust,
    )

"""From datasets to a load model's training examples, whoever computed or measured their loads."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

import flaplog
from flapenv.aero.edition import EDITION, FIRST_EDITION
from flapenv.aero.flow.model import NAME as FLOW_SOLVER
from flapenv.aero.plugins import BLADE_ELEMENT
from flapenv.arrays import Floats, Singles
from flapenv.datasets.measured import Measurements
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.kinds.loads import laboratory, recordings, shaking
from flapenv.kinds.loads.replay import Replayed, Replayer
from flapenv.learned.origins import shape_differences
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from surrogates.stepwise.loads import MAX_KINDS
from surrogates.stepwise.loads_fitting import LoadEpisode

MAX_ROWS = 5_000_000  # of one pair of wings, which take about 6 GB
MEAN_ROWS = 300_000  # likewise: only so many have their beats' means fitted, or are shaken
# In wing lengths. A moment takes the hummingbird as far off its path as a force at this arm does.
LEVER = 1 / 3
Indexed = Iterator[tuple[int, LoadEpisode]]  # with each one's place in its dataset


class Examples:
    """The usable episodes of some datasets, by split.

    Attributes:
        vehicle: The one whose loads they hold.
        recorded: Whether an env flew them. Each flight's past is then known from its start.
        period: The model's sample period.
        assumed: What stands in for anything that the data lack.
        skipped: How many episodes were too short, diverged or not finite.
    """

    def __init__(
        self,
        datasets: Sequence[xr.Dataset],
        vehicle: VehicleLike | None,
        targets: Collection[str] | None,
        seed: int = 0,
    ) -> None:
        self.vehicle = _choose_vehicle(datasets, vehicle)
        _check_size(datasets, self.vehicle)
        self.recorded = _are_recordings(datasets, self.vehicle)
        if self.recorded and targets:
            raise ValueError("targets pick among measured loads: a recording teaches all of them")
        self.period: float = 1 / (SAMPLES_PER_BEAT * self.vehicle.stroke.frequency)
        if self.recorded:
            self.period = datasets[0].attrs["sample_period"]
        self.assumed: list[str] = []
        self._mean_rows = MEAN_ROWS // len(wing_kinds(self.vehicle.tree.topology))
        self._random = np.random.default_rng(seed)
        self.splits: dict[str, list[LoadEpisode]] = {name: [] for name in flaplog.SPLITS}
        for data in datasets:
            names = data["split"].values
            for index, episode in self._read(data, targets):
                finite = np.isfinite(episode.inputs.sum() + episode.residuals.sum())
                if finite and len(episode.inputs) >= episode.first + recordings.MIN_ROWS:
                    self.splits[names[index]].append(episode)
        used = sum(map(len, self.splits.values()))
        self.skipped = sum(data.sizes["episode"] for data in datasets) - used
        if used < len(self.splits):
            raise ValueError(
                f"too few episodes ({used}, beside {self.skipped} too short, diverged or not "
                f"finite): a load model needs {len(self.splits)}, each of a wingbeat or more"
            )
        # A dataset of a few costly flights has not reached its first held-out one.
        for members in self.splits.values():
            if not members:
                members.append(max(self.splits.values(), key=len).pop())

    def _read(self, data: xr.Dataset, targets: Collection[str] | None) -> Indexed:
        if self.recorded:
            return self._flown(data)
        topology = self.vehicle.tree.topology
        pair = wing_kinds(topology) == ((0, 1),) and not other_joints(topology)
        tail = topology.plates and any(f"force_body_{axis}" in data for axis in "xyz")
        return self._measured(data, targets) if pair and not tail else self._imported(data, targets)

    def _assume(self, *facts: str) -> None:
        self.assumed = list(dict.fromkeys([*self.assumed, *facts]))

    def _unknown_past(self) -> int:
        """The rows that only fill the memory, where nobody knows what came before an episode."""
        return math.ceil(0.5 / (self.vehicle.stroke.frequency * self.period))

    def _note_tail(self, loads: Collection[str]) -> None:
        given = {load for load in ("force", "moment") for name in loads if f"{load}_body" in name}
        if self.vehicle.tree.plates and given == {"force"}:
            self._assume("the tail's force acts at the centre of its surfaces")

    def _flown(self, data: xr.Dataset) -> Indexed:
        config = data.attrs["config"]
        current = data.attrs.get("blade_elements", FIRST_EDITION) == EDITION
        reader = recordings.Recorded(self.vehicle, self.period, data.data_vars, current)
        if (config.get("randomize") or {}).get("density") and not reader.tells_density:
            raise ValueError(
                "each of these flights drew its own density, which only the channels "
                "dynamic_pressure_* and flow_speed_* tell: record the default ones"
            )
        self._note_tail(reader.loads)
        replayer = Replayer(self.vehicle, self.period, config.get("ground"))
        # Only there is the body's motion known to mislead, and a quiet truth's fit would suffer.
        chaotic_hover = (
            str(config.get("aero")).startswith(FLOW_SOLVER)
            and config.get("mount", "free") == "free"
            and not self.vehicle.stroke.speed
        )
        for index, rows in recordings.episodes(data, reader.channels):
            flight = reader(rows)
            replayed = replayer(flight)
            episode = _episode(replayed.inputs, replayed.residuals, 0)
            self._mean_rows -= len(replayed.inputs)
            if self._mean_rows > 0:
                lever = LEVER * self.vehicle.wing.length
                episode = replace(episode, to_body=to_body(replayed, lever))
                if chaotic_hover:
                    episode = replace(episode, shaken=self._shaken(replayer, flight, episode))
            yield index, episode

    def _shaken(
        self, replayer: Replayer, flight: recordings.LoadedFlight, episode: LoadEpisode
    ) -> tuple[Singles, ...]:
        """The inputs of the flight's shaken copies."""
        beat = 1 / (self.period * self.vehicle.stroke.frequency)
        estimated = replace(flight, residuals=None)
        # The recorded residuals took the estimated accelerations' error out of the episode's.
        correction = episode.inputs - replayer(estimated).inputs
        copies = (
            shaking.shaken(estimated, self.period, beat, self._random)
            for _ in range(shaking.COPIES)
        )
        return tuple((replayer(copy).inputs + correction).astype(np.float32) for copy in copies)

    def _measured(self, data: xr.Dataset, targets: Collection[str] | None) -> Indexed:
        measurements = Measurements(data, self.vehicle, targets)
        self._assume(*measurements.assumed)
        for index, inputs, loads in laboratory.examples(measurements, self.vehicle, self.period):
            yield index, _episode(inputs, loads, self._unknown_past())

    def _imported(self, data: xr.Dataset, targets: Collection[str] | None) -> Indexed:
        reader = recordings.Imported(data, self.vehicle, self.period, targets)
        self._assume(*reader.assumed)
        self._note_tail(reader.loads)
        only_side = self._only_side(reader.loads)
        replayer = Replayer(self.vehicle, self.period)
        for index, rows in recordings.episodes(data, reader.channels):
            if (flight := reader(rows)) is None:
                continue
            replayed = replayer(flight)
            inputs, residuals = replayed.inputs, replayed.residuals
            if only_side is not None:
                inputs[:, 1 - only_side] = inputs[:, only_side]
                for wings in wing_kinds(self.vehicle.tree.topology):
                    residuals[:, wings[1 - only_side]] = residuals[:, wings[only_side]]
            yield index, _episode(inputs, residuals, self._unknown_past())

    def _only_side(self, loads: Collection[str]) -> int | None:
        """0 or 1 if only the left or only the right wings have loads, as in CFD of half a body."""
        topology = self.vehicle.tree.topology
        parts = {"_".join(name.split("_")[1:-1]) for name in loads}
        loaded = [wing.name in parts or "total" in parts for wing in topology.wings]
        kinds = wing_kinds(topology)
        for wings in kinds:
            if not any(loaded[k] for k in wings if k >= 0):
                self._assume(
                    f"the blade elements are right on the wing {topology.wings[max(wings)].name}"
                )
        halves = [
            wings for wings in kinds if min(wings) >= 0 and loaded[wings[0]] != loaded[wings[1]]
        ]
        if not halves:
            return None
        side = int(loaded[halves[0][1]])
        if any(min(wings) < 0 or loaded[wings[1 - side]] for wings in kinds):
            bare = topology.wings[halves[0][1 - side]].name
            raise ValueError(
                f"the dataset has no load on the wing {bare}: give those of both wings of a pair, "
                "or those of one side of a symmetric vehicle"
            )
        self._assume(f"the {('right', 'left')[side]} wings mirror the others")
        return side


def _episode(inputs: Floats, residuals: Floats, first: int) -> LoadEpisode:
    return LoadEpisode(inputs.astype(np.float32), residuals.astype(np.float32), first)


def to_body(replayed: Replayed, lever: float) -> Singles:
    """The `to_body` of a `LoadEpisode`."""
    forces, moments = replayed.axes[:, :, 0].mT, replayed.axes[:, :, 1].mT
    levers = np.cross(replayed.origins[:, :, None], forces)
    return np.block([[forces, levers / lever], [0 * forces, moments / lever]]).astype(np.float32)


def _choose_vehicle(datasets: Sequence[xr.Dataset], vehicle: VehicleLike | None) -> Vehicle:
    if not datasets:
        raise ValueError("give at least one dataset")
    source = datasets[0].attrs.get("vehicle") if vehicle is None else vehicle
    if source is None:
        raise ValueError("the dataset names no vehicle: give the one whose wing was measured")
    design = load_vehicle(source)
    if not design.air.density:
        raise ValueError(f"{design.name} flies in a vacuum, where there are no loads to learn")
    return design


def _check_size(datasets: Sequence[xr.Dataset], vehicle: Vehicle) -> None:
    kinds = len(wing_kinds(vehicle.tree.topology))
    if kinds > MAX_KINDS:
        raise ValueError(f"a load model takes up to {MAX_KINDS} pairs of wings or single ones")
    rows = sum(int(data["length"].sum()) for data in datasets)
    if rows > MAX_ROWS // kinds:
        raise ValueError(
            f"{rows:,} rows are over the limit of {MAX_ROWS // kinds:,}: use fewer episodes"
        )


def _are_recordings(datasets: Sequence[xr.Dataset], vehicle: Vehicle) -> bool:
    """Whether an env flew these with the vehicle's own wings. A mixture is refused."""
    own = [
        data
        for data in datasets
        if "config" in data.attrs
        and not shape_differences(load_vehicle(data.attrs["vehicle"]), vehicle)
    ]
    for data in own:
        config = data.attrs["config"]
        if config.get("aero", BLADE_ELEMENT) == BLADE_ELEMENT and not config.get("surrogate"):
            raise ValueError(
                "these flights' loads are the blade elements' own, so there is nothing to learn: "
                "collect with --aero navier-stokes or vortex-lattice, or import measured loads"
            )
    periods = [data.attrs["sample_period"] for data in own]
    if own and (len(own) < len(datasets) or not math.isclose(min(periods), max(periods))):
        raise ValueError("the datasets must share their wing, surfaces and sample period")
    return bool(own)

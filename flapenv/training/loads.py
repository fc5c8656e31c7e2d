"""Train a load model on flights with an aerodynamic plug-in, or on measured loads."""

import math
from collections.abc import Collection, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import flaplog
from flapenv import checks
from flapenv.aero.edition import FIRST_EDITION, edition
from flapenv.datasets.measured import Measurements
from flapenv.engine.batch import SAMPLES_PER_BEAT
from flapenv.engine.sides import other_joints, wing_kinds
from flapenv.learned.origins import shape_differences
from flapenv.training import load_data
from flapenv.vehicles.files import VehicleLike, load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import refuse_occupied
from surrogates.budget import Budget
from surrogates.checkpoint import parameter_count
from surrogates.stepwise.loads import (
    MAX_KINDS,
    LoadEpisode,
    LoadNetwork,
    LoadsDescription,
    fit_loads,
    scored,
)
from surrogates.torch_state import torch_state
from surrogates.training import check_settings

Source = str | PathLike[str]
MAX_ROWS = 5_000_000  # of one pair of wings, which take about 5 GB
# Of each input's natural size: motion this far from the data's still counts as inside it. A rig
# holds most inputs constant, and a wing in flight must be allowed to come near those.
RESOLUTION = {"recorded": 0.002, "measured": 0.05}


def train_loads(
    data: Source | Sequence[Source],
    *,
    out: Source,
    vehicle: VehicleLike | None = None,
    targets: Collection[str] | None = None,
    residual: bool = True,
    width: int = 64,
    seconds: float | None = None,
    epochs: float | None = None,
    windows: int | None = None,
    seed: int = 0,
    learning_rate: float | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> dict[str, Any]:
    """Write a load model to a new folder; return its cost and its test errors.

    Args:
        data: One dataset or several, with up to 5 million rows of one pair of wings.
        out: The checkpoint's folder.
        vehicle: The one that has the measured wing, by default the data's own.
        targets: The measured loads to learn, by default all. The blade elements give the others.
        residual: Learn what the data add to the blade elements. Without it, the model gives the
            wings' whole loads from their motion alone.
        width: Of the network's layers.
        windows: A budget in rows. The other keywords are those of `surrogates.train`.
    """
    budget, folder = Budget(seconds, epochs, windows), Path(out)
    check_settings("soap", learning_rate, seed, threads)
    checks.whole("width", width, 1, 1024)
    refuse_occupied(folder)
    datasets = [
        flaplog.open(path) for path in ([data] if isinstance(data, str | PathLike) else data)
    ]
    design, kind, period = _survey(datasets, vehicle, targets)
    splits: dict[str, list[LoadEpisode]] = {name: [] for name in flaplog.SPLITS}
    assumed: list[str] = []
    for dataset in datasets:
        episodes: Iterator[tuple[int, LoadEpisode]] = load_data.recorded(dataset, design)
        if kind == "measured":
            measurements = Measurements(dataset, design, targets)
            episodes = load_data.measured(measurements, design, period)
            assumed += [fact for fact in measurements.assumed if fact not in assumed]
        names = dataset["split"].values
        for index, episode in episodes:
            splits[names[index]].append(episode)
    used, count = sum(map(len, splits.values())), sum(d.sizes["episode"] for d in datasets)
    if not all(splits.values()):
        counts = ", ".join(f"{len(members)} {name}" for name, members in splits.items())
        raise ValueError(
            f"too few episodes ({counts}; {count - used} too short or not finite): each split "
            "needs at least one, of a wingbeat or more"
        )

    units = _units(design)
    gap = max((abs(np.diff(e.inputs, axis=1)) / units).max() for e in splits["train"])
    description = LoadsDescription(
        width=width,
        sample_period=period,
        vehicle=design.model_dump(mode="json"),
        config=datasets[0].attrs.get("config") if kind == "recorded" else None,
        beat=1 / (period * design.stroke.frequency),
        residual=residual,
        blade_elements=edition(design),
        coupled=gap > RESOLUTION[kind],
        wings=wing_kinds(design.tree.form),
        joints=len(other_joints(design.tree.form)),
    )
    with torch_state(threads, seed):
        network = LoadNetwork(description)
        training = fit_loads(
            network,
            splits["train"],
            splits["val"],
            budget,
            units=units,
            resolution=RESOLUTION[kind],
            rate=learning_rate or 5e-3,
            label="loads" if progress else None,
        )
        result = {
            "task": "loads",
            "source": kind,
            "assumed": assumed,
            "episodes": {name: len(members) for name, members in splits.items()},
            "skipped_episodes": count - used,
            "seed": seed,
            "parameters": parameter_count(network),
            "training": training,
            "test": _errors(network, splits["test"], design.air.density),
        }
    network.save(folder, result)
    return result | {"checkpoint": str(folder)}


def _survey(
    datasets: list[xr.Dataset], vehicle: VehicleLike | None, targets: Collection[str] | None
) -> tuple[Vehicle, str, float]:
    """The vehicle, the kind of data, and the model's sample period."""
    if not datasets:
        raise ValueError("give at least one dataset")
    own = [load_vehicle(d.attrs["vehicle"]) if "config" in d.attrs else None for d in datasets]
    source = datasets[0].attrs.get("vehicle") if vehicle is None else vehicle
    if source is None:
        raise ValueError("the dataset names no vehicle: give the one whose wing was measured")
    design = load_vehicle(source)
    if not design.air.density:
        raise ValueError(f"{design.name} flies in a vacuum, where there are no loads to learn")
    same = [flown is not None and not shape_differences(flown, design) for flown in own]
    logged = ["residual_force_body_x" in dataset for dataset in datasets]
    if any(fits and not found for fits, found in zip(same, logged, strict=True)):
        raise ValueError(
            "these flights' loads are the blade elements' own, so there is nothing to learn: "
            "collect with --aero vortex-lattice, or import measured loads"
        )
    rows = sum(int(dataset["length"].sum()) for dataset in datasets)
    form = design.tree.form
    if len(kinds := wing_kinds(form)) > MAX_KINDS:
        raise ValueError(f"a load model takes up to {MAX_KINDS} pairs of wings or single ones")
    if rows > (limit := MAX_ROWS // len(kinds)):
        raise ValueError(f"{rows:,} rows are over the limit of {limit:,}: use fewer episodes")
    if not any(same):
        if kinds != ((0, 1),) or other_joints(form):
            raise ValueError(
                f"measured loads are those of one pair of wings, and {design.name} has other wings "
                "or joints: train on its own flights, recorded with a plug-in"
            )
        return design, "measured", 1 / (SAMPLES_PER_BEAT * design.stroke.frequency)
    period = datasets[0].attrs["sample_period"]
    if not all(same) or any(not math.isclose(d.attrs["sample_period"], period) for d in datasets):
        raise ValueError("the datasets must share their wing, surfaces and sample period")
    if any(d.attrs.get("blade_elements", FIRST_EDITION) != edition(design) for d in datasets):
        raise ValueError(
            "these flights' residuals are on the blade elements of another release, which gave "
            f"{design.name!r} other loads: collect them again"
        )
    if targets:
        raise ValueError("targets pick among measured loads: a recording teaches all of them")
    return design, "recorded", period


def _units(vehicle: Vehicle) -> Any:
    tree, units = vehicle.tree, []
    for kind in wing_kinds(tree.form):
        wing = tree.wings[max(kind)].outline
        length, speed = wing.length, vehicle.tip_speed * wing.length / vehicle.wing.length
        motion, force = np.repeat([speed, speed / length], 3), speed**2 * wing.area / 2
        units += [*motion, 1, 1, *motion, *[force] * 2, *[force * length] * 3]
    return np.array(units + [1] * len(other_joints(tree.form)), np.float32)


def _errors(network: LoadNetwork, episodes: list[LoadEpisode], density: float) -> dict[str, Any]:
    """RMS length of the error in each load that the data corrects, with and without the model."""
    kept = scored(episodes)
    found, scores = (part[kept] for part in network.predict([e.inputs for e in episodes]))
    wanted = np.concatenate([episode.residuals for episode in episodes])[kept]
    loads = {}
    for part, rows in (("wing", slice(-1)), ("tail", slice(-1, None))):
        for load, columns in (("force_N", slice(3)), ("moment_Nm", slice(3, 6))):
            before, after = (
                density * math.sqrt(np.square(error[:, rows, columns]).sum(axis=2).mean())
                for error in (wanted, wanted - found)
            )
            if before:
                loads[f"{part}_{load}"] = {"blade_element": before, "surrogate": after}
    return {"rows": len(found), "rms_error": loads, "faded_share": float((scores > 1).mean())}

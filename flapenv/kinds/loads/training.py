"""Train a load model on flights with an aerodynamic plug-in, or on a user's own loads."""

import math
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

import flaplog
from flapenv import checks
from flapenv.aero.edition import EDITION
from flapenv.engine.sides import aerodynamic_joints, other_joints, wing_kinds
from flapenv.kinds.loads.examples import Examples
from flapenv.learned.summaries import trained_line
from flapenv.reports.text import columns
from flapenv.vehicles.files import VehicleLike
from flapenv.vehicles.vehicle import Vehicle
from flaplog.files import refuse_occupied
from surrogates.budget import Budget
from surrogates.checkpoint import parameter_count
from surrogates.data import Singles
from surrogates.stepwise.loads import THRUST, LoadNetwork, LoadsDescription
from surrogates.stepwise.loads_fitting import LoadEpisode, fit_loads, scored
from surrogates.stepwise.loads_memory import filters
from surrogates.torch_state import torch_state
from surrogates.training import check_settings

Source = str | PathLike[str]
# Of each input's natural size: motion this far from the data's still counts as inside it. A rig
# holds most inputs constant, and a wing in flight must be allowed to come near those.
RESOLUTION = {"recorded": 0.002, "measured": 0.05}
RANK = 32  # of the first layer, for each pair of wings
NARROW, WIDE = 32, 64  # the narrow one is faster, and as near to the hummingbird's flow


def train_loads(
    data: Source | Sequence[Source],
    *,
    out: Source,
    vehicle: VehicleLike | None = None,
    targets: Collection[str] | None = None,
    residual: bool = True,
    width: int | None = None,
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
        vehicle: The one that has the measured or computed wings, by default the data's own.
        targets: The measured loads to learn, by default all. The blade elements give the others.
        residual: Learn what the data add to the blade elements. Without it, the model gives the
            wings' whole loads from their motion alone.
        width: Of the network's layers. By default it is 64, or 32 for the residual of one pair of
            wings in recorded flights.
        windows: A budget in rows. The other keywords are those of `surrogates.train`.
    """
    budget = Budget(seconds, epochs, windows)
    check_settings("soap", learning_rate, seed, threads)
    if width is not None:
        checks.whole("width", width, 1, 1024)
    folder = Path(out)
    refuse_occupied(folder)
    paths = [data] if isinstance(data, str | PathLike) else data
    datasets = [flaplog.open(path) for path in paths]
    examples = Examples(datasets, vehicle, targets, seed)
    source = "recorded" if examples.recorded else "measured"
    config = datasets[0].attrs["config"] if examples.recorded else None
    units = _units(examples.vehicle)
    train, val = examples.splits["train"], examples.splits["val"]
    if examples.recorded:
        # A few chaotic flights cannot tell which weights are best: they pick ones not yet settled.
        train, val = train + val, []
    with torch_state(threads or 1, seed):  # its matrices are too small for a second thread to help
        network = _untrained(examples, config, width, residual, RESOLUTION[source] * units)
        training = fit_loads(
            network,
            train,
            val,
            budget,
            units=units,
            resolution=RESOLUTION[source],
            rate=learning_rate or 5e-3,
            label="loads" if progress else None,
        )
        result = {
            "task": "loads",
            "source": source,
            "assumed": examples.assumed,
            "episodes": {name: len(members) for name, members in examples.splits.items()},
            "skipped_episodes": examples.skipped,
            "seed": seed,
            "parameters": parameter_count(network),
            "training": training,
            "test": _errors(network, examples.splits["test"], examples.vehicle.air.density),
        }
    network.save(folder, result)
    return result | {"checkpoint": str(folder)}


def summary(result: dict[str, Any]) -> str:
    """What `train` prints."""
    test, skipped = result["test"], result["skipped_episodes"]
    lines = [trained_line("loads", result), *(f"Assumed: {fact}." for fact in result["assumed"])]
    if skipped:
        lines.append(f"Skipped {skipped} short, diverged or non-finite episode(s).")
    lines.append(f"RMS errors over {test['rows']:,} test rows:")
    errors = ([n, e["blade_element"], e["surrogate"]] for n, e in test["rms_error"].items())
    return "\n".join([*lines, columns(["", "blade elements", "model"], errors)])


def _untrained(
    examples: Examples,
    config: dict[str, Any] | None,
    width: int | None,
    residual: bool,
    least: Singles,
) -> LoadNetwork:
    """A network that suits the data. Inputs that differ by under `least` count as equal."""
    vehicle = examples.vehicle
    kinds, joints = wing_kinds(vehicle.tree.topology), len(other_joints(vehicle.tree.topology))
    beat = 1 / (examples.period * vehicle.stroke.frequency)
    # The downwash remembers two beats, so it can be learned only where all the past is known.
    thrust = examples.recorded and residual
    lengths = [len(each.inputs) for each in examples.splits["train"]]
    usual_beats = float(np.median(np.repeat(lengths, lengths))) / beat  # of the flight of most rows
    transition = filters(beat, len(kinds), joints, usual_beats if thrust else None)
    features, memory = transition.shape
    gaps = [abs(np.diff(each.inputs, axis=1)).max(axis=(0, 1)) for each in examples.splits["train"]]
    description = LoadsDescription(
        width=width or (NARROW if thrust and len(kinds) == 1 else WIDE),
        sample_period=examples.period,
        vehicle=vehicle.model_dump(mode="json"),
        config=config,
        beat=beat,
        residual=residual,
        blade_elements=EDITION,
        coupled=bool((np.array(gaps) > least[: len(gaps[0])]).any()),
        wings=kinds,
        joints=joints,
        thrust=thrust,
        memory=memory,
        # A rig's data vary along few axes, and all the others must be watched.
        rank=min(RANK * len(kinds), features) if examples.recorded else None,
    )
    network = LoadNetwork(description)
    network.transition[:] = transition
    return network


def _units(vehicle: Vehicle) -> Singles:
    """The natural size of each of a side's inputs, or inf for one that cannot bear on the loads."""
    topology, units, thrust = vehicle.tree.topology, list[float](), 0.0
    for kind in wing_kinds(topology):
        wing = vehicle.tree.wings[max(kind)].outline
        speed = vehicle.tip_speed * wing.length / vehicle.wing.length
        motion = [*[speed] * 3, *[speed / wing.length] * 3]
        force = speed**2 * wing.area / 2
        units += [*motion, 1, 1, *motion, *[force] * 2, *[force * wing.length] * 3]
        thrust += force
    units += [1 if k in aerodynamic_joints(topology) else math.inf for k in other_joints(topology)]
    return np.array(units + [thrust] * len(THRUST), np.float32)


def _errors(network: LoadNetwork, episodes: list[LoadEpisode], density: float) -> dict[str, Any]:
    """RMS length of the error in each load that the data corrects, with and without the model."""
    kept = scored(episodes)
    found, scores = (part[kept] for part in network.predict([e.inputs for e in episodes]))
    wanted = np.concatenate([episode.residuals for episode in episodes])[kept]
    loads = {}
    for part, rows in (("wing", slice(-1)), ("tail", slice(-1, None))):
        for load, axes in (("force_N", slice(3)), ("moment_Nm", slice(3, 6))):
            before, after = (
                density * math.sqrt(np.square(error[:, rows, axes]).sum(axis=2).mean())
                for error in (wanted, wanted - found)
            )
            if before:
                loads[f"{part}_{load}"] = {"blade_element": before, "surrogate": after}
    return {"rows": len(found), "rms_error": loads, "faded_share": float((scores > 1).mean())}

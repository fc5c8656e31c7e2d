"""A dataset's chosen channels in memory, split by episode, with their training statistics."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import flaplog

Singles = NDArray[np.float32]
Indices = NDArray[np.int64]
Source = str | os.PathLike[str] | xr.Dataset

KINEMATICS = ("flap_left", "twist_left")
RESPONSE = ("cz_left", "cz_right", "cz_total", "vertical_velocity")
LEVEL_FORCE = "force_left_x"
TASKS = {"forward": (KINEMATICS, RESPONSE), "inverse": (RESPONSE, KINEMATICS)}


@dataclass(frozen=True)
class Scaler:
    """The map from physical units to zero mean and unit variance, by channel."""

    mean: Singles
    std: Singles

    @classmethod
    def fit(cls, rows: Singles) -> Self:
        mean = np.array([column.mean(dtype=np.float64) for column in rows.T], np.float32)
        std = np.array([column.std(dtype=np.float64) for column in rows.T], np.float32)
        # A constant channel, such as a mounted vehicle's velocity, keeps its own units.
        return cls(mean, np.where(std > 1e-6 * np.abs(mean), std, np.float32(1)))

    def normalise(self, values: Singles) -> Singles:
        return (values - self.mean) / self.std

    def restore(self, values: Singles) -> Singles:
        return values * self.std + self.mean


@dataclass(frozen=True)
class Split:
    """The valid rows of one split's episodes, end to end, normalised."""

    name: str
    inputs: Singles  # (rows, input channels)
    targets: Singles  # (rows, target channels)
    lengths: Indices  # (episodes,)


@dataclass(frozen=True)
class TaskData:
    """All that training needs from a dataset."""

    task: str
    inputs: tuple[str, ...]
    targets: tuple[str, ...]
    input_scaler: Scaler
    target_scaler: Scaler
    splits: dict[str, Split]
    # The longest validation episode's inputs and targets, in physical units.
    examples: tuple[Singles, Singles]
    attributes: dict[str, Any]

    def towards(self, task: str) -> Self:
        """These data for their own task or, with inputs and targets exchanged, for the other."""
        _check_task(task)
        if task == self.task:
            return self
        return replace(
            self,
            task=task,
            inputs=self.targets,
            targets=self.inputs,
            input_scaler=self.target_scaler,
            target_scaler=self.input_scaler,
            splits={
                n: replace(s, inputs=s.targets, targets=s.inputs) for n, s in self.splits.items()
            },
            examples=self.examples[::-1],
        )

    def beat_rows(self, window: int) -> int:
        """The rows in a typical wingbeat: the strongest period that a window holds twice."""
        train = self.splits["train"]
        starts = np.linspace(0, max(len(train.inputs) - window, 0), 256).astype(np.int64)
        rows = np.minimum(starts[:, None] + np.arange(window), len(train.inputs) - 1)
        pieces = np.concatenate([train.inputs[rows], train.targets[rows]], 2)
        pieces = (pieces - pieces.mean(1, keepdims=True)) * np.hanning(window)[:, None]
        power = np.square(np.abs(np.fft.rfft(pieces, 8 * window, 1))).sum((0, 2))
        return round(8 * window / (16 + int(power[16:].argmax())))

    def with_past_targets(self) -> Self:
        """The same targets, forecast from their own history."""
        return replace(
            self,
            inputs=self.targets,
            input_scaler=self.target_scaler,
            splits={name: replace(s, inputs=s.targets) for name, s in self.splits.items()},
            examples=(self.examples[1], self.examples[1]),
        )


def read_task(
    source: Source,
    task: str,
    inputs: Sequence[str] | None = None,
    targets: Sequence[str] | None = None,
) -> TaskData:
    """Read a task's channels; `inputs` and `targets` replace the task's own."""
    _check_task(task)
    dataset = source if isinstance(source, xr.Dataset) else flaplog.open(source)
    inputs = _channel_names(dataset, _own_inputs(dataset, task) if inputs is None else inputs)
    targets = _channel_names(dataset, TASKS[task][1] if targets is None else targets)
    if not ({"length", "split"} <= set(dataset.variables) and "sample_period" in dataset.attrs):
        raise ValueError("not an episode dataset: it needs length, split and sample_period")
    lengths = dataset["length"].to_numpy().astype(np.int64)
    members = {
        name: (dataset["split"].to_numpy() == name) & (lengths > 0) for name in flaplog.SPLITS
    }
    if not all(chosen.any() for chosen in members.values()):
        counts = ", ".join(f"{chosen.sum()} {name}" for name, chosen in members.items())
        raise ValueError(
            f"too few episodes ({counts}): each split needs at least one, which any ten episodes "
            "give; record more, or cut a long recording into several"
        )

    valid = np.arange(dataset.sizes["step"]) < lengths[:, None]
    masks = {name: valid & chosen[:, None] for name, chosen in members.items()}
    x, y = _read_rows(dataset, inputs, masks), _read_rows(dataset, targets, masks)
    scalers = Scaler.fit(x["train"]), Scaler.fit(y["train"])
    val_lengths = lengths[members["val"]]
    start = val_lengths[: val_lengths.argmax()].sum()
    longest = np.arange(start, start + val_lengths.max())
    examples = x["val"][longest], y["val"][longest]
    splits = {
        name: Split(
            name,
            scalers[0].normalise(x.pop(name)),
            scalers[1].normalise(y.pop(name)),
            lengths[chosen],
        )
        for name, chosen in members.items()
    }
    return TaskData(task, inputs, targets, *scalers, splits, examples, dict(dataset.attrs))


def _own_inputs(dataset: xr.Dataset, task: str) -> tuple[str, ...]:
    """A task's default inputs.

    A hoverer's fore and back strokes lift alike, so only a level force tells which is which.
    """
    vehicle = dataset.attrs.get("vehicle")
    stroke = vehicle.get("stroke") if isinstance(vehicle, dict) else None
    hovers = isinstance(stroke, dict) and not stroke.get("speed")
    inputs, _ = TASKS[task]
    if task == "inverse" and hovers and LEVEL_FORCE in dataset:
        return (*inputs, LEVEL_FORCE)
    return inputs


def _check_task(task: str) -> None:
    if task not in TASKS:
        raise ValueError(f"unknown task {task!r}: choose from {', '.join(TASKS)}")


def _channel_names(dataset: xr.Dataset, names: Sequence[str]) -> tuple[str, ...]:
    known = [str(n) for n, array in dataset.data_vars.items() if array.dims == ("episode", "step")]
    chosen = (names,) if isinstance(names, str) else tuple(names)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"name at least one channel, and each only once, not {list(chosen)}")
    missing = [name for name in chosen if name not in known]
    if missing:
        raise ValueError(
            f"the dataset has no channel {', '.join(missing)}: "
            f"choose inputs and targets from {', '.join(sorted(known))}"
        )
    return chosen


def _read_rows(
    dataset: xr.Dataset, names: Sequence[str], masks: dict[str, NDArray[np.bool_]]
) -> dict[str, Singles]:
    rows = {split: np.empty((mask.sum(), len(names)), np.float32) for split, mask in masks.items()}
    for column, name in enumerate(names):
        values = dataset[name].to_numpy()
        for split, mask in masks.items():
            bad = np.argwhere(mask & ~np.isfinite(values))
            if bad.size:
                raise ValueError(f"{name} is not finite in episode {bad[0, 0]}, row {bad[0, 1]}")
            rows[split][:, column] = values[mask]
    return rows

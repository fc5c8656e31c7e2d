"""Where a control model is trained: the env that a dataset names, and the two ways to learn."""

import math
from os import PathLike
from typing import Any

import numpy as np
import torch
import xarray as xr
from numpy.typing import NDArray

import flaplog
from flapenv.arrays import Singles
from flapenv.envs.core import BatchedEnv
from flapenv.kinds.control.plant import OBSERVED, SimulatedPlant, states_of
from flapenv.learned.kinds import open_model
from flapenv.learned.surrogate import SurrogateBackend
from flapenv.make import build
from flapenv.vehicles.files import load_vehicle
from flapenv.vehicles.vehicle import Vehicle
from surrogates.budget import Budget
from surrogates.checkpoint import validated
from surrogates.data import Scaler
from surrogates.stepwise.backbone import backbone_options, peak_rate
from surrogates.stepwise.control import PLANNER, ControlDescription, ControlModel, ControlNetwork
from surrogates.stepwise.imitation import imitate
from surrogates.stepwise.sequence_control import SequenceControl
from surrogates.stepwise.teaching import MEMORY_ROWS, fit_control

TRAINING_ENVS, VALIDATION_ENVS = 64, 32
WIDTH = 64  # of our network
PRACTICE_RATE, IMITATION_RATE = 2e-3, 6e-3
_CONDITIONS = ("mount", "wind", "randomize", "substeps")


class TrainingSetting:
    """A dataset's vehicle and conditions, on its own physics or on the load model `surrogate`."""

    def __init__(self, data: str | PathLike[str], surrogate: str | PathLike[str] | None) -> None:
        dataset = flaplog.open(data)
        config = dataset.attrs.get("config")
        if not config:
            raise ValueError(
                f"{data} was not flown in an env, and a control model must practise in one: "
                "collect flights of a calibrated vehicle, and give a load model of your data as "
                "the surrogate"
            )
        surrogate = config.get("surrogate") if surrogate is None else surrogate
        if surrogate is None and config.get("aero") != "blade-element":
            raise ValueError(
                f"{data} was flown with {config.get('aero')}, which is too slow to practise on: "
                'give a load model of it as the surrogate, such as "ornithopter-wake"'
            )
        self.task = "FlapForce-v0" if config["mount"] == "fixed" else "FlapKAD-v0"
        self.config: dict[str, Any] = {name: config.get(name) for name in _CONDITIONS}
        self.config["surrogate"] = None if surrogate is None else str(surrogate)
        self._vehicle = load_vehicle(dataset.attrs["vehicle"])
        self._period: float = dataset.attrs["sample_period"]
        self._keywords: dict[str, Any] = {"vehicle": self._vehicle, "action": "angles"}
        self._keywords |= self.config
        self._keywords |= {"sample_rate": 1 / self._period, "threads": 1}  # its batches are small
        if surrogate is not None:
            self._keywords["surrogate"] = open_model("surrogate", surrogate)
        core = self.env(1)
        if isinstance(core.engine.backend, SurrogateBackend):
            raise ValueError(f"{surrogate} replaces all the physics: practice needs a load model")
        self._observation = core.evaluator.observation_names
        self._recorded = _transitions(dataset, self.task, self._vehicle)

        scaler = Scaler.fit(self._recorded[:, : len(OBSERVED[self.task])])
        plant = self._plant(TRAINING_ENVS, 2**60, repeat=False)
        self._mean = torch.tensor([*scaler.mean[:-1], *[plant.goal_mean] * 2], dtype=torch.float32)
        self._std = torch.tensor([*scaler.std[:-1], *[plant.goal_std] * 2], dtype=torch.float32)

    def env(self, count: int) -> BatchedEnv:
        return build(self.task, count, **self._keywords)

    def is_that_of(self, about: ControlDescription) -> bool:
        """Whether a model has practised with this vehicle, mount, physics and steady wind."""
        config = about.config or {}
        return (
            about.env == self.task
            and load_vehicle(about.vehicle) == self._vehicle
            and math.isclose(about.sample_period, self._period, rel_tol=1e-6)
            and all(config.get(name) == self.config[name] for name in ("mount", "surrogate"))
            and _steady_wind(config) == _steady_wind(self.config)
        )

    def new_model(self, name: str, horizon: int, width: int | None) -> ControlModel:
        """An untrained model with the network of this name."""
        ours = name == PLANNER
        fields = {
            "backbone": name,
            "options": {} if ours else backbone_options(name, width),
            "width": width or WIDTH,
            "sample_period": self._period,
            "vehicle": self._vehicle.model_dump(mode="json"),
            "config": self.config,
            "env": self.task,
            "observation": self._observation,
            "observed": (*OBSERVED[self.task], self._observation[-1]),
            "horizon": horizon,
            "beat": 1 / (self._period * self._vehicle.stroke.frequency),
        }
        description = validated(ControlDescription, fields)
        network = ControlNetwork(description) if ours else SequenceControl(description)
        stroke = torch.from_numpy(self._vehicle.tree.stroke_actions()[:, :2]).float()
        network.calibrate(self._mean, self._std, stroke)
        return network

    @staticmethod
    def rate(network: ControlModel, imitating: bool) -> float:
        """The usual peak of the learning rate."""
        sequence = network.network if isinstance(network, SequenceControl) else None
        return peak_rate(sequence, IMITATION_RATE if imitating else PRACTICE_RATE)

    def practise(
        self, network: ControlModel, budget: Budget, seed: int, rate: float, label: str | None
    ) -> dict[str, Any]:
        """Train a model in place by its errors in flight, and return the cost."""
        plants = self._plants(seed)
        return fit_control(
            network, *plants, self._recorded, budget, std=self._std, rate=rate, label=label
        )

    def imitate(
        self,
        network: ControlModel,
        expert: ControlModel,
        budget: Budget,
        seed: int,
        rate: float,
        label: str | None,
    ) -> dict[str, Any]:
        """Train a model in place by an expert's commands, and return the cost."""
        planned = expert.description.horizon
        if planned < network.description.horizon:
            raise ValueError(f"the expert plans {planned} samples ahead: shorten the horizon")
        plants = self._plants(seed)
        return imitate(network, expert, *plants, budget, std=self._std, rate=rate, label=label)

    def _plants(self, seed: int) -> tuple[SimulatedPlant, SimulatedPlant]:
        """For training and validation, on seeds below the test's and above those of any dataset."""
        offset = seed % 2**32 * 256
        return (
            self._plant(TRAINING_ENVS, 2**60 + offset, repeat=False),
            self._plant(VALIDATION_ENVS, 2**61 + offset, repeat=True),
        )

    def _plant(self, count: int, first_seed: int, repeat: bool) -> SimulatedPlant:
        # Gusts that it cannot see would blur the teacher's Jacobian. They still blow in the test.
        keywords = self._keywords | {"wind": _steady_wind(self.config)}
        return SimulatedPlant(self.task, count, first_seed, repeat, **keywords)


def _steady_wind(config: dict[str, Any]) -> Any:
    return (config.get("wind") or {}).get("steady")


def _transitions(dataset: xr.Dataset, task: str, vehicle: Vehicle) -> Singles:
    """Rows of the first training episodes, as a `OneStepModel` takes them."""
    lengths = dataset["length"].values * (dataset["split"].values == "train")
    chosen = np.flatnonzero(lengths)
    chosen = chosen[: 1 + np.searchsorted(lengths[chosen].cumsum(), MEMORY_ROWS)]
    if lengths[chosen].sum() < 100:
        raise ValueError("too few or too short episodes: at least 100 training rows are needed")
    flights = dataset.isel(episode=chosen)

    def channel(name: str) -> NDArray[np.floating]:
        if name not in flights:
            raise ValueError(f"the dataset has no {name}: a control model needs whole flights")
        return flights[name].values

    states = states_of(task, channel)
    angles = np.stack([channel(f"{joint}_left_command") for joint in ("flap", "twist")], axis=-1)
    commands = vehicle.tree.scale_angles(np.tile(angles, 2))[..., :2]
    rows = np.dstack([states[:, :-1], commands[:, :-1], commands[:, 1:], states[:, 1:]])
    return np.asarray(rows[flights["valid"].values[:, 1:]], np.float32)

"""Score FlapKAD's two models in the loop, on a dataset's test episodes."""

import time
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

import flaplog
from flapenv.control.flying import Act, steps
from flapenv.controllers import controller
from flapenv.learned.forward import RESPONSES
from flapenv.make import VectorEnv

Source = str | PathLike[str]
CHANNELS = ("flap_left", "twist_left", *RESPONSES)


@dataclass(frozen=True)
class Comparison:
    """Logged flights beside the same ones flown with a model: (episodes, rows) by channel."""

    time: NDArray[Any]
    logged: dict[str, NDArray[Any]]
    flown: dict[str, NDArray[Any]]
    scored: NDArray[np.bool_]  # the rows that both have, from the second wingbeat on
    seconds_per_step: float  # of one vehicle in the batch

    def errors(self) -> dict[str, dict[str, float]]:
        result = {}
        for name in CHANNELS:
            truth = self.logged[name][self.scored].astype(float)
            square = np.mean((self.flown[name][self.scored] - truth) ** 2)
            result[name] = {"r2": float(1 - square / truth.var()), "rms": float(np.sqrt(square))}
        return result


def replay_commands(data: Source, surrogate: Source | None, episodes: int = 100) -> Comparison:
    """Give the logged commands to a forward model, or with None to the physics again."""
    flights = _held_out(data, episodes)
    env, actions = _env(flights, surrogate=surrogate), flights["action"].values
    script = iter(actions.transpose(1, 0, 2)[1:])
    return _fly(env, flights, lambda _: next(script))


def follow_flights(data: Source, inverse: Source, episodes: int = 100) -> Comparison:
    """Ask an inverse model for the logged responses, and fly its commands in the physics."""
    flights = _held_out(data, episodes)
    env = _env(flights)
    pilot = controller(inverse, env, flight=flights)
    return _fly(env, flights, pilot)


def _held_out(data: Source, episodes: int) -> Any:
    dataset = flaplog.open(data)
    chosen = np.flatnonzero(dataset["split"].values == "test")[:episodes]
    if not len(chosen):
        raise ValueError(f"{data} has no test episode: it needs at least ten episodes")
    return dataset.isel(episode=chosen).load()


def _env(flights: Any, **keywords: Any) -> VectorEnv:
    period = flights.attrs["sample_period"]
    keywords |= {"vehicle": flights.attrs["vehicle"], "mount": flights.attrs["config"]["mount"]}
    clock = {"sample_rate": 1 / period, "duration": (flights.sizes["step"] - 1) * period}
    return VectorEnv("FlapKAD-v0", flights.sizes["episode"], **clock, **keywords)


def _fly(env: VectorEnv, flights: Any, act: Act) -> Comparison:
    core, rows = env.core, flights.sizes["step"]
    seen = np.full((core.size, rows, len(env.observation_names)), np.nan, np.float32)
    scored = np.zeros((core.size, rows), bool)

    def watch(row: int) -> None:
        seen[:, row] = core.observations

    began, row = time.perf_counter(), 1
    for row, (flying, _) in enumerate(steps(core, act, flights["seed"].values, watch=watch), 1):
        scored[:, row] = flying
    seconds = (time.perf_counter() - began) / (row * core.size)
    scored &= flights["valid"].values
    scored[:, : round(core.engine.sample_rate / env.vehicle.stroke.frequency)] = False
    return Comparison(
        np.arange(rows) * env.sample_period,
        {name: flights[name].values for name in CHANNELS},
        {name: seen[..., env.observation_names.index(name)] for name in CHANNELS},
        scored,
        seconds,
    )

"""Score a forward and an inverse model in the loop: each by itself, and both together."""

from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import NDArray

import flaplog
from flapenv.control.flying import Act, Flights, fly
from flapenv.controllers import controller
from flapenv.evaluation.feedback import FIRST_SEED, compare
from flapenv.make import VectorEnv
from surrogates.data import KINEMATICS, RESPONSE

Source = str | PathLike[str]
Series = dict[str, NDArray[Any]]
CHANNELS = (*KINEMATICS, *RESPONSE)


@dataclass(frozen=True)
class Comparison:
    """True flights beside the same ones flown with a model: (episodes, rows) by channel."""

    time: NDArray[Any]
    logged: Series
    flown: Series
    scored: NDArray[np.bool_]  # the rows that both have, from the second wingbeat on

    def against(self, other: "Comparison") -> "Comparison":
        """These flights, with what the other flew as their truth."""
        return Comparison(
            self.time,
            {name: other.flown[name] for name in CHANNELS},
            self.flown,
            self.scored & other.scored,
        )

    def errors(self) -> dict[str, dict[str, float]]:
        result = {}
        for name in CHANNELS:
            if not self.scored.any():
                result[name] = {"r2": np.nan, "rms": np.nan}
                continue
            truth = self.logged[name][self.scored].astype(float)
            square = np.mean((self.flown[name][self.scored] - truth) ** 2)
            result[name] = {"r2": float(1 - square / truth.var()), "rms": float(np.sqrt(square))}
        return result


@dataclass(frozen=True)
class ClosedLoop:
    """One controller in the physics and on a surrogate, from the same seeds."""

    traces: Comparison
    physics: Flights
    surrogate: Flights

    def agreement(self) -> dict[str, Any]:
        return compare(self.physics, self.surrogate)


def close_the_loop(pilot: Source, surrogate: Source, episodes: int) -> ClosedLoop:
    """Fly FlapKAD-v0 from seeds that no dataset holds."""
    envs = [VectorEnv("FlapKAD-v0", episodes, surrogate=s) for s in (None, surrogate)]
    (true, physics), (own, learned) = (
        _fly(env, controller(pilot, env), FIRST_SEED) for env in envs
    )
    return ClosedLoop(_beside(envs[0], true, own), physics, learned)


def replay_commands(data: Source, surrogate: Source | None, episodes: int = 100) -> Comparison:
    """Give the logged commands to a forward model, or with None to the physics again."""
    flights = _held_out(data, episodes)
    env, actions = _env(flights, surrogate=surrogate), flights["action"].values
    script = iter(actions.transpose(1, 0, 2)[1:])
    return _fly_again(env, flights, lambda _: next(script))


def follow_flights(
    data: Source, inverse: Source, episodes: int = 100, surrogate: Source | None = None
) -> Comparison:
    """Ask an inverse model for the logged responses, and fly it in the physics or on a model."""
    flights = _held_out(data, episodes)
    env = _env(flights, surrogate=surrogate)
    pilot = controller(inverse, env, flight=flights)
    return _fly_again(env, flights, pilot)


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


def _fly(env: VectorEnv, act: Act, seeds: Any) -> tuple[Series, Flights]:
    """The observations, which are NaN in the rows that an episode did not fly."""
    core, names = env.core, env.observation_names
    seen = np.full((len(names), core.size, core.sample_limit + 1), np.nan, np.float32)

    def watch(row: int) -> None:
        seen[..., row] = np.where(core.engine.clock == row, core.observations.T, np.nan)

    flights = fly(core, act, seeds, watch=watch)
    return dict(zip(names, seen, strict=True)), flights


def _fly_again(env: VectorEnv, flights: Any, act: Act) -> Comparison:
    logged = {name: flights[name].where(flights["valid"]).values for name in CHANNELS}
    return _beside(env, logged, _fly(env, act, flights["seed"].values)[0])


def _beside(env: VectorEnv, true: Series, flown: Series) -> Comparison:
    scored = np.isfinite(true[CHANNELS[0]] + flown[CHANNELS[0]])
    scored[:, : round(env.core.engine.sample_rate / env.vehicle.stroke.frequency)] = False
    return Comparison(np.arange(scored.shape[1]) * env.sample_period, true, flown, scored)

"""Refuse an env that a dynamics model has learned nothing about."""

from flapenv.envs.options import Randomization, Wind
from surrogates.stepwise.dynamics import DynamicsDescription


def check_conditions(
    about: DynamicsDescription, source: str, mount: str, wind: Wind, randomize: Randomization
) -> None:
    if mount not in about.mounts:
        raise ValueError(
            f"{source} has learned the {' and the '.join(about.mounts)} mount, not the {mount} "
            f"one: train a model on flights from collect --explore TASK --mount {mount}"
        )
    if (wind.gust_speed or wind.turbulence) and not about.gusts:
        raise ValueError(
            f"{source} has learned only steady wind, so it cannot follow gusts or turbulence: "
            "train a model on flights from collect --explore TASK"
        )
    for name, (low, high) in zip(Randomization.model_fields, randomize.factors(), strict=True):
        least, most = about.randomize.get(name, (1.0, 1.0))
        if low < least - 1e-9 or high > most + 1e-9:
            raise ValueError(
                f"{source} has learned {name} at {least:g} to {most:g} times the nominal, and "
                f"randomize= asks for {low:g} to {high:g}: train a model on flights from "
                "collect --explore TASK --randomize"
            )

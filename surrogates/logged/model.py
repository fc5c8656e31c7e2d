"""A rigid body whose specific force and angular acceleration are a short sum of fitted terms.

Gravity and kinematics are exact. Each command acts through a first-order lag.
"""

from typing import Annotated, Any, Literal

import numpy as np
import scipy  # which loads `signal`, a slow import, only when it is used
import torch
from pydantic import Field

from surrogates.logged.logs import (
    HORIZONS_S,
    MAX_COMMANDS,
    MIN_RATE_HZ,
    PAST_S,
    Doubles,
    Stretch,
    rows_in,
    thinning,
)
from surrogates.stepwise.base import Stepwise, StepwiseDescription

RESPONSES = (
    *(f"specific_force_{axis}" for axis in "xyz"),
    *(f"angular_acceleration_{axis}" for axis in "xyz"),
)
KNEE = 0.5  # m/s, our choice: below this the effect of a speed is quadratic, and above it linear
MEMORIES_S = (1.0, 4.0)  # of the running means of what the terms miss, such as a battery's sag


def terms(velocity: Any, spin: Any, commands: Any) -> Any:
    """(n, terms) from the velocity through the air and the spin, in body axes, and the lagged
    commands less their means. It is plain NumPy, which the engine traces as it stands.
    """
    speeds = np.sqrt(velocity * velocity + KNEE * KNEE) - KNEE
    products = (velocity[:, :, None] * commands[:, None]).reshape(len(velocity), -1)
    one = np.ones((len(velocity), 1))
    return np.concatenate([one, velocity, spin, commands, speeds, products], axis=1)


def term_names(commands: tuple[str, ...]) -> list[str]:
    velocity, spin, speeds = (
        [f"{name}_{axis}" for axis in "xyz"] for name in ("velocity", "angular_velocity", "speed")
    )
    products = [f"{along} * {command}" for along in velocity for command in commands]
    return ["1", *velocity, *spin, *commands, *speeds, *products]


def lagged(commands: Doubles, lags: Doubles, period: float) -> Doubles:
    """(rows - 1, commands): what each lag gives, averaged as a second difference of rows does."""
    ends = np.column_stack(
        [
            scipy.signal.lfilter([1 - keep], [1, -keep], column, zi=[keep * column[0]])[0]
            for column, keep in zip(commands.T, np.exp(-period / lags), strict=True)
        ]
    )
    means = commands - np.diff(ends, axis=0, prepend=commands[:1]) * lags / period
    return np.asarray((commands[1:] + commands[:-1]) / 2 - np.diff(means, axis=0) * lags / period)


class LoggedDescription(StepwiseDescription, frozen=True):
    """`width` counts the terms, and `vehicle` holds only the commands' names and their trim."""

    kind: Literal["logged dynamics"] = "logged dynamics"
    sample_period: float = Field(ge=1e-6, le=1.0001 / MIN_RATE_HZ)
    commands: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_COMMANDS)]
    ranges: dict[str, tuple[float, float]]  # the robot's own numbers for -1 and 1
    fitted_to: tuple[str, ...]  # the `digest` of each stretch

    @property
    def period(self) -> float:
        """Of the rows that it was fitted to."""
        return self.sample_period * thinning(self.sample_period)


class LoggedDynamics(Stepwise):
    """Give it to an env as `surrogate=`. `numbers` has its arrays by name.

    `weights` (6, terms), `lags` and `mean_commands` are the dynamics. They hold while the velocity,
    the spin and the lagged commands along `directions` stay within `bounds`. `disturbance` serves
    only forecasts, and `ridge_K` is the baseline for horizon K.
    """

    description: LoggedDescription

    def __init__(self, description: LoggedDescription) -> None:
        super().__init__()
        self.description, period = description, description.period
        count, past = len(description.commands), rows_in(PAST_S, period)
        shapes = {
            "weights": (6, len(term_names(description.commands))),
            "lags": (count,),
            "mean_commands": (count,),
            "directions": (count, count),
            "bounds": (2, 6 + count),
            "disturbance": (6 * (past + len(MEMORIES_S)), 6),
        }
        for k, seconds in enumerate(HORIZONS_S):
            shapes[f"ridge_{k}"] = (1 + (6 + count) * past + count * rows_in(seconds, period), 6)
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))

    @property
    def numbers(self) -> dict[str, Doubles]:
        """Views, through which they can also be written."""
        return {name: values.numpy() for name, values in self.named_buffers()}

    def blank(self, count: int) -> dict[str, torch.Tensor]:
        raise ValueError(
            "a model of logged flights is no network, and has no ONNX form: its metrics.json "
            "lists every coefficient"
        )

    def felt(self, stretch: Stretch) -> Doubles:
        """(rows - 1, commands), as `terms` takes them."""
        own = self.numbers
        return lagged(stretch.commands - own["mean_commands"], own["lags"], stretch.period)

"""The settings with which each task is learned."""

from typing import Annotated, Literal

from pydantic import Field

from flapenv import checks
from flapenv.make import TASKS
from flapenv.vehicles.schema import Description, NonNegative, Positive

SHORT_NAMES = {task.removeprefix("Flap").removesuffix("-v0").lower(): task for task in TASKS}
Fraction = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=65_536)]


class Recipe(Description):
    """The defaults are PPO's for hover."""

    algorithm: Literal["ppo", "sac"] = "ppo"
    steps: Annotated[int, Field(ge=1)] = 1_000_000  # the budget, unless one is given
    num_envs: Count = 256
    rollout_steps: Count = 32  # of each env, between updates
    batch_size: Annotated[Count, Field(ge=2)] = 1024
    passes: Count = 2  # each step is learned from this many times
    width: Annotated[int, Field(ge=1, le=1024)] = 64
    learning_rate: Positive = 2e-3  # falls to zero over the budget
    gamma: Fraction = 0.97
    gae_lambda: Fraction = 0.85
    noise: tuple[Positive, Positive] = (0.4, 0.08)  # PPO's exploration: first, and the most at last
    precision: NonNegative = 2.0  # the weight of a reward that stays steep down to zero error
    calm: NonNegative = 0.2  # the weight of a cost on the squared change of the action


_SIGNAL = {"precision": 1.0, "steps": 2_000_000}
_PPO: dict[str, dict[str, object]] = {
    "FlapHover-v0": {},
    "FlapCruise-v0": {"gamma": 0.9, "gae_lambda": 0.8, "steps": 2_000_000},
    "FlapTrack-v0": {"steps": 2_000_000},
    "FlapKAD-v0": _SIGNAL | {"gamma": 0.98},
    "FlapForce-v0": _SIGNAL | {"gamma": 0.9},
}
_SAC = {"num_envs": 32, "rollout_steps": 8, "batch_size": 256, "passes": 8, "steps": 300_000}


def task_id(name: str) -> str:
    """From "FlapHover-v0" or "hover", in any letter case."""
    known = SHORT_NAMES | {task.lower(): task for task in TASKS}
    return known.get(str(name).lower()) or checks.one_of("task", name, [*SHORT_NAMES, *TASKS])


def recipe_for(task: str, algorithm: str) -> Recipe:
    sac = checks.one_of("algorithm", algorithm, ("ppo", "sac")) == "sac"
    return Recipe.parse({"algorithm": algorithm} | _PPO[task] | (_SAC if sac else {}), "recipe")

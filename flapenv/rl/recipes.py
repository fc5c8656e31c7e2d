"""The settings with which each task is learned."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from flapenv import checks
from flapenv.envs.core import BatchedEnv
from flapenv.make import TASKS
from flapenv.rl.cost_to_go import cost_to_go
from flapenv.tasks.traceable import is_traceable
from flapenv.vehicles.schema import NonNegative, Positive, Settings

FALL_STEPS = 6.0  # env steps in the root of wing length over g, up to which a recipe holds as it is
LONGEST = 2.5  # times a recipe's own steps
Fraction = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=65_536)]


class Recipe(Settings):
    """How a policy is trained. The defaults are PPO's for a hoverer.

    Attributes:
        algorithm: "ppo", "sac" or "bptt".
        steps: The budget in env steps, unless one is given.
        num_envs: The size of the batch.
        rollout_steps: Of each env, between updates.
        batch_size: Steps in one update.
        passes: Each step is learned from this many times.
        width: Of the network's layers.
        learning_rate: It falls to zero over the budget.
        gamma: The discount. A vehicle that beats fast for its size looks more steps ahead.
        gae_lambda: Of the advantage's estimate.
        noise: PPO's exploration: at first, and the most at last.
        precision: The weight of a reward that stays steep down to zero error.
        calm: The weight of a cost on the squared change of the action.
        restraint: Likewise on the squared action, or its departure from the nominal stroke.
        strictness: The weight of a cost that rises steeply with the error.
        momentum: What a forward flier's airspeed is worth, in steps of reward. Without it, a policy
            for FlapKAD-v0 glides until it stalls. A forward model has no airspeed, and gets none.
    """

    algorithm: Literal["ppo", "sac", "bptt"] = "ppo"
    steps: Annotated[int, Field(ge=1)] = 2_000_000
    num_envs: Count = 256
    rollout_steps: Count = 32
    batch_size: Annotated[Count, Field(ge=2)] = 1024
    passes: Count = 2
    width: Annotated[int, Field(ge=1, le=1024)] = 64
    learning_rate: Positive = 2e-3
    gamma: Fraction = 0.97
    gae_lambda: Fraction = 0.85
    noise: tuple[Positive, Positive] = (0.4, 0.08)
    precision: NonNegative = 2.0
    calm: NonNegative = 0.2
    restraint: NonNegative = 0.0
    strictness: NonNegative = 0.0
    momentum: NonNegative = 0.0


# Without restraint, some seeds spend twice the energy on smoothing the ride.
_CRUISE = {"gamma": 0.9, "gae_lambda": 0.8, "restraint": 0.1, "steps": 1_200_000}
_PPO: dict[str, Mapping[str, object]] = {
    "FlapHover-v0": {"steps": 1_000_000},
    "FlapCruise-v0": _CRUISE,
    "FlapTrack-v0": {},
    "FlapAttitude-v0": {"steps": 800_000},
    # Without momentum it glides, which is smoother, until it stalls.
    "FlapKAD-v0": {"gamma": 0.96, "noise": (0.2, 0.05), "precision": 0.0, "restraint": 0.2}
    | {"momentum": 1000.0, "strictness": 0.2},
    # Noise on a wing's angles makes far more force than the reference asks for.
    "FlapForce-v0": {
        "gamma": 0.8,
        "gae_lambda": 0.7,
        "learning_rate": 5e-4,
        "noise": (0.05, 0.01),
        "precision": 1.0,
        "calm": 5.0,
        "steps": 1_000_000,
    },
}
# A user's reward is taken as it is, and may come late.
_OWN = {"gamma": 0.98, "gae_lambda": 0.9, "precision": 0.0, "calm": 0.05}
# Tuned on hover.
_SAC = {"algorithm": "sac", "steps": 200_000, "learning_rate": 2e-3, "calm": 0.2}
_SAC |= {"num_envs": 32, "rollout_steps": 8, "batch_size": 256, "passes": 8}
_BPTT = {"algorithm": "bptt", "steps": 40_000, "learning_rate": 5e-3, "noise": (0.1, 0.02)}
_BPTT |= {"num_envs": 32, "rollout_steps": 24}
_GUIDED_STEPS = 8  # of its horizon, if a cost to go stands for the rest
_ALGORITHMS: dict[str, Mapping[str, object]] = {"ppo": {}, "sac": _SAC, "bptt": _BPTT}


def has_airspeed(core: BatchedEnv) -> bool:
    """Whether the physics gives what `momentum` pays for. A forward model does not."""
    return not {"velocity", "position"} & {*core.engine.backend.absent}


def recipe_for(core: BatchedEnv, algorithm: str) -> Recipe:
    """The recipe for a batch's task. One that keeps a built-in reward gets that reward's."""
    task = core.task
    own = _ALGORITHMS[checks.one_of("algorithm", algorithm, _ALGORITHMS)]
    settings: Mapping[str, object] = _OWN
    for name, kind in TASKS.items():
        if isinstance(task, kind) and is_traceable(task, "reward"):
            by_stroke = task.setup.action == "wingbeat" and task.action == "angles"
            settings = _CRUISE if by_stroke else _PPO[name]
    recipe = Recipe.parse({**settings, **own}, "recipe")
    if not has_airspeed(core):
        recipe = recipe.replace(momentum=0.0)
    if task.setup.mount == "fixed" or settings is _PPO["FlapKAD-v0"]:
        return recipe
    # A vehicle that takes more steps to fall its wing's length must look more steps ahead.
    fall = math.sqrt(task.setup.vehicle.wing.length / 9.81) / task.setup.dt
    slower = max(1.0, fall / FALL_STEPS)
    discounts = {name: getattr(recipe, name) ** (1 / slower) for name in ("gamma", "gae_lambda")}
    if algorithm == "bptt":
        horizon = _GUIDED_STEPS if cost_to_go(core) else recipe.rollout_steps
        discounts["rollout_steps"] = round(horizon * min(slower, LONGEST))
    return recipe.replace(steps=round(recipe.steps * min(slower, LONGEST)), **discounts)

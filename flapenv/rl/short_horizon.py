"""Learn by gradients through flight: backpropagation through time, over a short horizon.

This is the actor of Xu et al. 2022 (arXiv:2204.07137), with their optimiser. Their critic is left
out, since on our tasks it only slowed the learning.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from flapenv.control.flying import TRAINING_SEEDS, tolerance
from flapenv.envs.core import Core
from flapenv.gradients.stepping import Stepping
from flapenv.rl.practice import Practice, describe_policy
from flapenv.rl.recipes import Recipe
from flapenv.tasks.running import END, ERROR, REWARD, TERMS
from surrogates.checkpoint import copy_tensors
from surrogates.stepwise.policy import LAYERS, PolicyNetwork

ADAPTING_SHARE = 0.3  # of the budget, after which the normalisation is fixed
EPISODE_SHARE = 0.3  # of the other learners' episodes: its few envs must still see many starts
PRECISION_SHARE = 0.1  # of the recipe's weight, for the logarithm of the error
_USED = (
    *("algorithm", "steps", "num_envs", "rollout_steps", "width", "learning_rate", "gamma"),
    *("noise", "precision", "calm", "restraint"),
)


def refuse_unused(fields: Iterable[str]) -> None:
    for name in fields:
        if name.lower() not in _USED:
            raise ValueError(
                f"bptt has no use for the recipe's {name}: it takes {', '.join(_USED)}"
            )


class ShortHorizon:
    """It has the methods of `Learner`."""

    def __init__(self, core: Core, recipe: Recipe, seed: int) -> None:
        self._core, self._recipe, self._seed, self._step = core, recipe, seed, Stepping(core)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._network = network = PolicyNetwork(describe_policy(core, recipe))
        self._practice = Practice(core, network, recipe)
        steps = np.ceil(EPISODE_SHARE * core.engine.get("sample_limit") / core.step_samples)
        core.engine.set("sample_limit", steps * core.step_samples)
        self._centre = torch.from_numpy(self._practice.centre).float()
        with torch.no_grad():  # it begins in trim
            network.get_parameter(f"layers.{LAYERS}.weight").mul_(0.01)
            network.get_parameter(f"layers.{LAYERS}.bias").copy_(self._centre)
        self._optimiser = torch.optim.Adam(network.parameters(), betas=(0.7, 0.95))
        self._begin(0)

    def _begin(self, steps: int) -> None:
        """New episodes, whose seeds no other run and no evaluation shares."""
        core, random = self._core, np.random.default_rng([self._seed, steps])
        self.steps, self._reward = steps, math.nan
        self._random = torch.Generator().manual_seed(int(random.integers(2**32)))
        first = TRAINING_SEEDS + int(random.integers(TRAINING_SEEDS))
        core.reset(core.everyone, first + np.arange(core.size))
        self._carried = self._fresh()

    def _fresh(self) -> list[Tensor]:
        """What passes from step to step, at the start of an episode."""
        core, network = self._core, self._network
        observations = torch.from_numpy(core.observations.copy())
        features, state = network.features(observations, network.blank(core.size)["state"])
        return [features, state, self._centre.repeat(core.size, 1), self._step.cut()]

    def advance(self, share: float) -> None:
        """One horizon and its update, with the schedules at this share of the budget."""
        recipe, (first, last) = self._recipe, self._recipe.noise
        features, outputs, before, scores = self._fly(first * (last / first) ** share)
        ended, weights = scores[..., END] != 0, torch.ones(scores.shape[:2])
        for k in range(1, len(weights)):
            weights[k] = torch.where(ended[k - 1], 1.0, recipe.gamma * weights[k - 1])
        # A reward is flat far from the target, where its logarithm is still steep.
        costs = -scores[..., TERMS:].clamp(min=1e-12).log().mean(2)
        errors = scores[..., ERROR] / tolerance(self._core)
        costs = costs + PRECISION_SHARE * recipe.precision * torch.log1p(2 * errors)
        costs = costs + recipe.calm * (outputs - before).square().sum(2)
        costs = costs + recipe.restraint * (outputs - self._centre).square().sum(2)
        costs = costs + (outputs.abs() - 1).relu().square().sum(2)  # beyond, nothing leads back
        self._optimiser.zero_grad()
        torch.autograd.backward((weights * costs).mean())
        # One flight that is about to tumble can outweigh all others, many times over.
        size = torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        if size.isfinite():
            self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 - share)
            self._optimiser.step()
        if share < ADAPTING_SHARE:
            self._practice.adapt(features.detach().flatten(0, 1).numpy())
        self.steps += ended.numel()
        self._reward = scores[..., REWARD].mean().item()

    def _fly(self, noise: float) -> list[Tensor]:
        """(steps, envs, ...): the features, the outputs, those of the step before, the scores."""
        core, network, carried, steps = self._core, self._network, self._carried, []
        for _ in range(self._recipe.rollout_steps):
            features, state, before, link = carried
            outputs = network.outputs(features)
            shaken = outputs + noise * torch.randn(outputs.shape, generator=self._random)
            link, observations, scores = self._step(link, network.to_action(shaken, state))
            steps.append((features, outputs, before, scores))
            carried = [*network.features(observations, state), outputs, link]
            if (ended := core.ended).any():
                core.reset(ended)
                pairs = zip(self._fresh(), carried, strict=True)
                carried = [torch.where(torch.from_numpy(ended[:, None]), *pair) for pair in pairs]
        self._carried = [each.detach() for each in carried]
        return [torch.stack(each) for each in zip(*steps, strict=True)]

    def recent_return(self) -> float:
        """The env's own, a step, over the last horizon."""
        return self._reward

    def policy(self) -> PolicyNetwork:
        return self._network

    def state(self) -> dict[str, Tensor]:
        """The live tensors of all that is learned."""
        seen = self._practice.statistics
        kept = {"seen.mean": torch.from_numpy(seen.mean), "seen.var": torch.from_numpy(seen.var)}
        return self._network.state_dict() | kept

    def restore(self, tensors: dict[str, Tensor], steps: int) -> None:
        copy_tensors(tensors, self.state())
        seen = self._practice.statistics
        seen.count = max(float(steps), seen.count)
        self._begin(steps)

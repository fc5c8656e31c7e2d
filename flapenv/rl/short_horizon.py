"""Learn by gradients through flight: backpropagation through time, over a short horizon.

This is the actor of Xu et al. 2022 (arXiv:2204.07137), with their optimiser. Their critic is left
out, since on our tasks it only slowed the learning. A hoverer has `cost_to_go` in its place.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from flapenv.control.flying import TRAINING_SEEDS, tolerance
from flapenv.envs.core import BatchedEnv
from flapenv.gradients.stepping import stepping
from flapenv.rl.cost_to_go import cost_to_go
from flapenv.rl.description import describe_policy
from flapenv.rl.recipes import Recipe
from flapenv.rl.wrapper import TrainingWrapper
from flapenv.tasks.evaluator import END, ERROR, REWARD, TERMS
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


def _without_outliers(gradients: Tensor | None) -> Tensor | None:
    """Each env's gradient, cut down to the size of the median one.

    A wing that strikes its stop, or a flight about to tumble, can outweigh all others many times.
    """
    if gradients is None or not gradients.any():
        return gradients
    sizes = gradients.norm(dim=1, keepdim=True)
    return gradients.mul((sizes[sizes > 0].median() / sizes).clamp(max=1))


class _Carried(NamedTuple):
    """What passes from one step to the next."""

    features: Tensor
    state: Tensor  # the policy's memory
    outputs: Tensor  # of the step before
    link: Tensor  # to the envs' state, for gradients


class _Horizon(NamedTuple):
    """Each is (steps, envs, ...)."""

    features: Tensor
    outputs: Tensor
    previous_outputs: Tensor
    scores: Tensor
    observations: Tensor  # that follow each step


class ShortHorizon:
    """The learner of `bptt`, with the methods of `Learner`."""

    def __init__(self, core: BatchedEnv, recipe: Recipe, seed: int) -> None:
        self._core = core
        self._recipe = recipe
        self._seed = seed
        self._step = stepping(core)
        self._cost_to_go = cost_to_go(core)
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            self._network = network = PolicyNetwork(describe_policy(core, recipe))
        self._wrapper = TrainingWrapper(core, network, recipe)
        steps = np.ceil(EPISODE_SHARE * core.engine.get("sample_limit") / core.step_samples)
        core.engine.set("sample_limit", steps * core.step_samples)
        self._centre = torch.from_numpy(self._wrapper.centre).float()
        with torch.no_grad():  # it begins in trim
            network.get_parameter(f"layers.{LAYERS}.weight").mul_(0.01)
            network.get_parameter(f"layers.{LAYERS}.bias").copy_(self._centre)
        self._optimiser = torch.optim.Adam(network.parameters(), betas=(0.7, 0.95))
        self._begin(0)

    def _begin(self, steps: int) -> None:
        """Start new episodes, whose seeds no other run and no evaluation shares."""
        core = self._core
        random = np.random.default_rng([self._seed, steps])
        self.steps = steps
        self._reward = math.nan
        self._random = torch.Generator().manual_seed(int(random.integers(2**32)))
        first = TRAINING_SEEDS + int(random.integers(TRAINING_SEEDS))
        core.reset(core.everyone, first + np.arange(core.size))
        self._carried = self._fresh()

    def _fresh(self) -> _Carried:
        """What is carried into the first step of an episode."""
        core = self._core
        network = self._network
        observations = torch.from_numpy(core.observations.copy())
        features, state = network.features(observations, network.blank(core.size)["state"])
        return _Carried(features, state, self._centre.repeat(core.size, 1), self._step.cut())

    def advance(self, share: float) -> None:
        """Fly one horizon and learn from it, with the schedules at this share of the budget."""
        recipe = self._recipe
        first, last = recipe.noise
        noise = first * (last / first) ** share
        features, outputs, before, scores, observations = self._fly(noise)
        ended = scores[..., END] != 0
        weights = torch.ones(scores.shape[:2])
        for k in range(1, len(weights)):
            weights[k] = torch.where(ended[k - 1], 1.0, recipe.gamma * weights[k - 1])
        # A reward is flat far from the target, where its logarithm is still steep.
        costs = -scores[..., TERMS:].clamp(min=1e-12).log().mean(2)
        errors = scores[..., ERROR] / tolerance(self._core)
        costs = costs + PRECISION_SHARE * recipe.precision * torch.log1p(2 * errors)
        costs = costs + recipe.calm * (outputs - before).square().sum(2)
        costs = costs + recipe.restraint * (outputs - self._centre).square().sum(2)
        costs = costs + (outputs.abs() - 1).relu().square().sum(2)  # beyond, nothing leads back
        if self._cost_to_go:
            unbroken = ~ended[-self._cost_to_go.beat_steps :].any(0)
            costs[-1] += len(costs) * unbroken * self._cost_to_go(observations).log1p()
        self._optimiser.zero_grad()
        torch.autograd.backward((weights * costs).mean())
        size = torch.nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        if size.isfinite():
            self._optimiser.param_groups[0]["lr"] = recipe.learning_rate * (1 - share)
            self._optimiser.step()
        if share < ADAPTING_SHARE:
            self._wrapper.adapt(features.detach().flatten(0, 1).numpy())
        self.steps += ended.numel()
        self._reward = scores[..., REWARD].mean().item()

    def _fly(self, noise: float) -> _Horizon:
        core = self._core
        network = self._network
        carried = self._carried
        steps = []
        for _ in range(self._recipe.rollout_steps):
            outputs = network.outputs(carried.features)
            noisy = outputs + noise * torch.randn(outputs.shape, generator=self._random)
            actions = network.to_action(noisy, carried.state)
            link, observations, scores = self._step(carried.link, actions)
            for each in (actions, link):
                each.register_hook(_without_outliers)  # type: ignore[no-untyped-call]
            steps.append((carried.features, outputs, carried.outputs, scores, observations))
            features, state = network.features(observations, carried.state)
            carried = _Carried(features, state, outputs, link)
            ended = core.ended
            if ended.any():
                core.reset(ended)
                restarted = torch.from_numpy(ended[:, None])
                pairs = zip(self._fresh(), carried, strict=True)
                carried = _Carried(*(torch.where(restarted, fresh, old) for fresh, old in pairs))
        self._carried = _Carried(*(each.detach() for each in carried))
        return _Horizon(*(torch.stack(each) for each in zip(*steps, strict=True)))

    def recent_return(self) -> float:
        """The env's own reward for a step, over the last horizon."""
        return self._reward

    def policy(self) -> PolicyNetwork:
        return self._network

    def state(self) -> dict[str, Tensor]:
        """The live tensors of all that is learned."""
        seen = self._wrapper.statistics
        kept = {"seen.mean": torch.from_numpy(seen.mean), "seen.var": torch.from_numpy(seen.var)}
        return self._network.state_dict() | kept

    def restore(self, tensors: dict[str, Tensor], steps: int) -> None:
        copy_tensors(tensors, self.state())
        seen = self._wrapper.statistics
        seen.count = max(float(steps), seen.count)
        self._begin(steps)

import gymnasium as gym
import numpy as np
import pytest
import torch

import flapenv
import flapenv.rl
from flapenv.control.flying import fly
from flapenv.gradients.stepping import Stepping
from flapenv.make import build
from flapenv.rl.cost_to_go import cost_to_go
from flapenv.rl.recipes import recipe_for
from flapenv.rl.short_horizon import ShortHorizon
from flapenv.tasks.evaluator import REWARD


def test_rewards_and_observations_have_the_env_s_own_slopes():
    core, random = build("FlapHover-v0", 4), np.random.default_rng(0)
    step, weights = Stepping(core), torch.tensor(random.normal(size=core.observations.shape[1]))
    actions, direction = torch.tensor(0.1 * random.normal(size=(2, 6, 4, 11))).float()

    def flown(series):
        core.reset(core.everyone, np.arange(4))
        link, rewards = step.cut(), 0
        for action in series:
            link, observations, scores = step(link, action)
            rewards = rewards + scores[:, REWARD]
        return rewards, observations.double() @ weights

    up, down = (flown(actions + sign * 0.002 * direction) for sign in (1, -1))
    for k, output in enumerate(flown(actions.requires_grad_())):
        (gradient,) = torch.autograd.grad(output.sum(), actions, retain_graph=True)
        slopes, truth = (gradient * direction).sum((0, 2)), (up[k] - down[k]) / 0.004
        assert (slopes - truth).norm() < 0.01 * truth.norm()


def test_an_interrupted_run_learns_to_hover_and_is_flown_like_any_policy(tmp_path, monkeypatch):
    advance = ShortHorizon.advance

    def interrupted(learner, share):
        if learner.steps > 5000:
            raise KeyboardInterrupt
        advance(learner, share)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ShortHorizon, "advance", interrupted)
        flapenv.rl.train("hover", tmp_path, algorithm="bptt", steps=20_000, duration=5)
    assert flapenv.rl.train("hover", tmp_path, resume=True)["algorithm"] == "bptt"
    envs = gym.make_vec("FlapHover-v0", 32, duration=5)
    assert fly(envs.unwrapped.core, flapenv.controller(tmp_path, envs), 0).succeeded.mean() > 0.9


def test_the_cost_to_go_knows_that_a_lean_towards_the_goal_helps_at_any_heading():
    core = build("FlapHover-v0", 1)
    cost, names = cost_to_go(core), core.observation_names

    def of(**errors):
        return cost(torch.tensor([[[errors.get(name, 0.0) for name in names]]] * 2)).item()

    length = core.engine.vehicles[0].wing.length
    assert of() < 0.01 and 0.3 < of(position_error_x=length) < 3
    for heading, ahead in ((0.0, "position_error_x"), (np.pi / 2, "position_error_y")):
        # Ahead of the goal, a nose that is up pulls it back.
        up, down = (of(rotation_y=x, rotation_z=heading, **{ahead: length}) for x in (-0.1, 0.1))
        assert up < down - 0.1
    assert cost_to_go(build("FlapCruise-v0", 1)) is None


def test_one_wild_flight_does_not_decide_a_step_of_learning():
    def learned(wild):
        core = build("FlapHover-v0", 32)
        learner = ShortHorizon(core, recipe_for(core, "bptt"), 0)
        pull_back = learner._step._tape.pull_back
        factors = np.r_[wild, np.ones(31)].astype(np.float32)[:, None]
        learner._step._tape.pull_back = lambda *arguments: factors * pull_back(*arguments)
        learner.advance(0.0)
        return torch.cat([each.grad.flatten() for each in learner.policy().parameters()])

    assert torch.cosine_similarity(learned(1.0), learned(-30.0), 0) > 0.9


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"loop": {"random_delay_ms": 10}}, "use ppo or sac"),
        ({"recipe": {"passes": 3}}, "no use for"),
    ],
)
def test_refusals(tmp_path, keywords, message):
    with pytest.raises(ValueError, match=message):
        flapenv.rl.train("hover", tmp_path / "run", algorithm="bptt", **keywords)
    assert not (tmp_path / "run").exists()

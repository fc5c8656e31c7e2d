"""The training loop, on a network of one weight."""

import math

import pytest
import torch
from torch import nn

from surrogates.budget import Budget
from surrogates.descent import Descent
from surrogates.fitting import fit


@pytest.fixture
def network():
    return nn.ParameterList([torch.zeros(1)])


def towards_one(network):
    return lambda: ((network[0] - 1).square().sum(), 10)


@pytest.mark.parametrize("optimiser", ["adam", "soap"])
def test_without_validation_the_last_weights_are_kept(network, optimiser):
    options = {"epoch": 100, "rate": 0.05, "optimiser": optimiser}
    with torch.no_grad():  # the caller's mode must not matter
        result = fit(network, towards_one(network), None, Budget(steps=200), **options)
    assert (result["steps"], result["windows"], result["epochs"]) == (200, 2000, 20)
    assert network[0].item() == pytest.approx(1, abs=0.02)


def test_the_weights_that_validate_best_are_kept(network):
    errors, seen = iter([math.nan, 3, 1, 2, 2, 2, 2, 2]), []

    def validate():
        assert not network.training and not torch.is_grad_enabled()
        seen.append(network[0].item())
        return next(errors)

    result = fit(network, towards_one(network), validate, Budget(steps=16), epoch=1, rate=0.01)
    assert network[0].item() == seen[2] != seen[-1]
    assert result["val_loss"] == 1
    assert [point["windows"] for point in result["curve"]] == list(range(40, 161, 20))


@pytest.mark.parametrize("validate", [None, lambda: math.nan])
def test_a_run_that_diverges_is_refused(network, validate):
    def loss():
        return network[0].sum() * math.nan, 1

    with pytest.raises(ValueError, match="diverged"):
        fit(network, loss, validate, Budget(steps=3), epoch=1, rate=0.1)
    assert network[0].item() == 0


def test_adam_is_torchs_and_passes_over_unused_weights():
    ours, theirs = (nn.ParameterList([torch.zeros(3), torch.zeros(2)]) for _ in range(2))
    descent, stock = Descent(ours, "adam", clip=False), torch.optim.Adam(theirs, lr=0.1)
    for step in range(5):
        descent.step((ours[0] - step * torch.arange(3)).square().sum(), 0.1)
        stock.zero_grad()
        (theirs[0] - step * torch.arange(3)).square().sum().backward()
        stock.step()
    torch.testing.assert_close(list(ours), list(theirs))

"""Open a checkpoint of any kind."""

import os
from typing import Any

from torch import Tensor

from surrogates import checkpoint
from surrogates.checkpoint import Checkpoint
from surrogates.logged.model import LoggedDescription, LoggedDynamics
from surrogates.stepwise.base import Stepwise, StepwiseDescription
from surrogates.stepwise.control import ControlDescription, ControlNetwork
from surrogates.stepwise.dynamics import DynamicsDescription, DynamicsModel
from surrogates.stepwise.loads import LoadNetwork, LoadsDescription
from surrogates.stepwise.policy import PolicyDescription, PolicyNetwork

_KINDS: dict[str, tuple[type[StepwiseDescription], Any]] = {
    "loads": (LoadsDescription, LoadNetwork),
    "dynamics": (DynamicsDescription, DynamicsModel),
    "logged dynamics": (LoggedDescription, LoggedDynamics),
    "control": (ControlDescription, ControlNetwork),
    "policy": (PolicyDescription, PolicyNetwork),
}


def load_any(folder: str | os.PathLike[str]) -> Checkpoint | Stepwise:
    """A forecaster's `Checkpoint`, a `DynamicsModel`, or another kind's network, on the CPU."""
    return checkpoint.read(folder, _build)


def _build(fields: dict[str, Any], tensors: dict[str, Tensor]) -> Checkpoint | Stepwise:
    if "kind" not in fields:
        return checkpoint.forecaster(fields, tensors)
    if str(fields["kind"]) not in _KINDS:
        raise ValueError(f"this release knows no model of kind {fields['kind']!r}: upgrade flapenv")
    description, build = _KINDS[fields["kind"]]
    network: Stepwise = build(checkpoint.validated(description, fields))
    checkpoint.check_tensors(tensors, {k: tuple(v.shape) for k, v in network.state_dict().items()})
    network.load_state_dict(tensors)
    return network.eval().requires_grad_(False)

"""Any registered sequence network as the learned part of a dynamics model or a control model.

Its contract is a forecaster's: windows (n, WINDOW, inputs) in, and rows (n, horizon, targets) out.
"""

from collections.abc import Mapping
from typing import Annotated

import torch
from pydantic import Field
from torch import nn

from surrogates import models
from surrogates.checkpoint import parameter_count
from surrogates.models.base import Shape
from surrogates.models.harmonics import SHORTEST_BEAT
from surrogates.torch_state import evaluating

WINDOW = 16  # rows: the fewest that a forecaster must be able to read
BATCH = 128  # windows in a step of training
MOST_PARAMETERS = 2**28  # a checkpoint's sizes must not make us allocate more than it could hold
Name = Annotated[str, Field(max_length=40)]
Options = dict[str, Annotated[int, Field(ge=0, le=4096)]]


def backbone_options(name: str, width: int | None) -> dict[str, int]:
    """All of a network's sizes: its own, but for a `width` that is given."""
    options = {} if width is None else {"width": width}
    if name == "beatnet":
        options["beat"] = SHORTEST_BEAT  # a longer beat would not fit in the window
    return models.resolve_options(name, options)


def build_backbone(name: str, shape: Shape, options: Mapping[str, int]) -> nn.Module:
    """Build a network, and refuse one that breaks the contract."""
    with torch.device("meta"):
        count = parameter_count(models.build(name, shape, options))
    if count > MOST_PARAMETERS:
        raise ValueError(f"{name} has {count:,} parameters, over the limit of {MOST_PARAMETERS:,}")
    network = models.build(name, shape, options)
    with evaluating(network):
        rows = network(torch.zeros(2, shape.window, shape.inputs))
    found = tuple(rows.shape) if isinstance(rows, torch.Tensor) else f"a {type(rows).__name__}"
    wanted = (2, shape.horizon, shape.targets)
    if found != wanted:
        raise ValueError(
            f"from windows of shape {(2, shape.window, shape.inputs)}, {name} must give rows of "
            f"shape {wanted}, which is (n, shape.horizon, shape.targets); it gave {found}"
        )
    return network


def peak_rate(network: nn.Module | None, default: float) -> float:
    """The learning rate that a network declares, as a forecaster may."""
    return float(getattr(network, "learning_rate", default))

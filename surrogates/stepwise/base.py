"""What the load model and the control model share: their description, and how they are fitted."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from tqdm import tqdm

from surrogates import checkpoint
from surrogates.fitting import WARM_UP, Budget, Meter
from surrogates.soap import Soap

CHECKS = 8  # validations in a run


class Origin(BaseModel, frozen=True):
    kind: str
    width: int = Field(ge=1, le=1024)
    sample_period: float = Field(gt=0, allow_inf_nan=False)
    vehicle: dict[str, Any]
    config: dict[str, Any] | None  # of the env that made the data


class Stepwise(nn.Module):
    """A network whose `forward` takes one sample of a batch, with the carried state last."""

    description: Origin
    output_names: ClassVar[tuple[str, ...]]

    def blank(self, count: int) -> dict[str, Tensor]:
        """Zeros for each argument of `forward`, by name."""
        raise NotImplementedError

    def save(self, folder: Path, metrics: dict[str, Any]) -> None:
        checkpoint.write(folder, self.description, self.state_dict(), metrics)


def descend(
    network: nn.Module,
    loss: Callable[[], tuple[Tensor, int]],
    validate: Callable[[], float],
    budget: Budget,
    *,
    epoch: int,
    rate: float,
    label: str | None,
) -> dict[str, Any]:
    """Train in place, and keep the best weights. `loss` also gives the rows that it used."""
    optimiser, meter = Soap(network.parameters()), Meter(budget, epoch)
    curve: list[dict[str, float]] = []
    best, lowest, share, checked = None, math.inf, 0.0, 0
    with tqdm(total=100, desc=label, disable=None if label else True, leave=False) as bar:
        while share < 1:
            network.zero_grad()
            value, rows = loss()
            torch.autograd.backward(value)
            meter.windows, meter.steps = meter.windows + rows, meter.steps + 1
            middle = (share + (share := meter.share())) / 2
            if nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
                optimiser.step(rate * min(middle / WARM_UP, (1 - middle) / (1 - WARM_UP)))
            bar.update(int(100 * share) - bar.n)
            if checked < (checked := int(share * CHECKS)):
                with torch.no_grad():
                    error = validate()
                curve.append({"share": share, "val_loss": error})
                if error < lowest:
                    best, lowest = copy.deepcopy(network.state_dict()), error
    if best is None:
        raise ValueError(f"training diverged: try a learning rate under {rate}")
    network.load_state_dict(best)
    return meter.spent() | {"learning_rate": rate, "val_loss": lowest, "curve": curve}

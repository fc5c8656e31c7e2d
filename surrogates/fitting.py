"""The training loop: spend a budget, and keep the weights with the lowest validation MSE."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from tqdm import tqdm

from surrogates.metrics import forecast, mean_square_error
from surrogates.models.base import ClosedForm
from surrogates.soap import Soap
from surrogates.windows import Batch, Windows

OPTIMISERS = ("adam", "soap")
DEFAULT_STEPS = 3000
BATCH_WINDOWS, BATCH_STRETCHES = 32, 4
_CHECKS = 8  # validations in a run
_VAL_WINDOWS, _VAL_STRETCHES = 2048, 200  # so that validating costs a small share of a run
WARM_UP = 0.03


@dataclass(frozen=True)
class Budget:
    """Training ends at the first of these that is reached; with none, after `DEFAULT_STEPS`."""

    seconds: float | None = None
    epochs: float | None = None
    windows: int | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{name} must be a positive number, not {value}")


class Meter:
    """Counts what a run has spent."""

    def __init__(self, budget: Budget, epoch: int) -> None:
        self.budget, self.epoch = budget, epoch
        self.windows = self.steps = 0
        self._wall, self._cpu = time.perf_counter(), time.process_time()

    def spent(self) -> dict[str, float]:
        return {
            "seconds": time.perf_counter() - self._wall,
            "cpu_seconds": time.process_time() - self._cpu,
            "epochs": self.windows / self.epoch,
            "windows": self.windows,
            "steps": self.steps,
        }

    def share(self) -> float:
        spent = self.spent()
        shares = [spent[name] / limit for name, limit in vars(self.budget).items() if limit]
        return min(1.0, max(shares, default=self.steps / DEFAULT_STEPS))

    def draw(self, batches: Iterator[Batch], bar: "tqdm[Any]") -> Iterator[Batch]:
        """Batches until the budget is spent, and always at least one."""
        for batch in batches:
            self.windows += len(batch.targets)
            self.steps += 1
            yield batch
            share = self.share()
            bar.update(int(100 * share) - bar.n)
            if share == 1:
                return


def fit(
    model: nn.Module,
    train: Windows,
    val: Windows,
    budget: Budget,
    *,
    optimiser: str,
    learning_rate: float,
    seed: int,
    device: torch.device,
    label: str | None,
) -> dict[str, Any]:
    """Train in place; return the cost and the validation curve. `label` names a progress bar."""
    limit = _VAL_STRETCHES if val.stretches else _VAL_WINDOWS
    validate = partial(mean_square_error, model, val, device, limit)
    step = None if isinstance(model, ClosedForm) else _stepper(model, optimiser)
    meter = Meter(budget, len(train))
    source = train.shuffled(BATCH_STRETCHES if train.stretches else BATCH_WINDOWS, seed)
    curve: list[dict[str, float]] = []
    best, lowest = None, math.inf

    def check(share: float) -> None:
        nonlocal best, lowest
        error = validate()
        if error < lowest:
            best, lowest = copy.deepcopy(model.state_dict()), error
        if math.isfinite(error):
            curve.append({"share": share, "windows": meter.windows, "val_mse": error})
        model.train()

    shape = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    hidden = None if label else True  # None hides it where standard error is not a terminal
    with tqdm(total=100, desc=label, disable=hidden, leave=False, bar_format=shape) as bar:
        batches = (batch.to(device) for batch in meter.draw(source, bar))
        if isinstance(model, ClosedForm):
            # A second sight of a window tells a closed form nothing.
            model.solve(_first_epoch(batches, meter), validate)
        elif step:
            checked, share = 0, 0.0
            for batch in batches:
                # Linear warm-up and decay, taken at the middle of the step.
                middle = (share + (share := meter.share())) / 2
                step(batch, learning_rate * min(middle / WARM_UP, (1 - middle) / (1 - WARM_UP)))
                if checked < int(share * _CHECKS) < _CHECKS:
                    checked = int(share * _CHECKS)
                    check(share)
        check(1.0)
    if best is None:
        raise ValueError(f"training diverged: try a learning rate under {learning_rate}")
    model.load_state_dict(best)
    model.eval()
    earlier = [point["val_mse"] for point in curve if point["share"] < 0.8]
    return meter.spent() | {
        "val_mse": lowest,
        # The last quarter of the budget still took 2% off the validation error.
        "still_improving": step is not None and lowest < 0.98 * min(earlier, default=math.inf),
        "curve": curve,
    }


def _first_epoch(batches: Iterator[Batch], meter: Meter) -> Iterator[Batch]:
    for batch in batches:
        yield batch
        if meter.windows >= meter.epoch:
            return


def _stepper(model: nn.Module, optimiser: str) -> Callable[[Batch, float], None]:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if optimiser == "soap":
        update = Soap(parameters).step
    else:
        adam = torch.optim.Adam(parameters, fused=True)

        def update(rate: float) -> None:
            adam.param_groups[0]["lr"] = rate
            adam.step()

    def step(batch: Batch, rate: float) -> None:
        for parameter in parameters:
            parameter.grad = None
        torch.autograd.backward(nn.functional.mse_loss(forecast(model, batch), batch.targets))
        if nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
            update(rate)

    return step

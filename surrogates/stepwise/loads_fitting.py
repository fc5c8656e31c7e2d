"""Fit a load model's network: its weights, and the range that it has learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from surrogates.budget import Budget
from surrogates.data import Singles
from surrogates.fitting import fit
from surrogates.stepwise.loads import LoadNetwork
from surrogates.stepwise.loads_spans import Spans, mean_length

BATCH_ROWS = 512  # drawn one by one. A budget counts these alone, and no `Spans`.
# These were chosen on the hummingbird in the flow solver, and the ornithopter in the lattice.
QUIET, NOISY = 0.1, 0.3  # of the residual: the rows' errors between which `Spans` come to count
WEIGHT_DECAY = 25.0  # over the number of rows, and in proportion to the error
MARGIN = 1.25  # by which the model's range is wider than its data's
_VALIDATION_ROWS = 20_000
_RANGE_ROWS = 100_000  # that set the axes of the training range
_OUTLIERS = 2e-5  # share of rows left beyond each end of that range
_ROWS_AT_ONCE = 2**14
_SPREAD = 4.0  # what the first layer sees at the ends of the range


@dataclass(frozen=True)
class LoadEpisode:
    """One episode's training examples.

    Attributes:
        inputs: (rows, 2, inputs).
        residuals: (rows, parts, 6), per unit of density and in each part's own axes.
        first: Earlier rows only fill the memory: their past is unknown.
        to_body: (rows, parts, 6, 6), what each of those loads adds to the force and the moment on
            the whole vehicle, in body axes. The moment is divided by a length, so that it counts as
            a force. None if the data do not give the whole vehicle's.
        shaken: The inputs of other motions, which training takes to have the same residuals.
    """

    inputs: Singles
    residuals: Singles
    first: int = 0
    to_body: Singles | None = None
    shaken: tuple[Singles, ...] = ()


def scored(episodes: Sequence[LoadEpisode]) -> NDArray[np.bool_]:
    """Which of the episodes' rows, end to end, have a known past."""
    return np.concatenate([np.arange(len(e.inputs)) >= e.first for e in episodes])


def fit_loads(
    network: LoadNetwork,
    train: Sequence[LoadEpisode],
    val: Sequence[LoadEpisode],
    budget: Budget,
    *,
    units: Singles,
    resolution: float,
    rate: float,
    label: str | None,
) -> dict[str, Any]:
    """Train a network whose `transition` is set, and return what that cost.

    `units` are the inputs' natural sizes, or inf for one that it must neither see nor watch. A
    range under `resolution` of them counts as none. With no `val`, the last weights are kept.
    """
    copies = [replace(each, inputs=inputs) for each in train for inputs in each.shaken]
    training = _Examples(network, [*train, *copies])
    per_unit = _per_unit(network, torch.from_numpy(units))
    principal = _principal_axes(training.features, per_unit)
    ranges = _Range.along(principal, training.features, resolution)
    trainee = _Trainee(network, ranges, resolution)
    weight = _set_scale(network, training.targets)

    def error(examples: _Examples, rows: Tensor | slice) -> Tensor:
        return trainee.forward(examples.features[rows]) - examples.targets[rows]

    def loss() -> tuple[Tensor, int]:
        rows = torch.randint(len(training.features), (BATCH_ROWS,))
        length = mean_length(error(training, rows) * weight)
        # A chaotic flow's loads are partly noise, which few data would teach by heart.
        size = sum(each.square().sum() for each in trainee.parameters() if each.ndim > 1)
        noise = length.item()
        total = length + WEIGHT_DECAY * noise / len(training.features) * size
        if training.spans is None or noise < QUIET:
            return total, BATCH_ROWS
        # That noise also hides the errors that last, which a quiet truth's rows mend by themselves.
        spans = training.spans.draw()
        errors = error(training, spans.flatten())
        share = min((noise - QUIET) / (NOISY - QUIET), 1)
        lasting = training.spans.lasting_error(errors, weight, spans)
        return total + share * lasting, BATCH_ROWS

    def validate(validation: _Examples) -> float:
        rows = slice(None, None, 1 + len(validation.features) // _VALIDATION_ROWS)
        return float((error(validation, rows) * weight).square().mean())

    checked = partial(validate, _Examples(network, val)) if val else None
    spent = fit(
        trainee, loss, checked, budget, epoch=len(training.features), rate=rate, label=label
    )
    with torch.no_grad():
        inputs = torch.diag(per_unit)[:, : network.input_size]
        trainee.finish(training.features, _Range.along(inputs, training.features, resolution))
    return spent


class _Examples:
    """The rows of some episodes that have a known past, end to end, and any `Spans` in them."""

    def __init__(self, network: LoadNetwork, episodes: Sequence[LoadEpisode]) -> None:
        kept = scored(episodes)
        features = network.features([episode.inputs for episode in episodes])
        self.features = features if kept.all() else features[torch.from_numpy(kept)]
        residuals = np.concatenate([episode.residuals for episode in episodes])[kept]
        self.targets = torch.from_numpy(residuals).flatten(1)
        flights = [(len(each.inputs) - each.first, each.to_body) for each in episodes]
        self.spans = Spans.among(flights, self.targets, network.description.beat)
        if not network.description.residual:
            self.targets += self.features.flatten(1) @ network.elements


class _Range(NamedTuple):
    """The data's extent along some axes of the features."""

    axes: Tensor  # (features, axes)
    middle: Tensor
    half: Tensor  # of the width

    @staticmethod
    def along(axes: Tensor, features: Tensor, least: float) -> "_Range":
        rows = features.flatten(0, 1)
        beyond = 1 + int(_OUTLIERS * len(rows))
        ends = []
        for sign in (-1, 1):
            farthest = [
                (sign * part @ axes).topk(min(beyond, len(part)), 0).values
                for part in torch.split(rows, _ROWS_AT_ONCE)
            ]
            ends.append(sign * torch.cat(farthest).topk(beyond, 0).values[-1])
        low, high = ends
        return _Range(axes, (high + low) / 2, ((high - low) / 2).clamp(min=least))


class _Trainee(nn.Module):
    """A network's layers on its whitened features, and the axes that it learns to pick of those."""

    def __init__(self, network: LoadNetwork, principal: _Range, resolution: float) -> None:
        super().__init__()
        self.network = network
        self._principal = principal
        # What the data never varied is not shown to the network, which could only guess.
        self._varied = _SPREAD * (principal.half > resolution)
        self.projection: nn.Linear | None = None
        if network.rank < network.size:
            self.projection = nn.Linear(network.size, network.rank, bias=False)
            nn.init.orthogonal_(self.projection.weight)
        network.shown[: network.rank] = 1.0 if self.projection else self._varied
        nn.init.zeros_(network.last.weight)
        nn.init.zeros_(network.last.bias)

    def _placing(self) -> tuple[Tensor, Tensor]:
        """The matrix and the offset that give the place that the layers see."""
        axes, middle, half = self._principal
        matrix, offset = axes / half, -middle / half
        if self.projection is None:
            return matrix, offset
        return self.projection(matrix * self._varied), self.projection(offset * self._varied)

    def forward(self, features: Tensor) -> Tensor:
        matrix, offset = self._placing()
        return self.network.layers(torch.addmm(offset, features.flatten(0, 1), matrix))

    def finish(self, features: Tensor, inputs: _Range) -> None:
        """Give the network its axes, with the range of these features from -1 to 1 along each."""
        network, seen = self.network, self._principal
        if self.projection is not None:
            matrix, offset = self._placing()
            seen = _Range.along(matrix, features, least=1e-3)
            first = network.own.weight + network.description.coupled * network.both.weight
            network.own.bias.add_(first[:, : network.rank] @ (seen.middle + offset))
            network.shown[: network.rank] = seen.half
        half = MARGIN * torch.cat([seen.half, inputs.half])
        network.shown *= MARGIN
        network.axes[:] = torch.cat([seen.axes, inputs.axes], 1) / half
        network.offset[:] = -torch.cat([seen.middle, inputs.middle]) / half


def _per_unit(network: LoadNetwork, units: Tensor) -> Tensor:
    """One over each feature's natural size, or 0 for one that the network must not see."""
    per_input = 1 / units[: network.input_size]
    if not network.description.residual:
        elements = network.elements.view(2, network.size, -1).any(2).any(0)
        per_input[elements[: network.input_size]] = 0
    return torch.cat([per_input, per_input @ network.steady()])


def _principal_axes(features: Tensor, per_unit: Tensor) -> Tensor:
    """(features, features), from the least spread to the most."""
    sample = features[:: 1 + len(features) // _RANGE_ROWS].flatten(0, 1) * per_unit
    principal: Tensor = torch.linalg.eigh(sample.T.double().cov()).eigenvectors
    return per_unit[:, None] * principal.float()


def _set_scale(network: LoadNetwork, targets: Tensor) -> Tensor:
    """Size the network's outputs for these targets, and return the weight of each one's error."""
    # A pair shares its scale. A component that is always zero, as an unmeasured one is, stays so.
    members = network.gather.view(2, -1, network.gather.shape[1]).sum(0)
    scale = (members @ targets.square().mean(0) / members.sum(1)).sqrt()
    network.scale[:] = scale
    network.scale[1, -6:] *= torch.tensor([1, -1, 1, -1, 1, -1])  # the body's, in the mirror
    size = (scale @ members).view(-1, 3)
    # One far smaller than the others of its vector counts for less.
    size = (size + 0.1 * size.amax(1, keepdim=True)).flatten()
    return torch.where(size > 0, 1 / size, 0)

"""The load model: what wake-resolving or measured loads add to the blade elements.

Both wings go through the same weights, the right one as its mirror image, so mirror symmetry is
exact. The wake's memory is a fixed bank of linear filters, which cannot become unstable.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from surrogates.budget import Budget
from surrogates.data import Floats
from surrogates.fitting import fit
from surrogates.stepwise.base import Stepwise, StepwiseDescription

# Of one wing: its hinge's velocity through the air and its spin, in its own axes; its angles; the
# body's motion, in body axes; and the blade elements' loads on it. Loads are per unit of density.
INPUTS = (
    *(f"{name}_{axis}" for name in ("velocity", "spin") for axis in ("chord", "span", "normal")),
    *("flap", "twist"),
    *(f"body_{name}_{axis}" for name in ("velocity", "spin") for axis in "xyz"),
    *("force_chord", "force_normal", "moment_chord", "moment_span", "moment_normal"),
)
ELEMENTS = INPUTS.index("force_chord")
ELEMENT_LOADS = [0, 2, 3, 4, 5]  # where those stand among a wing's six
_DELAYED = range(6)  # kept for two samples, which gives their rates
_WAKE = ("velocity_normal", "spin_chord", "spin_span", "flap", "body_velocity_y", "body_velocity_z")
_REMEMBERED = [INPUTS.index(name) for name in _WAKE]
_STAGES, _STAGE_BEATS = 6, 1 / 16  # of each chain of lags: it spans about half a wingbeat
STATE = 2 * len(_DELAYED) + _STAGES * len(_REMEMBERED)
FEATURES = len(INPUTS) + STATE
FADED = 1.5  # the score at which nothing is left of the residual; it starts to fade at 1
BATCH_ROWS = 512
_RANGE_ROWS = 100_000  # that set the axes of the training range
_OUTLIERS = 2e-5  # share of rows left beyond each end of that range

# To the three parts' loads: from each side's loads and its view of the body's, and from the blade
# elements' among each side's features.
_GATHER = torch.kron(torch.tensor([[1, 0, 0], [0, 0, 0.5], [0, 1, 0], [0, 0, 0.5]]), torch.eye(6))
_ELEMENTS = torch.kron(
    torch.eye(2, 3), torch.eye(FEATURES)[:, ELEMENTS : len(INPUTS)] @ torch.eye(6)[ELEMENT_LOADS]
)


class LoadsDescription(StepwiseDescription, frozen=True):
    kind: Literal["loads"] = "loads"
    beat: float = Field(ge=1, le=1e6)  # samples in a nominal wingbeat
    residual: bool  # whether the network sees the blade elements, and gives only the difference
    coupled: bool  # whether a wing sees the other: mirrored data cannot teach that


class LoadNetwork(Stepwise):
    description: LoadsDescription
    output_names = ("residual", "score", "next_state")
    transition: Tensor
    axes: Tensor
    offset: Tensor
    shown: Tensor
    scale: Tensor

    def __init__(self, description: LoadsDescription) -> None:
        super().__init__()
        self.description, width = description, description.width
        self.register_buffer("transition", _filters(description.beat))
        # Onto the principal axes of the features, then the inputs themselves, with the training
        # range of each from -1 to 1.
        self.register_buffer("axes", torch.zeros(FEATURES, FEATURES + len(INPUTS)))
        self.register_buffer("offset", torch.zeros(FEATURES + len(INPUTS)))
        self.register_buffer("shown", torch.zeros(FEATURES + len(INPUTS)))
        self.register_buffer("scale", torch.zeros(2, 12))  # by side: a wing's loads, the body's
        self.own = nn.Linear(FEATURES + len(INPUTS), width)
        self.both = nn.Linear(FEATURES + len(INPUTS), width, bias=False)
        self.hidden = nn.Linear(width, width)
        self.last = nn.Linear(width, 12)

    def blank(self, count: int) -> dict[str, Tensor]:
        return {"inputs": torch.zeros(count, 2, len(INPUTS)), "state": torch.zeros(count, 2, STATE)}

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Loads, scores and the next state.

        Loads are (n, 3 parts, 6): force and moment on the left wing, the right wing and the body,
        each in its own axes.
        """
        features = torch.cat([inputs, state], 2)
        return *self.faded(features), features @ self.transition

    def faded(self, features: Tensor) -> tuple[Tensor, Tensor]:
        residual, place = self.unfaded(features)
        score = place.abs().amax(1)
        trust = ((FADED - score) * (1 / (FADED - 1))).clamp(0, 1)
        return residual * trust.view(-1, 1, 1), score

    def unfaded(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The residual, and where both wings' features lie in the training range."""
        # Plain matrices and sums throughout: ONNX Runtime's means and 3-D products are slow.
        width, size = self.description.width, self.offset.numel()
        place = torch.addmm(self.offset, features.view(-1, FEATURES), self.axes)
        h = linear(place, self.own.weight * self.shown, self.own.bias)
        place = place.view(-1, 2 * size)
        if self.description.coupled:
            both = linear(
                torch.add(*torch.split(place, size, 1)), self.both.weight * self.shown / 2
            )
            h = (h.view(-1, 2, width) + both.view(-1, 1, width)).view(-1, width)
        out = self.last(silu(self.hidden(silu(h)))).view(-1, 24)
        loads = out @ (self.scale.view(24, 1) * _GATHER)
        if not self.description.residual:
            loads = loads - features.view(-1, 2 * FEATURES) @ _ELEMENTS
        return loads.view(-1, 3, 6), place

    def steady(self) -> Tensor:
        """The matrix that gives the state after inputs that have always been the same."""
        entering, carried = torch.split(self.transition.double(), [len(INPUTS), STATE])
        return (entering @ (torch.eye(STATE) - carried).inverse()).float()

    def features(self, episodes: Sequence[Floats]) -> Tensor:
        """Every row of these (rows, 2, inputs) episodes with its state, end to end."""
        lengths = torch.tensor([len(episode) for episode in episodes])
        starts = lengths.cumsum(0) - lengths
        features = torch.empty(int(lengths.sum()), 2, FEATURES)
        features[..., : len(INPUTS)] = torch.from_numpy(np.concatenate(episodes))
        features[starts, :, len(INPUTS) :] = features[starts, :, : len(INPUTS)] @ self.steady()
        for row in range(1, int(lengths.max())):
            at = starts[lengths > row] + row
            features[at, :, len(INPUTS) :] = features[at - 1] @ self.transition
        return features

    def predict(self, episodes: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Residuals and scores of whole episodes, end to end: what streaming them would give."""
        with torch.no_grad():
            parts = [self.faded(rows) for rows in torch.split(self.features(episodes), 4096)]
        residuals, scores = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        return residuals, scores


def _filters(beat: float) -> Tensor:
    """(features, state): two delays of the motion, and a chain of lags for each wake signal."""
    transition, share = torch.zeros(FEATURES, STATE), -np.expm1(-1 / (_STAGE_BEATS * beat))
    chains = [(source, 2, 1.0) for source in _DELAYED]
    chains += [(source, _STAGES, float(share)) for source in _REMEMBERED]
    column = 0
    for source, stages, pace in chains:
        for _ in range(stages):
            transition[source, column], source = pace, len(INPUTS) + column
            transition[source, column] = 1 - pace
            column += 1
    return transition


@dataclass(frozen=True)
class LoadEpisode:
    inputs: Floats  # (rows, 2, inputs)
    residuals: Floats  # (rows, 3 parts, 6), per unit of density
    first: int = 0  # earlier rows only fill the memory: their past is unknown


def fit_loads(
    network: LoadNetwork,
    train: Sequence[LoadEpisode],
    val: Sequence[LoadEpisode],
    budget: Budget,
    *,
    units: Floats,
    resolution: float,
    rate: float,
    label: str | None,
) -> dict[str, Any]:
    """`units` are the inputs' natural sizes. A range under `resolution` of them counts as none."""
    (features, targets), (val_features, val_targets) = (_rows(network, e) for e in (train, val))
    _measure_range(network, features, torch.from_numpy(units), resolution)
    learned = targets.clone()
    if not network.description.residual:
        learned[:, :2, ELEMENT_LOADS] += features[..., ELEMENTS : len(INPUTS)]
    wing, body = (part.square().mean((0, 1)).sqrt() for part in torch.split(learned, [2, 1], 1))
    # A component that is always zero, as an unmeasured one is, stays exactly so.
    network.scale[:] = torch.cat([wing, body])
    network.scale[1, 6:] *= torch.tensor([1, -1, 1, -1, 1, -1])
    size = torch.stack([wing, wing, body])
    # One far smaller than the others of its vector counts for less.
    size = size + 0.1 * size.view(3, 2, 3).amax(2).repeat_interleave(3, 1)
    weight = torch.where(size > 0, 1 / size, 0)
    nn.init.zeros_(network.last.weight)
    nn.init.zeros_(network.last.bias)

    def error(rows: Tensor, wanted: Tensor) -> Tensor:
        found = network.unfaded(rows)[0]
        return ((found - wanted) * weight).square().mean()

    def loss() -> tuple[Tensor, int]:
        chosen = torch.randint(len(features), (BATCH_ROWS,))
        return error(features[chosen], targets[chosen]).sqrt(), BATCH_ROWS

    every = slice(None, None, 1 + len(val_features) // 20_000)
    return fit(
        network,
        loss,
        lambda: float(error(val_features[every], val_targets[every])),
        budget,
        epoch=len(features),
        rate=rate,
        label=label,
    )


def scored(episodes: Sequence[LoadEpisode]) -> Any:
    """Which of the episodes' rows, end to end, have a known past."""
    return np.concatenate([np.arange(len(e.inputs)) >= e.first for e in episodes])


def _rows(network: LoadNetwork, episodes: Sequence[LoadEpisode]) -> tuple[Tensor, Tensor]:
    kept = scored(episodes)
    targets = np.concatenate([episode.residuals for episode in episodes])[kept]
    features = network.features([episode.inputs for episode in episodes])
    return features if kept.all() else features[kept], torch.from_numpy(targets)


def _measure_range(
    network: LoadNetwork, features: Tensor, units: Tensor, resolution: float
) -> None:
    seen = torch.ones(FEATURES)
    seen[ELEMENTS : len(INPUTS)] = network.description.residual
    per_unit = seen / torch.cat([units, units @ network.steady()])
    rows = features.flatten(0, 1)
    sample = features[:: 1 + len(features) // _RANGE_ROWS].flatten(0, 1) * per_unit
    principal = torch.linalg.eigh(sample.T.double().cov())[1].float()
    axes = per_unit[:, None] * torch.cat([principal, torch.eye(FEATURES, len(INPUTS))], 1)
    beyond = 1 + int(_OUTLIERS * len(rows))
    ends = []
    for sign in (-1, 1):
        parts = [
            (sign * part @ axes).topk(min(beyond, len(part)), 0)[0]
            for part in torch.split(rows, 2**14)
        ]
        ends.append(sign * torch.cat(parts).topk(beyond, 0)[0][-1])
    middle, half = (ends[1] + ends[0]) / 2, (ends[1] - ends[0]) / 2
    # What the data never varied is watched, but not shown to the network, which could only guess.
    network.shown[:FEATURES] = 4.0 * (half[:FEATURES] > resolution)
    half = half.clamp(min=resolution)
    network.axes[:], network.offset[:] = axes / half, -middle / half

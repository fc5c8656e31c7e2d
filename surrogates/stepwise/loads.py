"""The load model: what wake-resolving or measured loads add to the blade elements.

Both sides go through the same weights, the right one as its mirror image, so mirror symmetry is
exact. A side's inputs are those of each of its wings, and then the angles of any other joints. The
wake's memory is a fixed bank of linear filters, which cannot become unstable.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, field_validator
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
STATE = 2 * len(_DELAYED) + _STAGES * len(_REMEMBERED)  # of one wing
FADED = 1.5  # the score at which nothing is left of the residual; it starts to fade at 1
MAX_KINDS = 16  # of wing: the cost grows as the square of their number
BATCH_ROWS = 512
_RANGE_ROWS = 100_000  # that set the axes of the training range
_OUTLIERS = 2e-5  # share of rows left beyond each end of that range


class LoadsDescription(StepwiseDescription, frozen=True):
    kind: Literal["loads"] = "loads"
    beat: float = Field(ge=1, le=1e6)  # samples in a nominal wingbeat
    residual: bool  # whether the network sees the blade elements, and gives only the difference
    blade_elements: int = 1  # the edition of those that it learned against
    coupled: bool  # whether a wing sees the other: mirrored data cannot teach that
    # Each kind of wing: the place of its left and its right one among the loads, or -1 for none.
    wings: tuple[tuple[int, int], ...] = Field(((0, 1),), min_length=1, max_length=MAX_KINDS)
    joints: int = Field(0, ge=0, le=64)  # other than the wings' own

    @field_validator("wings")
    @classmethod
    def _each_once(cls, wings: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        places = sorted(place for kind in wings for place in kind if place != -1)
        if places != list(range(len(places))) or (-1, -1) in wings:
            raise ValueError("each wing must have one place")
        return wings


class LoadNetwork(Stepwise):
    description: LoadsDescription
    output_names = ("residual", "score", "next_state")
    transition: Tensor
    axes: Tensor
    offset: Tensor
    shown: Tensor
    scale: Tensor
    gather: Tensor
    elements: Tensor

    def __init__(self, description: LoadsDescription) -> None:
        super().__init__()
        self.description, width, kinds = description, description.width, len(description.wings)
        self.input_size = kinds * len(INPUTS) + description.joints
        self.size = self.input_size + kinds * STATE  # of a side's features
        watched, outputs = self.size + self.input_size, 6 * (kinds + 1)
        self.register_buffer("transition", _filters(description.beat, kinds, self.input_size))
        # Onto the principal axes of the features, then the inputs themselves, with the training
        # range of each from -1 to 1.
        self.register_buffer("axes", torch.zeros(self.size, watched))
        self.register_buffer("offset", torch.zeros(watched))
        self.register_buffer("shown", torch.zeros(watched))
        self.register_buffer("scale", torch.zeros(2, outputs))  # by side: wings' loads, the body's
        gather, elements = _to_parts(description.wings, self.size)
        self.register_buffer("gather", gather, persistent=False)
        self.register_buffer("elements", elements, persistent=False)
        self.own = nn.Linear(watched, width)
        self.both = nn.Linear(watched, width, bias=False)
        self.hidden = nn.Linear(width, width)
        self.last = nn.Linear(width, outputs)

    def blank(self, count: int) -> dict[str, Tensor]:
        sizes = {"inputs": self.input_size, "state": self.size - self.input_size}
        return {name: torch.zeros(count, 2, size) for name, size in sizes.items()}

    def forward(self, inputs: Tensor, state: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Loads, scores and the next state.

        Loads are (n, parts, 6): force and moment on each wing, then the body, in its own axes.
        """
        features = torch.cat([inputs, state], 2)
        return *self.faded(features), features @ self.transition

    def faded(self, features: Tensor) -> tuple[Tensor, Tensor]:
        residual, place = self.unfaded(features)
        score = place.abs().amax(1)
        trust = ((FADED - score) * (1 / (FADED - 1))).clamp(0, 1)
        return residual * trust.view(-1, 1, 1), score

    def unfaded(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The residual, and where both sides' features lie in the training range."""
        # Plain matrices and sums throughout: ONNX Runtime's means and 3-D products are slow.
        width, size = self.description.width, self.offset.numel()
        place = torch.addmm(self.offset, features.view(-1, self.size), self.axes)
        h = linear(place, self.own.weight * self.shown, self.own.bias)
        place = place.view(-1, 2 * size)
        if self.description.coupled:
            both = linear(
                torch.add(*torch.split(place, size, 1)), self.both.weight * self.shown / 2
            )
            h = (h.view(-1, 2, width) + both.view(-1, 1, width)).view(-1, width)
        out = self.last(silu(self.hidden(silu(h)))).view(-1, self.scale.numel())
        loads = out @ (self.scale.view(-1, 1) * self.gather)
        if not self.description.residual:
            loads = loads - features.view(-1, 2 * self.size) @ self.elements
        return loads.view(-1, self.gather.shape[1] // 6, 6), place

    def steady(self) -> Tensor:
        """The matrix that gives the state after inputs that have always been the same."""
        entering, carried = self.transition.double().tensor_split([self.input_size])
        return (entering @ (torch.eye(len(carried)) - carried).inverse()).float()

    def features(self, episodes: Sequence[Floats]) -> Tensor:
        """Every row of these (rows, 2, inputs) episodes with its state, end to end."""
        lengths, inputs = torch.tensor([len(episode) for episode in episodes]), self.input_size
        starts = lengths.cumsum(0) - lengths
        features = torch.empty(int(lengths.sum()), 2, self.size)
        features[..., :inputs] = torch.from_numpy(np.concatenate(episodes))
        features[starts, :, inputs:] = features[starts, :, :inputs] @ self.steady()
        for row in range(1, int(lengths.max())):
            at = starts[lengths > row] + row
            features[at, :, inputs:] = features[at - 1] @ self.transition
        return features

    def predict(self, episodes: Sequence[Floats]) -> tuple[Floats, Floats]:
        """Residuals and scores of whole episodes, end to end: what streaming them would give."""
        with torch.no_grad():
            parts = [self.faded(rows) for rows in torch.split(self.features(episodes), 4096)]
        residuals, scores = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
        return residuals, scores


def _to_parts(wings: Sequence[tuple[int, int]], size: int) -> tuple[Tensor, Tensor]:
    """To the parts' loads: from the sides' outputs, and from the blade elements' features."""
    parts = 2 + max(map(max, wings))
    gather, elements = torch.zeros(2, len(wings) + 1, parts), torch.zeros(2, size, parts, 6)
    gather[:, -1, -1] = 0.5  # each side has its view of the body's
    for k, kind in enumerate(wings):
        for side, part in enumerate(kind):
            if part >= 0:
                gather[side, k, part] = 1
                rows = k * len(INPUTS) + torch.arange(ELEMENTS, len(INPUTS))
                elements[side, rows, part, ELEMENT_LOADS] = 1
    return torch.kron(gather.view(-1, parts), torch.eye(6)), elements.view(2 * size, -1)


def _filters(beat: float, kinds: int, inputs: int) -> Tensor:
    """(features, state): two delays of the motion, and a chain of lags for each wake signal."""
    transition = torch.zeros(inputs + kinds * STATE, kinds * STATE)
    share, chains = float(-np.expm1(-1 / (_STAGE_BEATS * beat))), []
    for first in range(0, kinds * len(INPUTS), len(INPUTS)):
        chains += [(first + source, 2, 1.0) for source in _DELAYED]
        chains += [(first + source, _STAGES, share) for source in _REMEMBERED]
    column = 0
    for source, stages, pace in chains:
        for _ in range(stages):
            transition[source, column], source = pace, inputs + column
            transition[source, column] = 1 - pace
            column += 1
    return transition


@dataclass(frozen=True)
class LoadEpisode:
    inputs: Floats  # (rows, 2, inputs)
    residuals: Floats  # (rows, parts, 6), per unit of density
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
    learned = targets
    if not network.description.residual:
        learned = targets + (features.flatten(1) @ network.elements).view_as(targets)
    # A pair shares its scale. A component that is always zero, as an unmeasured one is, stays so.
    members = network.gather.view(2, -1, network.gather.shape[1]).sum(0)
    scale = (members @ learned.square().mean(0).flatten() / members.sum(1)).sqrt()
    network.scale[:] = scale
    network.scale[1, -6:] *= torch.tensor([1, -1, 1, -1, 1, -1])
    size = (scale @ members).view(-1, 2, 3)
    # One far smaller than the others of its vector counts for less.
    size = (size + 0.1 * size.amax(2, keepdim=True)).view(-1, 6)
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
    size = network.size
    seen = torch.ones(size)
    seen[network.elements.view(2, size, -1).any(2).any(0)] = network.description.residual
    per_unit = seen / torch.cat([units, units @ network.steady()])
    rows = features.flatten(0, 1)
    sample = features[:: 1 + len(features) // _RANGE_ROWS].flatten(0, 1) * per_unit
    principal = torch.linalg.eigh(sample.T.double().cov())[1].float()
    axes = per_unit[:, None] * torch.cat([principal, torch.eye(size, network.input_size)], 1)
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
    network.shown[:size] = 4.0 * (half[:size] > resolution)
    half = half.clamp(min=resolution)
    network.axes[:], network.offset[:] = axes / half, -middle / half

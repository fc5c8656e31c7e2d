"""The load model's network: what a costly flow, or a measurement, adds to the blade elements.

Both sides go through the same weights, the right one as its mirror image, so mirror symmetry is
exact. A side's inputs are those of each of its wings, the angles of any other joints, and its
thrust. The wake's memory is a fixed bank of linear filters, which cannot become unstable. Inputs
and memory together are the side's features.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from surrogates.data import Singles
from surrogates.stepwise.base import Stepwise, StepwiseDescription

# Of one wing: its hinge's velocity through the air and its spin, in its own axes; its angles; the
# body's motion, in body axes; and the blade elements' loads on it. Loads are per unit of density.
INPUTS = (
    *(f"{name}_{axis}" for name in ("velocity", "spin") for axis in ("chord", "span", "normal")),
    *("flap", "twist"),
    *(f"body_{name}_{axis}" for name in ("velocity", "spin") for axis in "xyz"),
    *("force_chord", "force_normal", "moment_chord", "moment_span", "moment_normal"),
)
# The blade elements' force on all wings of a side, in body axes. Its past sets the downwash.
THRUST = ("thrust_x", "thrust_y", "thrust_z")
ELEMENTS = INPUTS.index("force_chord")
ELEMENT_LOADS = [0, 2, 3, 4, 5]  # where those stand among a wing's six
FADED = 1.5  # the score at which nothing is left of the residual; it starts to fade at 1
MAX_KINDS = 16  # of wing: the cost grows as the square of their number
_DEFAULT_MEMORY = 48  # numbers for each wing, in a model that does not say
_ROWS_AT_ONCE = 4096


class LoadsDescription(StepwiseDescription, frozen=True):
    kind: Literal["loads"] = "loads"
    beat: float = Field(ge=1, le=1e6)  # samples in a nominal wingbeat
    residual: bool  # whether the network sees the blade elements, and gives only the difference
    blade_elements: int = 1  # the edition of those that it learned against
    coupled: bool  # whether a wing sees the other: mirrored data cannot teach that
    # Each kind of wing: the place of its left and its right one among the loads, or -1 for none.
    wings: tuple[tuple[int, int], ...] = Field(((0, 1),), min_length=1, max_length=MAX_KINDS)
    joints: int = Field(0, ge=0, le=64)  # other than the wings' own
    thrust: bool = False  # whether a side's inputs end with `THRUST`
    memory: int | None = Field(None, ge=1, le=2048)  # the numbers that a side remembers
    rank: int | None = Field(None, ge=1, le=4096)  # of the first layer; by default it is full

    @field_validator("wings")
    @classmethod
    def _each_once(cls, wings: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
        places = sorted(place for kind in wings for place in kind if place != -1)
        if places != list(range(len(places))) or (-1, -1) in wings:
            raise ValueError("each wing must have one place")
        return wings


class LoadNetwork(Stepwise):
    """Two hidden layers on a side's place along some axes of its features.

    Attributes:
        transition: From a side's features to its next memory.
        axes: With `offset`, from its features to its place along `rank` axes and then along each
            input. The training range of each runs from -1 to 1.
        shown: The factor with which the first layer sees each of those, or 0.
        scale: Of each side's outputs, which are its wings' loads and then its view of the body's.
        gather: From both sides' outputs to the parts' loads.
        elements: From both sides' features to the blade elements' loads on the parts.
    """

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
        self.description = description
        kinds = len(description.wings)
        memory = description.memory or kinds * _DEFAULT_MEMORY
        self.input_size = (
            kinds * len(INPUTS) + description.joints + description.thrust * len(THRUST)
        )
        self.size = self.input_size + memory  # of a side's features
        self.rank = description.rank or self.size
        watched = self.rank + self.input_size
        outputs = 6 * (kinds + 1)
        self.register_buffer("transition", torch.zeros(self.size, memory))
        self.register_buffer("axes", torch.zeros(self.size, watched))
        self.register_buffer("offset", torch.zeros(watched))
        self.register_buffer("shown", torch.zeros(watched))
        self.register_buffer("scale", torch.zeros(2, outputs))
        gather, elements = _to_parts(description.wings, self.size)
        self.register_buffer("gather", gather, persistent=False)
        self.register_buffer("elements", elements, persistent=False)
        self.own = nn.Linear(watched, description.width)
        self.both = nn.Linear(watched, description.width, bias=False)
        self.hidden = nn.Linear(description.width, description.width)
        self.last = nn.Linear(description.width, outputs)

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
        """The residual, which fades beyond the training range, and the score that tells that."""
        # Plain matrices and sums throughout: ONNX Runtime's means and 3-D products are slow.
        place = torch.addmm(self.offset, features.view(-1, self.size), self.axes)
        loads = self.layers(place)
        if not self.description.residual:
            loads = loads - features.view(-1, 2 * self.size) @ self.elements
        score = place.view(-1, 2 * self.offset.numel()).abs().amax(1)
        trust = ((FADED - score) * (1 / (FADED - 1))).clamp(0, 1)
        return loads.view(-1, self.gather.shape[1] // 6, 6) * trust.view(-1, 1, 1), score

    def layers(self, place: Tensor) -> Tensor:
        """(n, parts x 6) loads from (2 n, axes) places: each left side's, then its right's."""
        outputs = self.last(self.activations(place)).view(-1, self.scale.numel())
        loads: Tensor = outputs @ self.to_parts()
        return loads

    def activations(self, place: Tensor) -> Tensor:
        """The last hidden layer's. `place` may leave out the last axes, if they are not shown."""
        width, count = self.description.width, place.shape[1]
        shown = self.shown[:count]
        hidden = linear(place, self.own.weight[:, :count] * shown, self.own.bias)
        if self.description.coupled:
            total = torch.add(*torch.split(place.view(-1, 2 * count), count, 1))
            both = linear(total, self.both.weight[:, :count] * shown / 2)
            hidden = (hidden.view(-1, 2, width) + both.view(-1, 1, width)).view(-1, width)
        return silu(self.hidden(silu(hidden)))

    def to_parts(self) -> Tensor:
        """The matrix from both sides' outputs to the parts' loads."""
        return self.scale.view(-1, 1) * self.gather

    def steady(self) -> Tensor:
        """The matrix that gives the state after inputs that have always been the same."""
        entering, carried = self.transition.double().tensor_split([self.input_size])
        return (entering @ (torch.eye(len(carried)) - carried).inverse()).float()

    def starting(self) -> Tensor:
        """The matrix that gives the state at a flight's start, from its first inputs.

        The motion is taken to have always been the same. There was no thrust, since the air is
        still at rest.
        """
        matrix = self.steady()
        if self.description.thrust:
            matrix[-len(THRUST) :] = 0
        return matrix

    def features(self, episodes: Sequence[Singles]) -> Tensor:
        """Every row of these (rows, 2, inputs) episodes with its state, end to end."""
        inputs = self.input_size
        lengths = torch.tensor([len(episode) for episode in episodes])
        starts = lengths.cumsum(0) - lengths
        features = torch.empty(int(lengths.sum()), 2, self.size)
        features[..., :inputs] = torch.from_numpy(np.concatenate(episodes)[..., :inputs])
        features[starts, :, inputs:] = features[starts, :, :inputs] @ self.starting()
        for row in range(1, int(lengths.max())):
            at = starts[lengths > row] + row
            features[at, :, inputs:] = features[at - 1] @ self.transition
        return features

    def predict(self, episodes: Sequence[Singles]) -> tuple[Singles, Singles]:
        """Residuals and scores of whole episodes, end to end: what streaming them would give."""
        with torch.no_grad():
            features = self.features(episodes)
            parts = [self.faded(rows) for rows in torch.split(features, _ROWS_AT_ONCE)]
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

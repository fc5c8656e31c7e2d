"""A dynamics model: from a vehicle's state and commands to what becomes of it.

Inputs and outputs come in two halves: what a mirror leaves as it is (even), and what it reverses
(odd). Each layer keeps them apart, so the mirror image of a flight has the mirror-image answer, to
the last bit. That also halves the weights.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from surrogates import models
from surrogates.models.base import Shape
from surrogates.stepwise.base import Stepwise, StepwiseDescription

BACKBONES = ("gated", "gru", "tcn")
WINDOW, CONTEXT = 16, 16  # calls that a GRU or a TCN reads, and numbers that it makes of them
SKETCH = 16  # directions of each half along which novelty is measured
_Names = Annotated[tuple[str, ...], Field(max_length=64)]


class Stride(BaseModel, frozen=True):
    """One network, which flies `span` samples in a call."""

    span: int = Field(ge=1, le=96)
    inputs: int = Field(ge=1, le=1024)  # in each half
    outputs: int = Field(ge=1, le=512)  # in each half, for each sample


class DynamicsDescription(StepwiseDescription, frozen=True):
    kind: Literal["dynamics"] = "dynamics"
    width: int = Field(ge=4, le=512, multiple_of=4)
    depth: int = Field(ge=1, le=4)
    backbone: Literal["gated", "gru", "tcn"]
    strides: Annotated[tuple[Stride, ...], Field(min_length=1, max_length=2)]
    quantities: _Names  # that it predicts
    traits: _Names  # of the vehicle, which the data varied
    mounts: _Names
    gusts: bool  # whether the wind ever changed
    randomize: dict[str, tuple[float, float]]  # the factors that the data covered
    tasks: Annotated[tuple[dict[str, Any], ...], Field(max_length=64)]  # an env for each dataset


class StrideNetwork(nn.Module):
    """Tensors are (2, n, columns), the even half first. Each layer reads all that came before it.

    `head` is in the outputs' own units. A call is out of range if its `novelty` is over 1.
    """

    mean: Tensor
    scale: Tensor
    head: Tensor
    sketch: Tensor

    def __init__(self, stride: Stride, width: int, depth: int, backbone: str) -> None:
        super().__init__()
        self.stride, self.width = stride, width
        self.history = None
        if backbone != "gated":
            shape = Shape(WINDOW, 1, 2 * stride.inputs, CONTEXT)
            self.history = models.build(backbone, shape, {"width": 32})
        self.given = stride.inputs + CONTEXT * (self.history is not None)
        self.size = self.given + depth * width
        # A matrix for each half, so that the optimiser preconditions each by itself.
        self.layers = nn.ParameterList(
            torch.randn(reads, 2 * width) * (2 * reads) ** -0.5
            for reads in range(self.given, self.size, width)
            for _ in range(2)
        )
        self.register_buffer("mean", torch.zeros(2, 1, stride.inputs))
        self.register_buffer("scale", torch.ones(2, 1, stride.inputs))
        self.register_buffer("head", torch.zeros(2, self.size, stride.span, stride.outputs))
        self.register_buffer("sketch", torch.zeros(2, self.size, SKETCH))

    def normalise(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.scale

    def context(self, windows: Tensor) -> Tensor:
        """What the GRU or the TCN makes of normalised (2, n, WINDOW, inputs), in both halves."""
        assert self.history is not None
        even, odd = windows
        flights = torch.cat([torch.cat([even, odd], 2), torch.cat([even, -odd], 2)])
        return _butterfly(self.history(flights).view(2, -1, CONTEXT)) / 2

    def features(self, given: Tensor) -> Tensor:
        """From normalised inputs, and then any `context`."""
        for k in range(0, len(self.layers), 2):
            weights = torch.stack([self.layers[k], self.layers[k + 1]])
            gate, value = _butterfly(given @ weights).chunk(2, dim=2)
            given = torch.cat([given, _butterfly(functional.silu(gate) * value) / 2], 2)
        return given

    def novelty(self, features: Tensor) -> Tensor:
        return (features @ self.sketch).square().sum((0, 2))


def _butterfly(halves: Tensor) -> Tensor:
    """From the even and odd halves to a flight and its mirror image or, but for a 2, back."""
    return (halves.new_tensor([[1, 1], [1, -1]]) @ halves.flatten(1)).view_as(halves)


class DynamicsModel(Stepwise):
    """Give it to an env as `surrogate=`. It has a network for each of `description.strides`."""

    description: DynamicsDescription

    def __init__(self, description: DynamicsDescription) -> None:
        super().__init__()
        self.description = about = description
        self.networks = nn.ModuleList(
            StrideNetwork(stride, about.width, about.depth, about.backbone)
            for stride in about.strides
        )

    def network(self, span: int) -> StrideNetwork:
        found = self.networks[[stride.span for stride in self.description.strides].index(span)]
        assert isinstance(found, StrideNetwork)
        return found

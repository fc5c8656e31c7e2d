"""A dynamics model: from a vehicle's state and commands to what becomes of it.

Inputs and outputs come in two halves: what a mirror leaves as it is (even), and what it reverses
(odd). Each layer keeps them apart, so the mirror image of a flight has the mirror-image answer, to
the last bit. That also halves the weights. Any sequence network can take the place of our gated
layers. It is then run on both the flight and its mirror image, which gives the same symmetry.
"""

from typing import Annotated, Any, Literal

import torch
from pydantic import AliasChoices, BaseModel, Field
from torch import Tensor, nn
from torch.nn import functional

from surrogates.models.base import Shape
from surrogates.stepwise.backbone import WINDOW, Name, Options, build_backbone
from surrogates.stepwise.base import Stepwise, StepwiseDescription

GATED = "gated"  # the name of our own network, which reads only the latest call
SKETCH = 8  # directions of each half along which novelty is measured
LEAST_SCALE = 1e-12  # that of an input which was always zero
_Names = Annotated[tuple[str, ...], Field(max_length=64)]


class Stride(BaseModel, frozen=True):
    """One network, which flies `span` samples in a call."""

    span: int = Field(ge=1, le=96)
    inputs: int = Field(ge=1, le=1024)  # in each half
    outputs: int = Field(ge=1, le=512)  # in each half, for each sample
    pose: int = Field(ge=1, le=8)  # how many of them, the first, tell the body's pose


class DynamicsDescription(StepwiseDescription, frozen=True):
    kind: Literal["dynamics"] = "dynamics"
    width: int = Field(ge=4, le=512, multiple_of=4)
    depth: int = Field(ge=0, le=4)  # of the gated layers
    backbone: Name  # GATED, or the sequence network that reads the last calls
    options: Options = Field(default={"width": 32})  # that network's sizes
    channels: int | None = Field(default=None, ge=1, le=1024)  # mixed from the inputs for it
    context: int = Field(default=16, ge=1, le=1024)  # the numbers that it makes of a window
    strides: Annotated[tuple[Stride, ...], Field(min_length=1, max_length=2)]
    quantities: _Names  # that it predicts
    # The parameters that differed among its flights. Earlier checkpoints use the second name.
    varied: _Names = Field(validation_alias=AliasChoices("varied", "traits"))
    mounts: _Names
    gusts: bool  # whether the wind ever changed
    past: bool  # whether it is told averages of the past, which stand for a wake
    forces_inside: bool = True  # whether a call of several samples offers the forces at each
    randomize: dict[str, tuple[float, float]]  # the factors that the data covered
    tasks: Annotated[tuple[dict[str, Any], ...], Field(max_length=64)]  # an env for each dataset
    blade_elements: int = 1  # the edition of those that the data were recorded with


class StrideNetwork(nn.Module):
    """The network of one stride, in which each layer reads all that came before it.

    Tensors are (2, n, columns), the even half first.
    `head` gives each sample's outputs but the pose, in their own units. An env needs the pose at
    every sample, so that comes by way of a few numbers: `path` gives them, and `poses` reads them.
    `novelty` is a call's squared distance from the training data: 1 for an unusual one among them.
    """

    mean: Tensor
    scale: Tensor
    head: Tensor
    path: Tensor
    poses: Tensor
    sketch: Tensor

    def __init__(self, stride: Stride, about: DynamicsDescription) -> None:
        super().__init__()
        self.stride = stride
        self.width = width = about.width
        self.history = None
        self.given = stride.inputs
        if about.backbone != GATED:
            shape = Shape(WINDOW, 1, about.channels or 2 * stride.inputs, about.context)
            self.history = build_backbone(about.backbone, shape, about.options)
            self.given += about.context
        # Several networks spend as much on each channel as others do on a whole window.
        self.mixing = nn.ParameterList(
            torch.randn(stride.inputs, about.channels) * (2 * stride.inputs) ** -0.5
            for _ in range(2)
            if about.channels
        )
        self.size = self.given + about.depth * width
        # A matrix for each half, so that the optimiser preconditions each by itself.
        self.layers = nn.ParameterList(
            torch.randn(reads, 2 * width) * (2 * reads) ** -0.5
            for reads in range(self.given, self.size, width)
            for _ in range(2)
        )
        self.register_buffer("mean", torch.zeros(2, 1, stride.inputs))
        self.register_buffer("scale", torch.ones(2, 1, stride.inputs))
        others = max(stride.outputs - stride.pose, 0)
        rank = min(stride.span, 3) * stride.pose
        self.register_buffer("head", torch.zeros(2, self.size, stride.span, others))
        self.register_buffer("path", torch.zeros(2, self.size, rank))
        self.register_buffer("poses", torch.zeros(2, rank, stride.span, stride.pose))
        self.register_buffer("sketch", torch.zeros(2, self.size, SKETCH))

    def inherit(self, other: "StrideNetwork") -> None:
        """Give the answers of a network that is like this one, but may have fewer layers."""
        own = self.state_dict()
        for name, values in other.state_dict().items():
            if values.shape == own[name].shape:
                own[name].copy_(values)
            else:  # it reads the features, of which the new layers' come last
                own[name].zero_()[:, : other.size] = values

    def normalise(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.scale

    def context(self, windows: Tensor) -> Tensor:
        """What the sequence network makes of normalised (2, n, WINDOW, inputs), in both halves."""
        assert self.history is not None
        even, odd = windows
        if len(self.mixing):
            alike = even @ self.mixing[0]
            opposed = odd @ self.mixing[1]
            flights = torch.cat([alike + opposed, alike - opposed])
        else:
            flights = torch.cat([torch.cat([even, odd], 2), torch.cat([even, -odd], 2)])
        own, image = self.history(flights).reshape(2, -1, self.given - self.stride.inputs) / 2
        return torch.stack([own + image, own - image])

    def features(self, given: Tensor) -> Tensor:
        """All the layers' values, from normalised inputs followed by any `context`."""
        even, odd = given
        for k in range(0, len(self.layers), 2):
            alike = even @ self.layers[k]
            opposed = odd @ self.layers[k + 1]
            own, image = (_half_gated(x) for x in (alike + opposed, alike - opposed))
            even, odd = torch.cat([even, own + image], 1), torch.cat([odd, own - image], 1)
        return torch.stack([even, odd])

    def outputs(self, features: Tensor) -> Tensor:
        """The outputs, (2, n, span, outputs), as the engine computes them."""
        poses = torch.einsum("hnr,hrsp->hnsp", features @ self.path, self.poses)
        return torch.cat([poses, torch.einsum("hnf,hfso->hnso", features, self.head)], 3)

    def novelty(self, features: Tensor) -> Tensor:
        return (features @ self.sketch).square().sum((0, 2))


def _half_gated(values: Tensor) -> Tensor:
    gate, value = values.chunk(2, dim=1)
    return functional.silu(gate) * value / 2


class DynamicsModel(Stepwise):
    """A dynamics model, for an env's `surrogate=`. It has a network for each of its strides."""

    description: DynamicsDescription

    def __init__(self, description: DynamicsDescription) -> None:
        super().__init__()
        self.description = about = description
        self.networks = nn.ModuleList(StrideNetwork(stride, about) for stride in about.strides)

    def network(self, span: int) -> StrideNetwork:
        found = self.networks[[stride.span for stride in self.description.strides].index(span)]
        assert isinstance(found, StrideNetwork)
        return found

"""Temporal convolutional network (Bai, Kolter and Koltun 2018, arXiv:1803.01271)."""

from torch import Tensor, nn

from surrogates.models.base import Head, Shape
from surrogates.models.causal import CausalNetwork, History

_KERNEL = 3


class _Block(nn.Module):
    """Two dilated causal convolutions, each a linear map of its taps, and a skip connection."""

    def __init__(self, inputs: int, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.first = nn.Linear(_KERNEL * inputs, width)
        self.second = nn.Linear(_KERNEL * width, width)
        self.skip = None if inputs == width else nn.Linear(inputs, width)

    def forward(self, x: Tensor, history: History) -> Tensor:
        lag = self.dilation
        h = self.first.forward(history.taps(x, _KERNEL, lag)).relu()
        h = history.thin(history.taps(h, _KERNEL, lag), 2 * lag)
        x = history.thin(x, 2 * lag)
        h = self.second.forward(h).relu()
        return (h + (x if self.skip is None else self.skip(x))).relu()


class TCN(CausalNetwork):
    """Residual blocks whose dilation doubles; they see `span - 3` rows, 253 of the usual 256."""

    learning_rate = 5e-3

    def __init__(self, shape: Shape, width: int = 32) -> None:
        super().__init__(shape)
        self.blocks = nn.ModuleList(
            _Block(width if level else shape.inputs, width, 2**level)
            for level in range(self.span.bit_length() - 3)
        )
        self.head = Head(width, shape)

    def encode(self, x: Tensor, history: History) -> Tensor:
        for block in self.blocks:
            x = block.forward(x, history)
        return x

    def decode(self, features: Tensor) -> Tensor:
        return self.head.forward(features)

"""Gated recurrent unit (Cho et al. 2014, arXiv:1406.1078)."""

from torch import Tensor, nn

from surrogates.models.base import Head, Shape


class GRU(nn.Module):
    """Reads the window from a zero state; the last state gives the whole forecast."""

    learning_rate = 1.5e-2  # at twice this, a run can blow up

    def __init__(self, shape: Shape, width: int = 64, layers: int = 1) -> None:
        super().__init__()
        self.recurrence = nn.GRU(shape.inputs, width, layers, batch_first=True)
        self.head = Head(width, shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.recurrence(x)[1][-1])

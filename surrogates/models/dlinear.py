"""DLinear (Zeng et al. 2023, arXiv:2205.13504)."""

from torch import Tensor, nn

from surrogates.models.base import Head, Shape
from surrogates.models.layers import decompose


class DLinear(nn.Module):
    """One linear map for the window's moving-average trend and one for the remainder."""

    learning_rate = 1e-2

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.seasonal = Head(shape.window * shape.inputs, shape)
        self.trend = Head(shape.window * shape.inputs, shape)

    def forward(self, x: Tensor) -> Tensor:
        seasonal, trend = decompose(x)
        return self.seasonal.forward(seasonal) + self.trend.forward(trend)

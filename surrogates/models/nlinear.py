"""NLinear (Zeng et al. 2023, arXiv:2205.13504)."""

from torch import Tensor, nn

from surrogates.models.base import Head, Shape


class NLinear(nn.Module):
    """Takes the last row off the window, maps the rest linearly, and adds the last row back."""

    learning_rate = 3e-2

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.linear = Head(shape.window * shape.inputs, shape)
        self.adapter = nn.Linear(shape.inputs, shape.targets, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        last = x[:, -1:]
        return self.linear.forward(x - last) + self.adapter.forward(last)

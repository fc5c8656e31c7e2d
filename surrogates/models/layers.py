"""Parts that several papers share. Sequences are (n, rows, channels)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, scaled_dot_product_attention

_TREND_ROWS = 25  # Autoformer's moving average, which DLinear adopts


def decompose(x: Tensor) -> tuple[Tensor, Tensor]:
    """The seasonal part and the trend: a centred moving average, with the end rows repeated."""
    half = _TREND_ROWS // 2
    padded = torch.cat([x[:, :1].expand(-1, half, -1), x, x[:, -1:].expand(-1, half, -1)], 1)
    # On the CPU a depthwise, channels-last convolution is several times faster than avg_pool1d.
    kernel = x.new_full((x.shape[2], 1, 1, _TREND_ROWS), 1 / _TREND_ROWS)
    image = conv2d(padded[:, None].permute(0, 3, 1, 2), kernel, groups=x.shape[2])
    trend = image.permute(0, 2, 3, 1).flatten(1, 2)
    return x - trend, trend


class Circular(nn.Linear):
    """A convolution over three rows that wraps around, without bias: the usual value embedding."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(3 * inputs, outputs, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(torch.cat([input.roll(1, 1), input, input.roll(-1, 1)], 2))


def feed_forward(width: int, bias: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.Linear(width, 2 * width, bias), nn.GELU(), nn.Linear(2 * width, width, bias)
    )


class EncoderLayer(nn.Module):
    """A Transformer layer, normalised after each residual sum (Vaswani et al. 2017)."""

    def __init__(self, width: int, heads: int, norm: Callable[[int], nn.Module]) -> None:
        super().__init__()
        self.heads = heads
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.feed = feed_forward(width)
        self.first, self.second = norm(width), norm(width)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.project(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = self.first((x + self.merge(attended)).flatten(0, 1))
        result: Tensor = self.second(tokens + self.feed(tokens))
        return result.view_as(x)

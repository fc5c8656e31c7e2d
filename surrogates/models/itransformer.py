"""iTransformer (Liu et al. 2024, arXiv:2310.06625)."""

from torch import Tensor, nn

from surrogates.models.base import Head, Shape
from surrogates.models.layers import EncoderLayer


class ITransformer(nn.Module):
    """Each channel's whole window is one token, so attention runs across channels."""

    learning_rate = 1e-3

    def __init__(self, shape: Shape, width: int = 128, layers: int = 2, heads: int = 8) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(shape.window, width),
            *(EncoderLayer(width, heads, nn.LayerNorm) for _ in range(layers)),
            nn.LayerNorm(width),
        )
        self.head = Head(shape.inputs * width, shape)

    def forward(self, x: Tensor) -> Tensor:
        return self.head.forward(self.encoder(x.mT))

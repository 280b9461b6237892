"""A transformer over a padded set of tokens. Without positional encoding, it fits any token count."""

from typing import Annotated, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from unigym.core.strict import StrictModel
from unigym.nets.attention import compute_attention
from unigym.nets.layers import MLP, Dense


class TransformerSettings(StrictModel):
    size: Annotated[int, Field(ge=4, le=4096)] = 32
    """Embedding size of each token."""
    layers: Annotated[int, Field(ge=1, le=64)] = 1
    """Number of transformer blocks."""
    heads: Annotated[int, Field(ge=1, le=64)] = 2
    """Attention heads per block. Must divide `size`."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.size % self.heads:
            raise ValueError(f"size ({self.size}) must be a multiple of heads ({self.heads})")
        return self


class TransformerBlock(nn.Module):
    """Pre-norm, with small initial residual branches, so that it needs no learning rate warm-up."""

    def __init__(self, settings: TransformerSettings) -> None:
        super().__init__()
        size = self.size = settings.size
        self.head_count = settings.heads
        self.norm = nn.LayerNorm(size, elementwise_affine=False)
        self.query, self.key, self.value = (Dense(size, size) for _ in range(3))
        self.out = Dense(size, size, gain=0.3)
        self.feed_forward = MLP(size, [2 * size], size, "relu", gain=0.3)

    def forward(self, x: Tensor, presence_mask: Tensor) -> Tensor:
        """Transform `x`, (rows * tokens, size). `presence_mask`, (rows, tokens), is 0 for padding and otherwise 1."""
        normalized = self.norm(x)
        query, key, value = self.query(normalized), self.key(normalized), self.value(normalized)
        attended = compute_attention(query, key, value, presence_mask, self.head_count)
        x = x + self.out(attended.reshape(-1, self.size))
        return x + self.feed_forward(self.norm(x))

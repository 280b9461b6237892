"""Multi-head self-attention over a padded set of entities."""

import torch
from torch import Tensor, nn

_HEAD_COUNT = 4


def compute_attention(query: Tensor, key: Tensor, value: Tensor, presence_mask: Tensor, head_count: int) -> Tensor:
    """Return scaled dot-product attention, (rows, entities, size). `presence_mask`, (rows, entities), is 0 or 1."""
    count, size = presence_mask.shape[1], query.shape[-1]
    head_shape = -1, count, head_count, size // head_count
    query, key, value = (x.reshape(head_shape).transpose(1, 2) for x in (query, key, value))
    scores = query @ key.transpose(2, 3) / (size / head_count) ** 0.5
    weights = (scores + (presence_mask.reshape(-1, 1, 1, count) - 1) * 1e9).softmax(3)
    return (weights @ value).transpose(1, 2).reshape(-1, count, size)


class EntityEncoder(nn.Module):
    """Embeds each entity with the agent's vector observations, then applies self-attention and masked mean pooling."""

    def __init__(self, entity_size: int, vector_size: int, output_size: int) -> None:
        super().__init__()
        self.size = output_size // _HEAD_COUNT * _HEAD_COUNT
        self.embed = nn.Linear(entity_size, self.size)
        self.embed_vectors = nn.Linear(vector_size, self.size, bias=False) if vector_size else None
        self.query, self.key, self.value, self.out = (nn.Linear(self.size, self.size) for _ in range(4))

    def forward(self, entities: Tensor, presence_mask: Tensor, vectors: Tensor | None) -> Tensor:
        """Map `entities`, (rows, entities, entity_size), and `vectors`, (rows, vector_size), to (rows, size)."""
        x = self.embed(entities)
        x = torch.relu(x if self.embed_vectors is None else x + self.embed_vectors(vectors).unsqueeze(1))
        attended = compute_attention(self.query(x), self.key(x), self.value(x), presence_mask, _HEAD_COUNT)
        x = x + torch.relu(self.out(attended))
        return (x * presence_mask.unsqueeze(2)).sum(1) / (presence_mask.sum(1, keepdim=True) + 1e-6)

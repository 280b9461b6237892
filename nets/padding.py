"""Action distributions that exclude padded actions from every sum."""

from torch import Tensor

from unigym.nets.distributions import Branches, Gaussian, MultiCategorical


class PaddedGaussian(Gaussian):
    """`dimension_mask`, (rows, dimensions), is 0 for padded dimensions, whose samples are zero, and otherwise 1."""

    def __init__(self, mean: Tensor, log_std: Tensor, dimension_mask: Tensor) -> None:
        super().__init__(mean * dimension_mask, log_std)
        self.dimension_mask = dimension_mask

    def sample(self, noise: Tensor) -> Tensor:
        return super().sample(noise * self.dimension_mask)

    def sum_terms(self, terms: Tensor) -> Tensor:
        return (terms * self.dimension_mask).sum(1)


class PaddedCategorical(MultiCategorical):
    """`presence_mask`, (rows, tokens), is 0 for padded tokens. Each token has equally many consecutive branches."""

    def __init__(self, logits: Tensor, mask: Tensor, branches: Branches, presence_mask: Tensor) -> None:
        super().__init__(logits, mask, branches)
        self.presence_mask = presence_mask

    def sum_terms(self, terms: Tensor) -> Tensor:
        row_count, token_count = self.presence_mask.shape
        token_terms = terms.reshape(row_count, token_count, self.branches.count // token_count * terms.shape[2])
        return (token_terms.sum(2) * self.presence_mask).sum(1)

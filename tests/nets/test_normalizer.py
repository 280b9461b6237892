"""Running observation statistics."""

import pytest
import torch
from tensor_checks import assert_close

from unigym.nets.normalizer import Normalizer, SparseInputNormalizer


def test_normalizer_merges_batches_and_does_not_scale_constants():
    torch.manual_seed(0)
    data = torch.stack([1000 + 50 * torch.randn(300) + torch.arange(300), torch.full((300,), 7.1)], 1)
    normalizer = Normalizer((2,))
    for batch in data.split([1, 99, 200]):
        normalizer.update(batch)
    assert_close(normalizer.mean, data.mean(0))
    assert_close(normalizer.scale, [1 / data[:, 0].std(correction=0), 1])


@pytest.mark.parametrize(("dense_count", "expected_factor"), [(1, 41 / 2001), (2, 1)])
def test_sparse_inputs_are_attenuated_unless_they_are_few(dense_count, expected_factor):
    x = torch.stack([torch.arange(1000.0)] * dense_count + [(torch.arange(1000) < 10).float()], 1)
    plain, sparse = Normalizer((dense_count + 1,)), SparseInputNormalizer((dense_count + 1,))
    for _ in range(2):
        plain.update(x), sparse.update(x)
    torch.testing.assert_close(sparse.scale / plain.scale, torch.tensor([1.0] * dense_count + [expected_factor]))

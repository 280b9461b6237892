"""Comparing tensors with hand-computed values."""

import torch


def assert_close(actual, expected):
    torch.testing.assert_close(actual, torch.as_tensor(expected, dtype=actual.dtype), atol=1e-4, rtol=1e-4)


def compute_gradient(loss, tensor):
    return torch.autograd.grad(loss.sum(), tensor, retain_graph=True, materialize_grads=True)[0]

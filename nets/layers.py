"""Fully connected layers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from unigym.core.registry import is_defined_in

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}


class Dense(nn.Module):
    """A linear layer, or an ensemble of independent ones that returns (ensemble_size, rows, output_size)."""

    def __init__(
        self,
        input_size: int,
        output_size: int,
        *,
        gain: float = 1,
        bias_std: float = 0,
        ensemble_size: int | None = None,
    ) -> None:
        super().__init__()
        ensemble_shape = (ensemble_size,) if ensemble_size else ()
        self.weight = nn.Parameter(torch.randn(*ensemble_shape, input_size, output_size) * gain / input_size**0.5)
        self.bias = nn.Parameter(
            torch.randn((ensemble_size, 1, output_size) if ensemble_size else (output_size,)) * bias_std
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.dim() == 2:
            return torch.addmm(self.bias, x, self.weight)
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class NoisyDense(Dense):
    """A NoisyNet layer with factorized Gaussian noise (Fortunato et al. 2018), resampled on each call."""

    def __init__(self, input_size: int, output_size: int, **init_options: Any) -> None:
        super().__init__(input_size, output_size, **init_options)
        self.weight_noise = nn.Parameter(torch.full((input_size, output_size), 0.5 / input_size**0.5))
        self.bias_noise = nn.Parameter(torch.full((output_size,), 0.5 / input_size**0.5))

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        normal = torch.randn(sum(self.weight.shape), device=x.device)
        input_noise, output_noise = (normal.sign() * normal.abs().sqrt()).split(list(self.weight.shape))
        weight = self.weight + self.weight_noise * (input_noise.unsqueeze(1) * output_noise)
        return torch.addmm(self.bias + self.bias_noise * output_noise, x, weight)


def may_depend_on_mode(network: nn.Module) -> bool:
    """Return false if `evaluation_mode` would not change `network`, so that a hot path can skip it."""
    constant_types = (nn.ModuleList, nn.ModuleDict, nn.LayerNorm, *ACTIVATIONS.values())
    types = set(map(type, network.modules())).difference(constant_types)
    return any(each is NoisyDense or not is_defined_in(each, "unigym") for each in types)


@contextmanager
def evaluation_mode(*networks: nn.Module, keep_noise: bool = False) -> Iterator[None]:
    """Switch `networks` to eval mode, and afterwards restore each submodule's own mode.

    Networks are otherwise in train mode, except for submodules that their author left in eval mode.
    With `keep_noise`, noisy layers keep their mode, so that they still explore.
    """
    modes = {module: module.training for network in networks for module in network.modules()}
    for network in networks:
        network.eval()
    for module, was_training in modes.items() if keep_noise else ():
        if isinstance(module, NoisyDense):
            module.training = was_training
    try:
        yield
    finally:
        for network in networks:
            network.train(modes[network])  # a subclass may override it
        for module, was_training in modes.items():
            if module.training and not was_training:
                module.training = False


class MLP(nn.Sequential):
    """Hidden layers, and a linear output layer unless `output_size` is None. `size` is the width of the result."""

    def __init__(
        self,
        input_size: int,
        hidden_sizes: Sequence[int],
        output_size: int | None,
        activation: str,
        *,
        gain: float = 1,
        ensemble_size: int | None = None,
        layer_norm: bool = False,
        noisy: bool = False,
    ) -> None:
        super().__init__()
        create_layer: Any = NoisyDense if noisy else partial(Dense, ensemble_size=ensemble_size)
        widths = [input_size, *hidden_sizes]
        # With zero biases, layer norm would remove the input's scale, and every ReLU would switch at the origin.
        first_bias_std = 0 if activation == "tanh" and not layer_norm else 0.5
        for index, (fan_in, fan_out) in enumerate(pairwise(widths)):
            self.append(create_layer(fan_in, fan_out, bias_std=0 if index else first_bias_std))
            if layer_norm:
                self.append(nn.LayerNorm(fan_out, elementwise_affine=False))
            self.append(ACTIVATIONS[activation]())
        if output_size is not None:
            self.append(create_layer(widths[-1], output_size, gain=gain))
        self.size = widths[-1] if output_size is None else output_size

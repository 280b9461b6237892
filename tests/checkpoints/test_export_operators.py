"""Opset 9 translations of the layers that a custom encoder may use."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

from unigym.capture.tracing import UnsupportedOperationError
from unigym.checkpoints.onnx_export.tracing import trace_graph


def apply_in_place(x):
    y = (x + 1).relu_()
    return y.flatten(1).mul_(2).unsqueeze_(1)


def accumulate_into_zeros(x):
    total = torch.zeros(len(x), 6, 7)
    for channel in x.unbind(1):
        total += channel
    return total


def assign_by_mask(x):
    y = x + 1
    y[y > 1] = 0
    y[x[:, :, 0, 0] > 1] = -2
    return y


class CrossAttention(nn.MultiheadAttention):
    def forward(self, x):
        keys = x.flatten(1, 2)
        return super().forward(x[:, 0], keys, keys)[0]


CUSTOM_LAYERS = [
    *(nn.AvgPool2d(2), nn.AvgPool2d(3, 2, 1), nn.AvgPool2d(3, 2, 1, count_include_pad=False)),
    *(nn.AvgPool2d(2, ceil_mode=True), nn.AvgPool2d(3, 2, 1, ceil_mode=True)),
    *(nn.MaxPool2d(2), nn.MaxPool2d((3, 2), 2, (1, 0)), nn.MaxPool2d(2, ceil_mode=True)),
    *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d((3, 7)), nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d(1)),
    *(nn.BatchNorm2d(4), nn.BatchNorm2d(4, affine=False), nn.Sequential(nn.Flatten(), nn.BatchNorm1d(168))),
    *(nn.Dropout(), nn.Dropout(inplace=True), nn.Dropout2d(), nn.AlphaDropout(), nn.Identity()),
    *(nn.LayerNorm(7), nn.LayerNorm((4, 6, 7)), nn.GroupNorm(2, 4), nn.InstanceNorm2d(4, affine=True)),
    *(nn.ELU(0.5), nn.ELU(inplace=True), nn.SELU(), nn.CELU(2), nn.GELU(), nn.GELU("tanh"), nn.GLU(1), nn.Mish()),
    *(nn.SiLU(inplace=True), nn.ReLU6(inplace=True), nn.Hardswish(), nn.Hardsigmoid(), nn.Hardtanh(), nn.PReLU(4)),
    *(nn.Softplus(2), nn.Softsign(), nn.Tanhshrink(), nn.Softshrink(), nn.Hardshrink(), nn.Threshold(0.1, 2)),
    *(nn.LogSigmoid(), nn.Softmax(1), nn.LogSoftmax(-1), nn.RReLU()),
    *(nn.Conv2d(4, 4, 3, padding="same", groups=2, bias=False), nn.Conv2d(4, 2, 2, dilation=2)),
    *(nn.Conv2d(4, 2, 3, padding=1, padding_mode=mode) for mode in ("reflect", "replicate", "circular")),
    *(nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 2, 3), nn.MaxPool1d(2))),
    *(nn.Sequential(nn.Flatten(2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(3)), nn.Linear(7, 2)),
    *(nn.ZeroPad2d((1, 2, 0, 3)), nn.Upsample(scale_factor=2), nn.Upsample((9, 9)), nn.PixelShuffle(2)),
    *(nn.Upsample(scale_factor=(2, 1.5), mode="bilinear"), nn.Upsample((9, 4), mode="bilinear", align_corners=True)),
    CrossAttention(7, 1, batch_first=True),
    assign_by_mask,
    apply_in_place,
    accumulate_into_zeros,
    functional.normalize,
    lambda x: x * torch.tensor(3.0).item() + float(torch.ones(1)),
    lambda x: x.view(x.size(0), -1)[:, -9::2].flip(1),
    lambda x: x.max(1).values + x.min(-3)[0] - x[:, -1],
    lambda x: (x - x.mean((2, 3), keepdim=True)) / x.std((2, 3), keepdim=True) + x.var(1, False, True),
    lambda x: torch.cat([x, torch.linspace(-1, 1, 7).expand(len(x), 1, 6, 7)], -3),
    lambda x: torch.where(x >= 0, 1 - x, x.mean(1, keepdim=True).expand_as(x)).repeat(1, 2, 1, 1),
    lambda x: torch.einsum("bchw,bdhw->bcd", x, x),
]


@pytest.mark.parametrize("layer", CUSTOM_LAYERS, ids=lambda layer: getattr(layer, "__name__", type(layer).__name__))
def test_custom_layer_matches_pytorch_at_any_batch_size(layer):
    torch.manual_seed(0)
    if isinstance(layer, nn.Module):
        for tensor in layer.eval().state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
    model = trace_graph(lambda inputs: {"y": layer(inputs["x"] * 2)}, {"x": (4, 6, 7)}).model.SerializeToString()
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    for batch_size in (1, 5):
        x = torch.randn(batch_size, 4, 6, 7)
        expected = layer(x * 2).detach().numpy()
        np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], expected, atol=1e-4, strict=True)


def assign_to_slice(x):
    y = x + 1
    y[:, :2] *= 2
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.cumsum(1).relu(), "cumsum"),
        (lambda x: x if x.sum() > 0 else -x, "reading a tensor's value"),
        (lambda x: x + torch.randn(4), "randn"),
        (lambda x: x + torch.arange(len(x))[:, None], "depends on the batch size"),
        (lambda x: x - x[:1], "batch axis"),
        (lambda x: x + float(x.numpy().max()), "Tensor.numpy"),
        (assign_to_slice, "in-place"),
        (lambda x: x.index_put([x > 0], x.sum(), accumulate=True), "indexed assignment"),
    ],
)
def test_untranslatable_operation_is_named(function, message):
    with pytest.raises(UnsupportedOperationError, match=message):
        trace_graph(lambda inputs: {"y": function(inputs["x"])}, {"x": (4,)})

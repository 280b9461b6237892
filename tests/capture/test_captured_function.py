"""`CapturedFunction` on tensors, and through its adapter on NumPy arrays."""

import numpy as np
import pytest
import torch

from unigym.capture import ArrayAdapter, CapturedFunction, wrap_eager

CPU = torch.device("cpu")
REQUIRES_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=REQUIRES_GPU)])
def device(request):
    return torch.device(request.param)


def create_sgd_step(device):
    """Return a seeded update with a backward pass, random noise and in-place state."""
    torch.manual_seed(0)
    weight = torch.randn(3, 2, device=device, requires_grad=True)

    def run_step(inputs):
        loss = ((inputs["x"] + torch.randn(5, 3, device=device)) @ weight).square().mean()
        (gradient,) = torch.autograd.grad(loss, weight)
        with torch.no_grad():
            weight.sub_(gradient, alpha=0.1)
        return {"loss": loss, "weight": weight * 1}

    return run_step


def sample_batches():
    """Return four non-contiguous (5, 3) batches, each with an input that the step does not read."""
    batches = np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32)
    return [{"x": batch.T, "unused": np.zeros((5, 0), bool)} for batch in batches]


@pytest.mark.parametrize("is_enabled", [True, False])
def test_tensor_calls_equal_eager(is_enabled, device):
    batches = [{name: torch.tensor(x, device=device) for name, x in batch.items()} for batch in sample_batches()]
    expected = list(map(create_sgd_step(device), batches))
    function = CapturedFunction(create_sgd_step(device), device, is_enabled=is_enabled)
    for batch, expected_outputs in zip(batches, expected):
        outputs = function(batch)
        assert outputs.keys() == expected_outputs.keys()
        for name, tensor in outputs.items():
            assert tensor.device.type == device.type and not tensor.requires_grad
            assert torch.allclose(tensor, expected_outputs[name], atol=1e-5)
    assert function.is_captured == is_enabled
    np.testing.assert_array_equal(batches[0]["x"].cpu(), sample_batches()[0]["x"])


@pytest.mark.parametrize("is_enabled", [True, False])
def test_array_calls_equal_eager(is_enabled, device):
    expected = list(map(wrap_eager(create_sgd_step(device), device), sample_batches()))
    function = ArrayAdapter(CapturedFunction(create_sgd_step(device), device, is_enabled=is_enabled))
    for batch, expected_outputs in zip(sample_batches(), expected):
        outputs = function(batch)
        assert outputs.keys() == expected_outputs.keys()
        for name, array in outputs.items():
            assert isinstance(array, np.ndarray)
            np.testing.assert_allclose(array, expected_outputs[name], atol=1e-5, strict=True)
    assert function.is_captured == is_enabled


def test_tensor_and_array_calls_share_one_trace(device):
    total, python_calls = torch.zeros(2, device=device), []

    def accumulate(inputs):
        python_calls.append(1)
        return {"before": total * 1, "after": total.add_(inputs["x"])[1:]}

    def to_lists(outputs):
        return {name: value.tolist() for name, value in outputs.items()}

    function = CapturedFunction(accumulate, device)
    adapter = ArrayAdapter(function)
    assert to_lists(adapter({"x": np.float32([1, 2])})) == {"before": [0, 0], "after": [2]}
    python_calls.clear()
    assert to_lists(function({"x": torch.tensor([1.0, 3.0], device=device)})) == {"before": [1, 2], "after": [5]}
    assert to_lists(adapter({"x": np.float32([1, 4])})) == {"before": [2, 5], "after": [9]}
    assert function.is_captured and not python_calls


def test_random_sampling_works_after_failed_capture(device):
    def select_positive(inputs):
        return {"y": (inputs["x"] + torch.rand_like(inputs["x"]))[inputs["x"] > 0]}  # a data-dependent shape

    function = CapturedFunction(select_positive, device)
    assert [len(function({"x": torch.tensor(x, device=device)})["y"]) for x in ([1.0, 0.0], [1.0, 1.0])] == [1, 2]
    assert not function.is_captured


@pytest.mark.parametrize(
    "transform", [lambda x: x.cumsum(0), lambda x: x * x.sum().item()], ids=["unsupported operator", "item"]
)
def test_uncapturable_function_runs_eagerly_with_side_effects_once_per_call(transform, caplog):
    call_count = torch.zeros(())

    def count_and_transform(inputs):
        call_count.add_(1)
        return {"y": transform(inputs["x"])}

    function = CapturedFunction(count_and_transform, CPU)
    for x in torch.tensor([[1.0, 2.0], [3.0, 5.0]]):
        assert torch.equal(function({"x": x})["y"], transform(x))
    assert call_count == 2
    assert not function.is_captured
    assert [record.levelname for record in caplog.records if "capture failed" in record.message] == ["WARNING"]


def test_error_in_function_is_raised_without_capture_warning():
    warnings = []
    with pytest.raises(KeyError, match="missing"):
        CapturedFunction(lambda inputs: inputs["missing"], CPU, warn=warnings.append)({"x": torch.ones(1)})
    assert not warnings


def test_capture_does_not_advance_batch_norm_statistics(device):
    layer = torch.nn.BatchNorm1d(1, momentum=0.5, device=device)
    function = CapturedFunction(lambda inputs: {"y": layer(inputs["x"])}, device)
    function({"x": torch.tensor([[2.0], [6.0]], device=device)})
    assert [buffer.item() for buffer in layer.buffers()] == pytest.approx([2, 4.5, 1])

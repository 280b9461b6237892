"""Replays with graph breaks, compared with eager execution."""

import torch

from unigym.capture import CapturedFunction
from unigym.capture.segments import call_outside_graph


def run_steps(is_enabled):
    """Return the outputs, the final state and the arguments of the break function."""
    state, arguments = torch.ones(3), []

    def reverse_values(tensor):
        arguments.append(tensor.tolist())
        tensor.numpy()[:] = tensor.numpy()[::-1] * len(arguments)

    def run_step(inputs):
        noisy = inputs["x"] + torch.rand(3)
        is_large = noisy > 1.5  # a Boolean value that is read two segments later
        state.add_(call_outside_graph(reverse_values, noisy * state))
        adjacent = call_outside_graph(reverse_values, call_outside_graph(reverse_values, state.sqrt()))
        return {"break": adjacent, "mixed": torch.where(is_large, adjacent, noisy), "early": noisy}

    torch.manual_seed(0)
    function = CapturedFunction(run_step, torch.device("cpu"), is_enabled=is_enabled)
    outputs = [{name: x.clone() for name, x in function({"x": torch.arange(3.0)}).items()} for _ in range(3)]
    assert function.is_captured == is_enabled
    return outputs, state, torch.tensor(arguments)


def test_replay_calls_break_functions_like_eager_execution():
    torch.testing.assert_close(run_steps(True), run_steps(False))

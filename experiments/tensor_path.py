"""Decides whether a run keeps its buffers on the simulator's device."""

import logging
from collections.abc import Callable

import torch

from unigym.algorithms import algorithms
from unigym.core.environment import Environment, HostRequiredError
from unigym.core.errors import UsageError
from unigym.core.settings import ModelSettings
from unigym.core.tensor_environment import TensorEnvironment
from unigym.core.types import Spec
from unigym.settings.auxiliary import get_enabled_modules
from unigym.settings.config import Config
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")

# Features that work on the host's arrays.
_HOST_FEATURES: dict[str, Callable[[RunSettings, ModelSettings, Spec], object]] = {
    "a reward module": lambda run, settings, spec: get_enabled_modules(settings),
    "hindsight": lambda run, settings, spec: (
        getattr(settings, "hindsight", 0) and any(sensor.name.startswith("desired_goal") for sensor in spec.sensors)
    ),
    "replay_buffer": lambda run, settings, spec: getattr(settings, "replay_buffer", None),
    "whole_trajectories": lambda run, settings, spec: getattr(settings, "whole_trajectories", False),
    "self_play": lambda run, settings, spec: settings.self_play,
    "frozen": lambda run, settings, spec: settings.frozen,
    "a team algorithm": lambda run, settings, spec: algorithms[run.algorithm].is_centralized,
    "changing parameters": lambda run, settings, spec: run.has_curricula or run.resample_episodes,
    "rendering": lambda run, settings, spec: run.record or run.render_episode is not None,
}


def open_tensor_environment(config: Config, env: Environment) -> TensorEnvironment | None:
    """Return the tensor interface of `env`, if `gym.buffers` selects it. `auto` does so for a simulator on a GPU."""
    run, is_required = config.run, config.run.gym.buffers == "device"
    if not (is_required or (run.gym.buffers == "auto" and run.device != "cpu" and torch.cuda.is_available())):
        return None
    try:
        stepper = env.open_tensor_interface()
        if not (is_required or (stepper and stepper.device.type == "cuda")):
            return None
        if not stepper:
            raise HostRequiredError("an environment that does not return tensors in this process")
        _check_device_support(config, env, stepper.device)
    except HostRequiredError as feature:
        if is_required:
            raise UsageError(f"gym.buffers=device does not support {feature}. Use gym.buffers=auto.") from None
        log.info("The simulator's tensors are copied to the host at every step, because of %s.", feature)
        return None
    log.info("Experience stays on the simulator's device, %s.", stepper.device)
    return stepper


def _check_device_support(config: Config, env: Environment, device: torch.device) -> None:
    run, (behavior, spec) = config.run, next(iter(env.specs.items()))
    if device.type == "mps":
        raise HostRequiredError("MPS, which has no float64")
    if run.device not in ("auto", device.type, str(device)):
        raise HostRequiredError(f"a simulator on {device} with device={run.device}")
    settings = config.get_behavior_config(behavior, spec).settings
    for name, is_used in _HOST_FEATURES.items():
        if is_used(run, settings, spec):
            raise HostRequiredError(name)

"""Supplies the sensor shapes that an mlagents-learn checkpoint omits, where no training or inference loop does."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from unigym.checkpoints.importers.mlagents import ImportedCheckpoint, create_sensor
from unigym.checkpoints.schema import Checkpoint
from unigym.core.errors import UsageError
from unigym.core.types import Spec
from unigym.experiments.policy import Policy
from unigym.experiments.resources import open_environment_factory
from unigym.settings.config import Config
from unigym.settings.run import RunSettings


def is_spec_uncertain(checkpoint: Checkpoint) -> bool:
    return isinstance(checkpoint, ImportedCheckpoint) and bool(checkpoint.assumptions or checkpoint.unknowns)


def read_environment_specs(config: Config, make_env: Callable[..., Any] | None) -> dict[str, Spec]:
    with ExitStack() as resources, closing(open_environment_factory(config, make_env, resources).open("play")) as env:
        env.reset()  # which reveals its behaviors
        return dict(env.specs)


class DeferredPolicy(Policy):
    """Builds its model at the first observation, whose shapes complete the spec of an `ImportedCheckpoint`."""

    def __init__(self, checkpoint: Checkpoint, run: RunSettings, source: Path) -> None:
        self.checkpoint, self.run, self.source = checkpoint, run, source

    def __call__(self, observation: Any, *arguments: Any, **options: Any) -> Any:
        self._build_model(observation, 0)
        return super().__call__(observation, *arguments, **options)

    def predict(self, observations: Any, *arguments: Any, **options: Any) -> Any:
        self._build_model(observations, 1)
        return super().predict(observations, *arguments, **options)

    def compute_values(self, observations: Any, **options: Any) -> np.ndarray:
        self._build_model(observations, 1)
        return super().compute_values(observations, **options)

    def compute_log_probs(self, observations: Any, actions: Any, **options: Any) -> np.ndarray:
        self._build_model(observations, 1)
        return super().compute_log_probs(observations, actions, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        if hasattr(self, "model"):
            return super().__reduce_ex__(protocol)
        return DeferredPolicy, (self.checkpoint, self.run, self.source)

    def _build_model(self, arrays: Any, batch_axis_count: int) -> None:
        if hasattr(self, "model"):
            return
        assert isinstance(self.checkpoint, ImportedCheckpoint)
        arrays = list(map(np.asarray, arrays))
        if not all(1 <= array.ndim - batch_axis_count <= 3 for array in arrays):
            raise UsageError("The policy expects a list with one array per sensor, of 1 to 3 axes per observation.")
        shapes = [array.shape[batch_axis_count:] for array in arrays]
        sensors = tuple(create_sensor(shape, is_uint8=a.dtype == np.uint8) for shape, a in zip(shapes, arrays))
        checkpoint = self.checkpoint.adopt_sensors(sensors)
        if [sensor.shape for sensor in checkpoint.spec.sensors] != shapes:
            raise UsageError(f"The policy is for [{checkpoint.spec}], and got arrays of the shapes {shapes}.")
        super().__init__(checkpoint, self.run, self.source)

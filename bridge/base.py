"""What the three environments share: launching, seeding, parameters, statistics and closing."""

import logging
import secrets
import weakref
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack
from numbers import Integral
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, Self

from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from pydantic import ConfigDict, TypeAdapter, ValidationError

from unigym.bridge.scene import Scene, SceneSettings
from unigym.core.errors import UsageError
from unigym.core.parameters import ParameterValue
from unigym.core.seeding import derive_seed

log = logging.getLogger("unigym")

_PARAMETERS = TypeAdapter(dict[str, ParameterValue], config=ConfigDict(allow_inf_nan=False))


class UnityBridge:
    """Owns the players, which also end when this object is garbage-collected or the process exits."""

    def __init__(
        self,
        settings: SceneSettings,
        seed: int | None,
        parameters: Mapping[str, Any] | None,
        log_directory: str | Path | None,
    ) -> None:
        self._is_editor, self._has_warned_of_seed = not settings.build, False
        self._needs_reset = self._is_first_reset = True
        self._seed = secrets.randbits(31) if seed is None else _check_seed(seed)
        with ExitStack() as stack:
            directory = Path(log_directory or stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True)))
            directory.mkdir(parents=True, exist_ok=True)
            self._scenes = []
            for index in range(settings.players):
                port = settings.port and settings.port + index
                self._scenes.append(Scene(settings.model_copy(update={"players": 1, "port": port}), directory))
                stack.callback(self._scenes[-1].close)
            self.set_parameters(parameters or {})
            self._launch_scenes(self._seed)
            self._inspect_scenes()
            self._finalizer = weakref.finalize(self, stack.pop_all().close)

    @property
    def side_channels(self) -> list[Any]:
        """The custom side channels of the running players."""
        return [channel for scene in self._scenes if scene.env for channel in scene.env.side_channels]

    def set_parameters(self, values: Mapping[str, Any]) -> None:
        """Send environment parameters with the next step or reset. They persist, also through a relaunch.

        Args:
            values: By name, a number or a sampler such as `{"sampler": "uniform", "low": 0, "high": 1}`.
        """
        try:
            parameters = _PARAMETERS.validate_python(values)
        except ValidationError as error:
            name = "".join(f" {key!r}" for key in error.errors()[0]["loc"][:1])
            raise UsageError(
                f"Invalid environment parameter{name}: expected a name with a finite number or a sampler, such as "
                '{"mass": 2} or {"mass": {"sampler": "uniform", "low": 1, "high": 3}}.'
            ) from None
        for scene in self._scenes:
            scene.set_parameters(parameters)

    def collect_statistics(self) -> dict[str, float]:
        """Return the values of Unity's `StatsRecorder` since the last call, averaged over the players."""
        values = defaultdict(list)
        for scene in self._scenes:
            for key, value in scene.env.collect_statistics().items() if scene.env else ():
                values[key].append(value)
        return {key: fmean(player_values) for key, player_values in values.items()}

    def close(self, **_: Any) -> None:
        """End the players, or Play mode in the editor. Later calls do nothing."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> Any:
        self.close()

    def _inspect_scenes(self) -> None:
        """Define the spaces, and raise `UsageError` if the scene does not fit the interface."""
        raise NotImplementedError

    def _launch_scenes(self, seed: int) -> None:
        self._seed = seed
        for index, scene in enumerate(self._scenes):
            scene.launch(seed + index)

    def _prepare_reset(self, seed: int | None, options: Mapping[str, Any] | None) -> None:
        """Unity takes a seed only when it connects, so a seeded reset relaunches the build."""
        self._check_open()
        self._needs_reset = True
        if seed is not None:
            seed = _check_seed(seed)
        elif self._is_first_reset:  # Unity's reset may not undo the steps of `_inspect_scenes`
            seed = self._seed
        if options:
            self.set_parameters(options)
        if not all(scene.env for scene in self._scenes):  # after a failure
            self._launch_scenes(derive_seed(self._seed) if seed is None else seed)
        elif seed is not None and not self._is_editor:
            self._launch_scenes(seed)
        elif seed not in (None, self._seed) and not self._has_warned_of_seed:
            self._has_warned_of_seed = True
            log.warning("The editor ignores reset(seed=%d). Pass the seed when you create the environment.", seed)
        self._is_first_reset = False

    def _check_can_step(self) -> None:
        self._check_open()
        if self._needs_reset:
            raise ResetNeeded("Call reset() before step(): no episode is in progress.")

    def _check_open(self) -> None:
        if not self._finalizer.alive:
            raise ClosedEnvironmentError("The environment is closed.")


def _check_seed(seed: Any) -> int:
    if not isinstance(seed, Integral) or int(seed) < 0:
        raise UsageError(f"seed must be one non-negative integer, not {seed!r}.")
    return int(seed)

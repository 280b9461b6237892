"""One Unity player, whose agents are identified by their Unity ids."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field, ValidationError

from unigym.core.environment import EnvironmentClosedError
from unigym.core.errors import UnigymError, UsageError, suggest_name
from unigym.core.parameters import ParameterValue
from unigym.core.types import Actions, Rows, Spec, Step, Steps
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.channels import SideChannel
from unigym.envs.unity.environment import UnityEnv
from unigym.loggers.terminal import print_messages

_TRAINER_KEYS = ("restarts", "area_size", "package_major_version")


class SceneSettings(UnitySettings):
    side_channels: list[Any] = Field(default_factory=list)
    """Also instances and classes."""

    @property
    def channel_instances(self) -> list[SideChannel]:
        return [channel for channel in self.side_channels if isinstance(channel, SideChannel)]


def parse_settings(build: str | Path | None, side_channels: Sequence[Any], values: dict[str, Any]) -> SceneSettings:
    known_keys = {*UnitySettings.model_fields, "seed", "parameters", "log_directory"}.difference(_TRAINER_KEYS)
    if unknown_keys := sorted(values.keys() - known_keys):
        raise UsageError(f"Unknown argument {unknown_keys[0]!r}. {suggest_name(unknown_keys[0], known_keys)}")
    try:
        # A restart within a step would join two episodes, so a failure raises, and `reset` relaunches.
        settings = SceneSettings.model_validate(
            {"build": build and str(build), "side_channels": side_channels, "restarts": 0, **values}
        )
    except ValidationError as error:
        details = error.errors()[0]
        raise UsageError(f"Invalid {details['loc'][0] if details['loc'] else 'arguments'}: {details['msg']}.") from None
    if settings.players > 1 and not settings.build:
        raise UsageError(f"players={settings.players} requires a build: the editor is a single player.")
    if settings.players > 1 and settings.channel_instances:
        raise UsageError("A side channel instance serves one player. With players > 1, pass its class instead.")
    return settings


class Scene:
    """Exchanges `Steps` whose `slot` column holds Unity's agent ids.

    Attributes:
        specs: The behaviors that have appeared in any launch.
        steps: The last message, which awaits `send` or `reset`.
    """

    def __init__(self, settings: SceneSettings, log_directory: Path) -> None:
        self.specs: dict[str, Spec] = {}
        self.steps: Steps = {}
        self.env: UnityEnv | None = None
        self._settings, self._log_directory = settings, log_directory
        self._parameters: dict[str, ParameterValue] = {}
        self._initial_messages = [(channel, list(channel.message_queue)) for channel in settings.channel_instances]
        for channel, _ in self._initial_messages:
            channel.message_queue.clear()
        self._agent_ids: dict[str, dict[int, int]] = {}  # by behavior and slot
        self._acting_ids: set[int] = set()  # the agents whose current episode has received an action
        self._can_skip_reset = False

    def launch(self, seed: int) -> None:
        """Start a player without waiting for it, in place of any earlier one."""
        self.close()
        for channel, messages in self._initial_messages:
            channel.message_queue[:0] = messages
        with print_messages():  # the prompt to press Play
            self.env = UnityEnv(self._settings, seed=seed, is_training=True, log_directory=self._log_directory)
        self.env.set_parameters(self._parameters)

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        if self.env:
            self.env.set_parameters(values)
        self._parameters |= values
        self._can_skip_reset = False

    def reset(self) -> Steps:
        """Start an episode for every agent, and return the first decision requests."""
        assert self.env
        # Unity's reset does not clear stacked observations, so it is skipped if every agent has just restarted.
        has_messages = any(channel.message_queue for channel in self.env.side_channels)
        if has_messages or self._acting_ids or not self._can_skip_reset:
            self._read_steps(self.env.reset)
            self._acting_ids.clear()
        while not any(step.deciding.size for step in self.steps.values()):
            self.send({})
            self.receive()
        self._can_skip_reset = False
        return self.steps

    def send(self, actions: dict[str, Actions]) -> None:
        assert self.env
        self._can_skip_reset = False
        for name in actions:
            self._acting_ids.update(self.steps[name].deciding.slot.tolist())
        self.env.send(actions)

    def receive(self) -> Steps:
        assert self.env
        self._read_steps(self.env.receive)
        self._can_skip_reset = any(step.deciding.size for step in self.steps.values())
        return self.steps

    def close(self) -> None:
        env, self.env, self._can_skip_reset = self.env, None, False
        if env:
            env.close()

    def _read_steps(self, receive: Callable[[], Steps]) -> None:
        assert self.env
        try:
            steps = receive()
        except (UnigymError, EnvironmentClosedError):
            self.close()
            raise
        self.specs |= self.env.specs
        self.steps = {}
        for name, (ended, deciding) in steps.items():
            # A slot can pass to another agent within a message, so terminal steps use the earlier table.
            ended = _replace_slots(ended, self._agent_ids.get(name, {}))
            self._acting_ids.difference_update(ended.slot.tolist())
            if deciding.size:
                self._agent_ids[name] = self.env.get_agent_ids(name)
                deciding = _replace_slots(deciding, self._agent_ids[name])
            self.steps[name] = Step(ended, deciding)


def _replace_slots(rows: Rows, agent_ids: dict[int, int]) -> Rows:
    if not rows.size:
        return rows
    return rows._replace(slot=np.fromiter(map(agent_ids.__getitem__, rows.slot.tolist()), np.int64, rows.size))

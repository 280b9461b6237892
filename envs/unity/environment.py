"""The `Environment` for Unity builds and the editor."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from unigym.core.environment import Environment, Interface
from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import ParameterValue
from unigym.core.types import Actions, Rows, Step, Steps
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.agent_registry import AgentRegistry, SlotAllocator
from unigym.envs.unity.cameras import BlankFrameDetector, GraphicsRequiredError
from unigym.envs.unity.decoder import Decoder, get_action_sizes
from unigym.envs.unity.player import Player, PlayerQuitError
from unigym.envs.unity.process_pool import UnityProcessPool
from unigym.envs.unity.replies import ActionEncoder
from unigym.envs.unity.sensors import ImageLayout

log = logging.getLogger("unigym")


class _Behavior(NamedTuple):
    decoder: Decoder
    encoder: ActionEncoder
    allocator: SlotAllocator
    package_version: str


class UnityEnv(Environment):
    """Launches the players without waiting for them. Each step holds the rows of the players that have responded.

    Args:
        seed: The first player's seed. Other players and restarts use consecutive seeds.
        is_training: Selects the default engine configuration, and whether a player that quits is restarted.
        log_directory: An existing directory for the players' log files.
    """

    def __init__(self, settings: UnitySettings, *, seed: int, is_training: bool, log_directory: Path) -> None:
        self.specs = {}
        self._settings = settings
        self._behaviors: dict[str, _Behavior] = {}
        self._blank_detectors: dict[str, BlankFrameDetector] = {}  # for behaviors that have not rendered yet
        self._pending_steps: dict[Player, Steps] = {}  # awaiting actions, in the row order of the last `receive`
        self._pool = UnityProcessPool(settings, seed, is_training, log_directory)

    @property
    def side_channels(self) -> list[Any]:
        """The instances of `unity.side_channels`. Each launch of each player has its own."""
        return [channel for player in self._pool.players.values() for channel in player.channels.custom_channels]

    def get_agent_ids(self, behavior: str) -> dict[int, int]:
        """Return, by slot, the Unity id of its latest agent."""
        return dict(self._behaviors[behavior].allocator.agent_ids)

    def reset(self) -> Steps:
        for player in self._pool.players.values():
            if self._pending_steps.pop(player, None) is None:
                player.is_reset_pending = True
            else:
                player.send_reset()
        return self.receive()

    def send(self, actions: dict[str, Actions]) -> None:
        offsets: defaultdict[str, int] = defaultdict(int)
        for player, steps in self._pending_steps.items():
            encoded = {}
            for name, (_, deciding) in steps.items():
                if deciding.size:
                    rows = slice(offsets[name], offsets[name] + deciding.size)
                    continuous, discrete = actions[name]
                    encoded[name] = self._behaviors[name].encoder.encode(continuous[rows], discrete[rows])
                    offsets[name] = rows.stop
            player.send_actions(encoded)
        self._pending_steps.clear()

    def receive(self) -> Steps:
        while not self._pending_steps:
            try:
                for player, request in self._pool.poll_requests():
                    self._handle_request(player, request)
            except GraphicsRequiredError as error:
                log.info("%s has a camera that is blank without graphics. Relaunching with graphics.", error.behavior)
                self._pool.relaunch_with_graphics()
                self._pending_steps.clear()
                del self._behaviors[error.behavior]  # its sensors are inferred again, from rendered images
        if len(self._pending_steps) == 1:
            return dict(*self._pending_steps.values())
        steps_by_behavior = defaultdict(list)
        for steps in self._pending_steps.values():
            for name, step in steps.items():
                steps_by_behavior[name].append(step)
        return {
            name: Step(*(Rows.concatenate(*rows) for rows in zip(*steps))) for name, steps in steps_by_behavior.items()
        }

    def is_ready(self) -> bool:
        return not self._pool.request_queue.empty()

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        if invalid_keys := [key for key in values if not key.isascii()]:
            raise UsageError(f"Unity accepts only ASCII names for environment parameters. Rename {invalid_keys[0]!r}.")
        self._pool.set_parameters(values)

    def collect_statistics(self) -> dict[str, float]:
        return self._pool.statistics.pop_statistics()

    def get_interfaces(self) -> dict[str, Interface]:
        return {
            name: {"spaces": None, "unity_package_version": behavior.package_version}
            for name, behavior in self._behaviors.items()
        }

    def close(self) -> None:
        self._pool.close()

    def _handle_request(self, player: Player, request: bytes) -> None:
        try:
            records = player.handle_request(request)
        except PlayerQuitError:
            self._pool.handle_quit(player)
            return
        except (DecodeError, ValueError) as error:
            raise UnigymError(
                f"Cannot parse a message on port {player.server.port}: {error}. Check that the client is Unity."
            ) from error
        if records is None:
            return
        if steps := {name: step for name, data in records.items() if (step := self._decode_step(player, name, data))}:
            self._pending_steps[player] = steps
        else:
            player.send_actions({})

    def _decode_step(self, player: Player, name: str, data: bytes) -> Step | None:
        """Return None while the behavior's cameras are blank."""
        try:
            registry = player.agent_registries.get(name) or self._register_behavior(player, name, data)
            records = self._behaviors[name].decoder.decode(data)
            if name in self._blank_detectors:
                if not self._blank_detectors[name].is_rendering(records):
                    return None
                del self._blank_detectors[name]
            return registry.build_step(records)
        except (DecodeError, ValueError) as error:
            raise UnigymError(
                f"Cannot decode the behavior {name!r}: {error}. Agents that share a Behavior Name must have identical,"
                " fixed sensors and actions."
            ) from error

    def _register_behavior(self, player: Player, name: str, data: bytes) -> AgentRegistry:
        """Called when `player` sends the behavior for the first time since its last reset."""
        if name not in player.brain_parameters:
            raise ValueError("the player did not declare its actions")
        continuous, branches = get_action_sizes(player.brain_parameters[name])
        if 0 in branches or not (continuous or branches):
            problem = "a discrete branch of size 0" if branches else "no actions"
            raise UsageError(f"{name!r} has {problem}. Fix the Actions in its Behavior Parameters.")
        if name not in self._behaviors:
            version = player.package_version
            decoder = Decoder(
                data,
                player.brain_parameters[name],
                ImageLayout.from_package_version(version, self._settings.raw_image_order),
            )
            if self._pool.executable and not self._settings.allow_blank_frames:
                self._blank_detectors[name] = BlankFrameDetector(name, decoder, self._pool.has_graphics)
            self._behaviors[name] = _Behavior(decoder, ActionEncoder(decoder.spec), SlotAllocator(), version)
            self.specs[name] = decoder.spec
        if (continuous, branches) != (self.specs[name].continuous, self.specs[name].branches):
            raise ValueError(f"its actions differ from those first declared ({self.specs[name]})")
        registry = AgentRegistry(self._behaviors[name].allocator, self._settings.area_size, player.group_namespace)
        player.agent_registries[name] = registry
        return registry

"""The protocol state of one launch of a build, or of the editor."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum, auto
from itertools import count
from pathlib import Path
from typing import Any

from unigym.core.errors import UnigymError
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity import replies, views
from unigym.envs.unity.agent_registry import AgentRegistry
from unigym.envs.unity.channels import SideChannels
from unigym.envs.unity.process import PlayerProcess, get_unused_log_path
from unigym.envs.unity.schema import Initialization
from unigym.envs.unity.server import RpcServer

EDITOR_PORT = 5004

_group_namespaces = count()


class PlayerState(Enum):
    LAUNCHED = auto()
    CONNECTED = auto()  # the handshake is complete
    RUNNING = auto()  # it has sent a step
    CLOSED = auto()


class PlayerQuitError(Exception):
    """The player sent its shutdown message."""


class Player:
    """Listens from construction on.

    Args:
        on_request: Called on the server's thread with this player and each serialized request.
        on_connect: Called at the handshake, to queue the first side channel messages.
    """

    def __init__(
        self,
        settings: UnitySettings,
        index: int,
        seed: int,
        channels: SideChannels,
        on_request: Callable[[tuple["Player", bytes]], None],
        on_connect: Callable[[SideChannels], None],
    ) -> None:
        self.index, self.channels = index, channels
        self.state = PlayerState.LAUNCHED
        self.process: PlayerProcess | None = None
        self.package_version = ""
        self.brain_parameters: dict[str, Any] = {}
        self.agent_registries: dict[str, AgentRegistry] = {}
        self.group_namespace = next(_group_namespaces)
        self.is_reset_pending = False  # if set, the reply to the next request is a reset
        self._settings, self._seed, self._on_connect = settings, seed, on_connect
        self._last_reply_time = time.monotonic()
        base_port = settings.port or (0 if settings.build else EDITOR_PORT)
        self.server = RpcServer(base_port and base_port + index, lambda request: on_request((self, request)))

    def launch_build(self, executable: Path, has_graphics: bool, log_directory: Path) -> None:
        arguments = [] if has_graphics else ["-nographics", "-batchmode"]
        arguments += ["--mlagents-port", str(self.server.port), *self._settings.arguments]
        self.process = PlayerProcess(executable, arguments, get_unused_log_path(log_directory.resolve(), self.index))

    def handle_request(self, data: bytes) -> dict[str, bytes] | None:
        """Return each behavior's records, which await `send_actions` or `send_reset`, or None if a reply was sent."""
        request = views.Request.FromString(data)
        if request.header.status != 200:
            self._send_reply(replies.SHUTDOWN_MESSAGE)
            raise PlayerQuitError
        output = request.output
        if output.initialization:
            initialization = Initialization.FromString(output.initialization)
            if initialization.communication_version and not output.HasField("step"):
                self._handle_handshake(initialization)
                return None
            self.brain_parameters |= {brain.brain_name: brain for brain in initialization.brain_parameters}
        if self.state is PlayerState.LAUNCHED:
            raise ValueError("the first message is not a handshake")
        if output.HasField("step"):
            self.state = PlayerState.RUNNING
            if side_channel := output.step.side_channel:
                self.channels.dispatch_messages(side_channel)
        if self.is_reset_pending:
            self.send_reset()
            return None
        return {entry.name: records for entry in output.step.behaviors if (records := entry.records)}

    def send_actions(self, actions: dict[str, bytes]) -> None:
        self._send_reply(replies.build_step(actions, self.channels.flush_messages()))

    def send_reset(self) -> None:
        """Unity sends no terminal steps for the episodes that a reset interrupts."""
        self.is_reset_pending = False
        self._release_agents()
        self._send_reply(replies.build_reset(self.channels.flush_messages()))

    def send_shutdown(self) -> None:
        self.server.set_final_reply(replies.SHUTDOWN_MESSAGE)

    def detect_failure(self) -> str | None:
        """Describe the exit or timeout of a build whose next request is due, or return None."""
        if not self.process or self.server.has_pending_request:
            return None
        if (code := self.process.poll_exit_code()) is not None:
            return f"exited with code {code}" + ("." if self.state is PlayerState.RUNNING else " during startup.")
        timeout = self._settings.timeout
        if time.monotonic() - self._last_reply_time < timeout:
            return None
        if self.state is PlayerState.LAUNCHED:
            return (
                f"did not connect within {timeout:g} s. Its first scene must contain an ML-Agents agent and start"
                " without user input. If it loads slowly, increase unity.timeout."
            )
        if self.state is PlayerState.CONNECTED:
            return (
                f"connected, but no agent requested a decision within {timeout:g} s. Add a Decision Requester to the"
                " agents and set their Behavior Type to Default, or increase unity.timeout."
            )
        return f"did not respond within {timeout:g} s (unity.timeout)."

    def close(self, grace_seconds: float = 0) -> None:
        """Kill the build. Only a running one has `grace_seconds` to quit: before that, Unity ignores a shutdown."""
        state, self.state = self.state, PlayerState.CLOSED
        if state is PlayerState.CLOSED:
            return
        self._release_agents()
        self.send_shutdown()
        with ExitStack() as cleanup:
            cleanup.callback(self.server.close)
            if self.process:
                cleanup.callback(self.process.close)
                self.process.poll_exit_code(timeout=grace_seconds if state is PlayerState.RUNNING else 0)

    def _handle_handshake(self, initialization: Any) -> None:
        """Also called when an editor reconnects after a crash."""
        self.package_version, protocol_version = initialization.package_version, initialization.communication_version
        if protocol_version.split(".")[0] != replies.PROTOCOL_VERSION.split(".")[0]:
            raise UnigymError(
                f"The scene's ML-Agents package {self.package_version} uses protocol {protocol_version}, but unigym"
                f" uses {replies.PROTOCOL_VERSION}. Use a version of com.unity.ml-agents from 2.0 to 4.x."
            )
        self.state, self.is_reset_pending = PlayerState.CONNECTED, True
        self._on_connect(self.channels)
        self._send_reply(replies.build_handshake(self._seed % 2**31, self._settings.areas))

    def _release_agents(self) -> None:
        self.group_namespace = next(_group_namespaces)
        for registry in self.agent_registries.values():
            registry.release_all_slots()
        self.agent_registries = {}

    def _send_reply(self, message: bytes) -> None:
        self._last_reply_time = time.monotonic()
        self.server.send_reply(message)

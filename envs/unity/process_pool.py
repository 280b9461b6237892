"""Launches the players of a run, receives their requests, and restarts those that fail."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue

from unigym.core import interrupts, wakeup
from unigym.core.environment import EnvironmentClosedError, PlayModeExitedError
from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import ParameterValue
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity.builds import find_build
from unigym.envs.unity.cameras import DISPLAY_HINT
from unigym.envs.unity.channels import SideChannels, StatsAggregator
from unigym.envs.unity.player import Player, PlayerState

log = logging.getLogger("unigym")

HEALTH_CHECK_INTERVAL_SECONDS = 0.1
QUIT_TIMEOUT_SECONDS = 2


class UnityProcessPool:
    def __init__(self, settings: UnitySettings, seed: int, is_training: bool, log_directory: Path) -> None:
        self.executable = find_build(settings.build) if settings.build else None
        if not self.executable and settings.players > 1:
            raise UsageError(f"unity.players={settings.players} requires a build (-e): the editor is a single player.")
        self.has_graphics = not is_training and _has_display() if settings.graphics is None else settings.graphics
        self.statistics = StatsAggregator()
        self.players: dict[int, Player] = {}
        self.request_queue: SimpleQueue[tuple[Player, bytes]] = SimpleQueue()
        self._settings, self._seed, self._is_training, self._log_directory = settings, seed, is_training, log_directory
        self._parameters: dict[str, ParameterValue] = {}
        self._restart_counts = [0] * settings.players
        self._next_health_check_time = 0.0
        try:
            for index in range(settings.players):
                self._start_player(index)
        except BaseException:
            self.close()
            raise
        if not self.executable:
            log.info("Listening on port %d. Press Play in the Unity editor.", self.players[0].server.port)

    def poll_requests(self) -> Iterator[tuple[Player, bytes]]:
        """Yield the queued requests, waiting up to `HEALTH_CHECK_INTERVAL_SECONDS` for the first."""
        interrupts.raise_if_pending()
        if time.monotonic() >= self._next_health_check_time:
            self._check_health()
        try:
            requests = [self.request_queue.get(timeout=HEALTH_CHECK_INTERVAL_SECONDS)]
        except Empty:
            return
        requests += [self.request_queue.get() for _ in range(self.request_queue.qsize())]
        yield from (request for request in requests if request[0].state is not PlayerState.CLOSED)

    def handle_quit(self, player: Player) -> None:
        """In training, a build that quits is treated like one that crashed."""
        if not player.process:
            raise PlayModeExitedError("The editor left Play mode.")
        if player.state is PlayerState.RUNNING and not self._is_training:
            raise EnvironmentClosedError("The player was closed.")
        player.process.poll_exit_code(timeout=QUIT_TIMEOUT_SECONDS)
        self._restart_player(player, player.detect_failure() or "quit.")

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        self._parameters |= values
        for player in self.players.values():
            if player.state is not PlayerState.LAUNCHED:  # the others receive all parameters at the handshake
                player.channels.set_parameters(values)

    def relaunch_with_graphics(self) -> None:
        self.has_graphics = True
        self.close()
        for index, player in self.players.items():
            player.channels.requeue_first_messages()
            self._start_player(index)

    def close(self) -> None:
        deadline = time.monotonic() + QUIT_TIMEOUT_SECONDS
        with ExitStack() as cleanup:
            for player in self.players.values():
                cleanup.callback(lambda player: player.close(max(deadline - time.monotonic(), 0)), player)
                player.send_shutdown()

    def _start_player(self, index: int) -> None:
        # A restart uses a new seed, so that it does not reproduce the crash.
        seed_offset = index + self._restart_counts[index] * self._settings.players
        channels = SideChannels(self._settings, self.statistics, self._seed, seed_offset)
        player = self.players[index] = Player(
            self._settings, index, self._seed + seed_offset, channels, self._queue_request, self._configure_channels
        )
        if self.executable:
            player.launch_build(self.executable, self.has_graphics, self._log_directory)

    def _queue_request(self, request: tuple[Player, bytes]) -> None:
        self.request_queue.put(request)
        wakeup.notify_waiters()

    def _configure_channels(self, channels: SideChannels) -> None:
        channels.configure_engine(self._is_training)
        channels.set_parameters(self._parameters)

    def _check_health(self) -> None:
        self._next_health_check_time = time.monotonic() + HEALTH_CHECK_INTERVAL_SECONDS
        for player in list(self.players.values()):
            if failure := player.detect_failure():
                self._restart_player(player, failure)

    def _restart_player(self, player: Player, failure: str) -> None:
        """Raises `UnigymError` if the player failed before its first step or has reached `unity.restarts`."""
        assert player.process
        name = f"Unity player {player.index}" if len(self.players) > 1 else "The Unity player"
        restart_count, log_tail = self._restart_counts[player.index], player.process.read_log_tail()
        was_running = player.state is PlayerState.RUNNING
        hint = f" {DISPLAY_HINT}" if self.has_graphics and player.state is PlayerState.LAUNCHED else ""
        player.close()
        if not was_running:
            raise UnigymError(f"{name} {failure}{hint}{log_tail}")
        if restart_count == self._settings.restarts:
            raise UnigymError(f"{name} {failure} It has reached the limit unity.restarts={restart_count}.{log_tail}")
        log.warning("%s %s Restarting it.%s", name, failure, log_tail)
        self._restart_counts[player.index] += 1
        self._start_player(player.index)


def _has_display() -> bool:
    return sys.platform != "linux" or any(map(os.environ.get, ["DISPLAY", "WAYLAND_DISPLAY"]))

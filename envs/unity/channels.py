"""Side channels: engine configuration, environment parameters, statistics and custom channels."""

import logging
import struct
import zlib
from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from uuid import UUID

from unigym.core.errors import UnigymError, UsageError
from unigym.core.parameters import Gaussian, MultiRange, ParameterValue, Uniform
from unigym.envs.settings.unity import UnitySettings
from unigym.envs.unity import schema  # noqa: F401

# isort: split
from mlagents_envs.side_channel import IncomingMessage, SideChannel
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsAggregationMethod, StatsSideChannel

log = logging.getLogger("unigym")

_MESSAGE_HEADER = struct.Struct("<16sI")  # channel id, payload length


class StatsAggregator(StatsSideChannel):
    """Keeps running totals over all players, so memory use does not depend on how often they are read."""

    def __init__(self) -> None:
        super().__init__()
        self._totals: dict[str, tuple[float, int]] = {}

    def on_message_received(self, message: IncomingMessage) -> None:
        key, value, method = message.read_string(), message.read_float32(), message.read_int32()
        total, count = self._totals.get(key, (0, 0))
        if method == StatsAggregationMethod.MOST_RECENT.value:
            self._totals[key] = value, 1
        else:  # a histogram is reported as its mean
            self._totals[key] = total + value, 1 if method == StatsAggregationMethod.SUM.value else count + 1

    def pop_statistics(self) -> dict[str, float]:
        totals, self._totals = self._totals, {}
        return {key: total / count for key, (total, count) in totals.items()}


class SideChannels:
    """One player's side channels. `seed_offset` makes its samplers' seeds differ from those of other players."""

    def __init__(self, settings: UnitySettings, statistics: StatsAggregator, seed: int, seed_offset: int) -> None:
        self._settings, self._seed, self._seed_offset = settings, seed, seed_offset
        self._engine_channel, self._parameters_channel = EngineConfigurationChannel(), EnvironmentParametersChannel()
        self.custom_channels = [_create_channel(entry) for entry in settings.side_channels]
        builtin_channels = [self._engine_channel, self._parameters_channel, statistics]
        self._channels_by_id = {channel.channel_id: channel for channel in [*builtin_channels, *self.custom_channels]}
        # A script's own instance of a standard channel is accepted. Its messages follow the built-in one's.
        ids = [channel.channel_id for channel in self.custom_channels]
        named_ids = {id_ for id_, entry in zip(ids, settings.side_channels) if isinstance(entry, str)}
        if len(set(ids)) < len(ids) or any(channel.channel_id in named_ids for channel in builtin_channels):
            raise UsageError("Each of unity.side_channels requires a unique UUID that no built-in channel uses.")
        self._managers = [SideChannelManager(builtin_channels), SideChannelManager(self.custom_channels)]
        self._unknown_ids: set[UUID] = set()
        self._first_messages: list[list[bytes]] | None = None  # by custom channel

    def configure_engine(self, is_training: bool) -> None:
        settings = self._settings
        # Unity persists the window size, so without an explicit one, inference would inherit that of the last training.
        width, height = (84, 84) if is_training and not settings.graphics else (1280, 720)
        # A capture frame rate ties game time to frames, so inference speed would depend on the monitor's refresh rate.
        capture_rate = settings.capture_frame_rate
        self._engine_channel.set_configuration_parameters(
            width=settings.width or width,
            height=settings.height or height,
            quality_level=settings.quality_level,
            time_scale=settings.time_scale or (20 if is_training else 1),
            target_frame_rate=settings.target_frame_rate,
            capture_frame_rate=(60 if is_training else 0) if capture_rate is None else capture_rate,
        )

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        channel = self._parameters_channel
        for key, value in values.items():
            if not isinstance(value, Uniform | Gaussian | MultiRange):
                channel.set_float_parameter(key, value)
                continue
            seed = zlib.crc32(f"{self._seed} {key}".encode()) if value.seed is None else value.seed
            seed = (seed + self._seed_offset) % 2**31
            if isinstance(value, Uniform):
                channel.set_uniform_sampler_parameters(key, value.low, value.high, seed)
            elif isinstance(value, Gaussian):
                channel.set_gaussian_sampler_parameters(key, value.mean, value.deviation, seed)
            else:
                channel.set_multirangeuniform_sampler_parameters(key, value.intervals, seed)

    def requeue_first_messages(self) -> None:
        """Let a script's channel instances repeat, for another player, what they sent before the scene was loaded."""
        for channel, messages in zip(self.custom_channels, self._first_messages or ()):
            channel.message_queue[:0] = messages

    def flush_messages(self) -> bytes:
        if self._first_messages is None:
            self._first_messages = [list(channel.message_queue) for channel in self.custom_channels]
        return b"".join([manager.generate_side_channel_messages() for manager in self._managers])

    def dispatch_messages(self, data: bytes) -> None:
        """Replaces the method of `SideChannelManager`, which warns about an unknown channel at every step."""
        for channel_id, payload in _split_messages(data):
            if channel := self._channels_by_id.get(channel_id):
                try:
                    channel.on_message_received(IncomingMessage(payload))
                except Exception as error:
                    raise UnigymError(
                        f"Side channel {type(channel).__name__} failed to process a message: {error!r}"
                    ) from error
            elif channel_id not in self._unknown_ids:
                self._unknown_ids.add(channel_id)
                log.warning("Ignoring messages on side channel %s, which is not in unity.side_channels.", channel_id)


def _split_messages(data: bytes) -> Iterator[tuple[UUID, bytes]]:
    end = 0
    while end < len(data):
        start = end + _MESSAGE_HEADER.size
        channel_id, length = _MESSAGE_HEADER.unpack(data[end:start].ljust(_MESSAGE_HEADER.size))
        end = start + length
        if end > len(data):
            raise ValueError("a side channel message is truncated")
        yield UUID(bytes_le=channel_id), data[start:end]


def _create_channel(name: str | type | SideChannel) -> SideChannel:
    if isinstance(name, SideChannel):
        return name
    try:
        channel = (resolve_name(name) if isinstance(name, str) else name)()
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot create the side channel {name!r}: {error}. Specify module:Class for a class without arguments."
        ) from error
    if not isinstance(channel, SideChannel):
        raise UsageError(f"{name!r} is not a side channel. Derive it from mlagents_envs.side_channel.SideChannel.")
    return channel

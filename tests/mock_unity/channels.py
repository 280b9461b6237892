"""The player's side of the side channels."""

import io
import struct
from uuid import UUID

import numpy as np

ENGINE_CHANNEL_ID = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS_CHANNEL_ID = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS_CHANNEL_ID = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
ECHO_CHANNEL_ID = UUID("621f0a70-4f87-11ea-a6bf-784f4387d1f7")  # a custom channel that returns each payload reversed
MEAN, LATEST, SUM, HISTOGRAM = range(4)

ENGINE_SETTINGS = [
    ("ii", ["width", "height"]),
    ("i", ["quality_level"]),
    ("f", ["time_scale"]),
    ("i", ["target_frame_rate"]),
    ("i", ["capture_frame_rate"]),
]


class StructReader(io.BytesIO):
    def read_values(self, struct_format):
        return struct.unpack(f"<{struct_format}", self.read(struct.calcsize(f"<{struct_format}")))


class SideChannels:
    def __init__(self):
        self.engine = {}
        self.parameters = {}
        self._generators = {}
        self._outgoing = b""

    def get_parameter(self, key, default):
        """A sampler returns a new sample at every call."""
        value = self.parameters.get(key, default)
        if not isinstance(value, dict):
            return value
        rng, arguments = self._generators[key], value["arguments"]
        if value["sampler"] == "gaussian":
            return rng.normal(*arguments)
        intervals = np.reshape(arguments, (-1, 2))
        lengths = intervals[:, 1] - intervals[:, 0] + 1e-12
        return rng.uniform(*rng.choice(intervals, p=lengths / lengths.sum()))

    def add_stat(self, key, value, aggregation=MEAN):
        self.queue_message(
            STATS_CHANNEL_ID, struct.pack("<i", len(key)) + key.encode() + struct.pack("<fi", value, aggregation)
        )

    def queue_message(self, channel_id, payload):
        self._outgoing += channel_id.bytes_le + struct.pack("<i", len(payload)) + payload

    def flush_messages(self):
        data, self._outgoing = self._outgoing, b""
        return data

    def dispatch_messages(self, data):
        stream = StructReader(data)
        while id_bytes := stream.read(16):
            channel_id, message = UUID(bytes_le=id_bytes), StructReader(stream.read(*stream.read_values("i")))
            if channel_id == ENGINE_CHANNEL_ID:
                struct_format, names = ENGINE_SETTINGS[message.read_values("i")[0]]
                self.engine.update(zip(names, message.read_values(struct_format)))
            elif channel_id == PARAMETERS_CHANNEL_ID:
                self._set_parameter(message)
            elif channel_id == ECHO_CHANNEL_ID:
                self.queue_message(ECHO_CHANNEL_ID, message.read()[::-1])

    def _set_parameter(self, message):
        key = message.read(*message.read_values("i")).decode("ascii")
        if message.read_values("i") == (0,):
            (self.parameters[key],) = message.read_values("f")
            return
        seed, sampler_type = message.read_values("ii")
        arguments = message.read_values("f" * (message.read_values("i")[0] if sampler_type == 2 else 2))
        self.parameters[key] = {
            "sampler": ["uniform", "gaussian", "multirange"][sampler_type],
            "seed": seed,
            "arguments": arguments,
        }
        self._generators[key] = np.random.default_rng(abs(seed))

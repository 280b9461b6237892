"""The vectorized decoder against a per-agent reference, on synthetic and recorded messages."""

import io
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.internal.decoder import _DecodeVarint32 as read_varint
from mock_unity import wire
from PIL import Image
from unity_messages import build_brain_parameters, build_float_observation, build_png_observation, serialize_records

from unigym.core.types import NO_ROWS, Spec
from unigym.envs.unity import agent_registry, replies
from unigym.envs.unity.agent_registry import AgentRegistry, SlotAllocator
from unigym.envs.unity.cameras import find_uniform_colors
from unigym.envs.unity.decoder import Decoder
from unigym.envs.unity.schema import AgentList, UnityMessage
from unigym.envs.unity.sensors import ImageLayout

DEMO_DIRECTORY = Path(__file__).parents[4] / "shared" / "unity" / "demos"


def decode_sensor(*observations, package="2.0.1", order="auto"):
    data = serialize_records(*({"observations": [observation]} for observation in observations))
    decoder = Decoder(data, build_brain_parameters(), ImageLayout.from_package_version(package, order))
    return decoder.spec.sensors[0], decoder.decode(data).obs[0]


def decode_reference_observation(observation):
    if observation.compression_type:
        return np.array(Image.open(io.BytesIO(observation.compressed_data)))
    return np.array(observation.float_data.data, np.float32).reshape(observation.shape)


def decode_reference_mask(record, width):
    return (
        [not is_disabled for is_disabled in record.action_mask]
        if record.action_mask and not record.done
        else [True] * width
    )


def iterate_reference_transitions(messages):
    """Yield (observation, mask, reward, next observation, done, terminal), tracking each agent by its id."""
    previous = {}
    for records in messages:
        for record in sorted(records, key=lambda record: not record.done):
            observation = decode_reference_observation(record.observations[0]).tolist()
            if record.id in previous:
                terminal = record.done and not record.max_step_reached
                yield *previous.pop(record.id), record.reward + record.group_reward, observation, record.done, terminal
            if not record.done:
                previous[record.id] = observation, decode_reference_mask(record, 3)


def iterate_decoded_transitions(messages):
    """Yield the same tuples from `Decoder` and `AgentRegistry`, tracking each agent by its slot."""
    decoder = Decoder(
        serialize_records(*messages[0]), build_brain_parameters(branches=[3]), ImageLayout.from_package_version("3.0.0")
    )
    registry, previous = AgentRegistry(SlotAllocator()), {}
    for records in messages:
        ended, deciding = registry.build_step(decoder.decode(serialize_records(*records)))
        assert not ended.first.any() and not deciding.terminal.any()
        for rows in ended, deciding:
            assert rows is NO_ROWS or len(set(rows.slot)) == rows.size > 0
            for row, slot in enumerate(rows.slot):
                assert slot < 12
                observation = rows.obs[0][row].tolist()
                if not rows.first[row]:
                    yield *previous.pop(slot), rows.reward[row], observation, rows is ended, rows.terminal[row]
                if rows is deciding:
                    previous[slot] = observation, rows.mask[row].tolist()


@pytest.mark.parametrize("seed", range(3))
def test_transitions_match_the_reference_decoder(seed):
    rng = np.random.default_rng(seed)

    def build_record(agent_id, done):
        return {
            "id": agent_id,
            "done": done,
            "max_step_reached": done and rng.random() < 0.5,
            "reward": rng.choice([0, 0.5, -1]),
            "group_reward": rng.choice([0, 2]),
            "action_mask": (rng.random(3) < 0.3).tolist() if agent_id % 3 else [],
            "observations": [build_float_observation(rng.random(2))],
        }

    messages = []
    for _ in range(200):  # an id can have a terminal step, a decision step, both or neither
        records = [
            build_record(agent_id, done)
            for done in (True, False)
            for agent_id in rng.choice(12, rng.choice([0, 1, 4, 12]), replace=False).tolist()
        ]
        messages += [AgentList(value=rng.permutation(records).tolist()).value] if records else []
    expected = list(iterate_reference_transitions(messages))
    assert len(expected) > 300
    assert list(iterate_decoded_transitions(messages)) == expected


def test_negative_zero_reward_does_not_shift_other_rewards():
    data = serialize_records({"reward": -0.0}, {"id": 1, "reward": 1}, {"id": 2})
    assert Decoder(data, build_brain_parameters(1), ImageLayout.from_package_version("3.0.0")).decode(
        data
    ).reward.tolist() == [0, 1, 0]


def test_stale_agent_ids_are_evicted_and_active_ids_are_kept():
    def build_message(ids):
        return serialize_records(*({"id": agent_id} for agent_id in ids))

    decoder, registry = (
        Decoder(build_message([0]), build_brain_parameters(1), ImageLayout.from_package_version("3.0.0")),
        AgentRegistry(SlotAllocator()),
    )
    max_slot = 0
    for message_index, start in enumerate(range(2, 100_000, 500)):
        persistent_ids = [0, 1] if message_index % 10 == 0 else [0]
        deciding = registry.build_step(
            decoder.decode(build_message([*persistent_ids, *range(start, start + 500)]))
        ).deciding
        assert deciding.slot[: len(persistent_ids)].tolist() == persistent_ids
        assert deciding.first.tolist() == [message_index == 0] * len(persistent_ids) + [True] * 500
        max_slot = max(max_slot, deciding.slot.max())
    assert max_slot < 2.2 * agent_registry.MIN_GENERATION_SIZE


def read_demo_records(path):
    from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
    from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto

    def read_delimited(data, start):
        size, start = read_varint(data, start)
        return data[start : start + size], start + size

    data = path.read_bytes()
    parameters, offset = read_delimited(data, 33)
    records = b""
    for _ in range(min(DemonstrationMetaProto.FromString(read_delimited(data, 0)[0]).number_steps, 400)):
        pair, offset = read_delimited(data, offset)
        records += wire.encode_field(1, read_delimited(pair, 1)[0])  # the agent's record, exactly as Unity wrote it
    return BrainParametersProto.FromString(parameters), records


@pytest.mark.skipif(not DEMO_DIRECTORY.is_dir(), reason="needs demonstrations recorded by Unity")
@pytest.mark.parametrize(
    ("name", "description"),
    [
        ("Racing_RevLeft", "vector 42, vector 135, vector 25 -> 2 continuous and discrete [2]"),
        ("testhybridvis", "image 84x84x3, vector 1 -> 3 continuous and discrete [2]"),
        ("ExpertGridWorld", "image 64x84x3 -> discrete [5]"),
        ("testdcvis", "image 84x84x3, vector 0 -> discrete [3, 3, 3, 2]"),
        ("ExpertPyramid", "vector 56, vector 56, vector 56, vector 4 -> discrete [5]"),
        ("ExpertBasic", "vector 20 -> discrete [3]"),
        ("Expert3DBall", "vector 8 -> 2 continuous"),
        ("ExpertCrawlerDyn", "vector 126 -> 20 continuous"),
        ("test4", "vector 8 -> 2 continuous"),
    ],
)
def test_recorded_demo_matches_the_reference_decoder(name, description):
    parameters, data = read_demo_records(DEMO_DIRECTORY / f"{name}.demo")
    decoder = Decoder(data, parameters, ImageLayout.from_package_version("2.0.1"))
    decoded, expected = decoder.decode(data), AgentList.FromString(data).value
    assert str(decoder.spec) == description
    assert decoded.ids == [record.id for record in expected]
    assert decoded.reward.tolist() == [record.reward for record in expected]
    assert decoded.terminal.tolist() == [record.done and not record.max_step_reached for record in expected]
    assert decoded.mask.tolist() == [decode_reference_mask(record, sum(decoder.spec.branches)) for record in expected]
    for index, observation in enumerate(decoded.obs):
        assert np.array_equal(
            observation, [decode_reference_observation(record.observations[index]) for record in expected]
        )
    assert not any(find_uniform_colors(decoder, decoded).values())


@pytest.mark.parametrize("package", ["2.0.1", "3.0.0-exp.1", "4.0.0", "4.0.1", "4.1.0"])
@pytest.mark.parametrize("png", [True, False])
@pytest.mark.parametrize(("channels", "stack"), [(1, 1), (3, 1), (6, 1), (5, 1), (1, 3), (3, 2), (5, 3)])
def test_marked_pixel_keeps_its_position(package, png, channels, stack):
    image = np.zeros((1, 64, 84, channels * stack), np.uint8)
    image[0, 10, 70, -channels:] = 100 + np.arange(channels)  # the older frames of a stack start as zeros
    version = tuple(map(int, package[:5].split(".")))
    encoder = wire.SensorEncoder(wire.Sensor("CameraSensor", (64, 84, channels), is_png=png, stack_size=stack), version)
    data = wire.encode_field(1, *encoder.encode_observations(image))
    decoder = Decoder(data, build_brain_parameters(), ImageLayout.from_package_version(package))
    (observation,) = decoder.decode(data).obs
    assert observation.dtype == np.uint8 and observation.flags.writeable and np.array_equal(observation, image)
    assert decoder.spec.sensors[0].frames == 1


def test_raw_image_order_can_be_overridden():
    planes = np.arange(24.0).reshape(2, 3, 4)
    _, observation = decode_sensor(
        build_float_observation(planes, dimension_properties=[1, 2, 2]), package="4.0.0", order="chw"
    )
    assert np.array_equal(observation[0], planes.transpose(1, 2, 0))


def test_png_layout_is_inferred_from_its_size_without_dimension_properties():
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    assert np.array_equal(decode_sensor(build_png_observation(pixels, shape=[3, 5, 7]), package="2.0.1")[1][0], pixels)
    assert np.array_equal(decode_sensor(build_png_observation(pixels, shape=[5, 7, 3]), package="3.0.0")[1][0], pixels)


def test_png_alpha_grayscale_and_channel_mapping():
    pixels = np.random.default_rng(0).integers(256, size=(5, 7, 4), dtype=np.uint8)
    rgb = pixels[..., :3]
    assert np.array_equal(decode_sensor(build_png_observation(pixels, shape=[5, 7, 3]))[1][0], rgb)
    assert np.array_equal(
        decode_sensor(build_png_observation(rgb, shape=[5, 7, 1]))[1][0, ..., 0], rgb.mean(axis=2).round()
    )
    swapped = build_png_observation(rgb, shape=[5, 7, 2], compressed_channel_mapping=[1, -1, 0])
    assert np.array_equal(decode_sensor(swapped)[1][0], rgb[..., [2, 0]])


@pytest.mark.parametrize(
    ("name", "value"), [("CameraSensor", 0.1234), ("CameraSensor", 1), ("DepthCamera", 0.2), ("GridSensor", 0.2)]
)
def test_ambiguous_float_images_are_not_quantized(name, value):
    sensor, observation = decode_sensor(
        build_float_observation(np.full((4, 4, 1), value), name=name),
        build_float_observation(np.full((4, 4, 1), 0.0012)),
    )
    assert sensor.dtype == "float32" and (observation[1] == np.float32(0.0012)).all()


def test_fixed_size_matrix_is_a_vector_sensor_with_its_shape():
    sensor, observation = decode_sensor(build_float_observation(np.eye(2, 3), dimension_properties=[1, 1]))
    assert (sensor.kind, sensor.shape) == ("vector", (2, 3)) and np.array_equal(observation[0], np.eye(2, 3))


BLACK_PNG = build_png_observation(np.zeros((4, 6, 3), np.uint8))


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (build_float_observation(np.ones(3)), build_float_observation(np.ones(4)), "sensors changed"),
        (build_float_observation(np.ones((2, 3))), build_float_observation(np.ones((3, 2))), "sensors changed"),
        (build_float_observation(np.ones(3)), build_float_observation(np.ones(2), shape=[3]), "size does not match"),
        (BLACK_PNG, build_float_observation(np.ones((4, 6, 3))), "size does not match"),
        (BLACK_PNG, build_png_observation(np.zeros((6, 4, 3), np.uint8), shape=[4, 6, 3]), "6x4"),
        (BLACK_PNG, BLACK_PNG | {"compressed_data": BLACK_PNG["compressed_data"][:45]}, "corrupt"),
        (BLACK_PNG, BLACK_PNG | {"compressed_data": b"GIF89a" * 9}, "not a PNG"),
        (BLACK_PNG, BLACK_PNG | {"compressed_data": b""}, "0 PNGs"),
    ],
)
def test_mismatched_observation_is_rejected(first, second, message):
    with pytest.raises(ValueError, match=message):
        decode_sensor(first, second)


def test_mask_of_wrong_length_is_rejected():
    data = serialize_records({"action_mask": [True] * 2}, {"action_mask": [True] * 4})
    with pytest.raises(ValueError, match="mask"):
        Decoder(data, build_brain_parameters(branches=[3]), ImageLayout.from_package_version("3.0.0")).decode(data)


@pytest.mark.parametrize(("continuous", "branches"), [(2, ()), (0, (3, 2)), (40, (2, 300, 70_000)), (0, ()), (0, (1,))])
def test_actions_parse_with_the_official_schema(continuous, branches):
    rng = np.random.default_rng(0)
    continuous_actions = rng.uniform(-1, 1, (9, continuous)).astype(np.float32)
    discrete_actions = (rng.random((9, len(branches))) * branches).astype(np.int64)
    records = replies.ActionEncoder(Spec((), continuous, branches)).encode(continuous_actions, discrete_actions)
    reply = UnityMessage.FromString(replies.build_step({"Bäll?team=0": records}, b"side")).unity_input.rl_input
    actions = reply.agent_actions["Bäll?team=0"].value
    assert [action.continuous_actions for action in actions] == continuous_actions.tolist()
    assert [action.discrete_actions for action in actions] == discrete_actions.tolist()
    assert reply.side_channel == b"side"

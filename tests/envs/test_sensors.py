"""The sensor transforms of `gym.sensors`."""

import numpy as np
import pytest
from gymnasium import spaces

from unigym.core.errors import UsageError
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.observations import ObservationEncoder

SPACE = spaces.Dict(
    id=spaces.Discrete(9),
    note=spaces.Text(5),
    table=spaces.Box(-9, 9, (5, 4), np.int16),
    tiles=spaces.Box(0, 9, (25, 2), np.int16),
    legal=spaces.Dict(move=spaces.Dict(to=spaces.MultiBinary(3)), hit=spaces.MultiBinary(2)),
)
ACTIONS = spaces.Dict([("move", spaces.Dict(to=spaces.Discrete(3))), ("hit", spaces.Discrete(2))])


def test_vector_entity_and_image_transforms_with_nested_masks():
    sensors = {
        "self_row": {"source": "table", "own": "id", "columns": [3]},
        "neighbors": {
            "source": "table",
            "kind": "entities",
            "own": "id",
            "position": [1, 2],
            "size": 4,
            "columns": [1, 2],
        },
        "tiles": {"kind": "image", "shape": [5, 5, 2], "size": 3, "columns": [1], "one_hot": [2, 6]},
    }
    encoder = ObservationEncoder(SPACE, ActionDecoder(ACTIONS, 1), "legal", sensors)
    table = np.array([[1, 9, 9, 1], [7, 4, 5, 8], [-2, 4, 4, 2], [3, 2, 6, 3], [0, 0, 0, 0]])
    tiles = np.stack([np.zeros(25), np.arange(25) % 10], 1)
    legal = {"hit": np.array([0, 1]), "move": {"to": np.array([1, 0, 0])}}
    (self_row, neighbors, image), mask = arrays = encoder.allocate_arrays(1)
    encoder.write_row(*arrays, 0, {"id": 7, "table": table, "tiles": tiles, "legal": legal}, None)
    assert self_row.tolist() == [[8]]
    assert neighbors.tolist() == [[[0, -1], [-2, 1], [5, 4], [0, 0]]]
    assert np.argwhere(image[0]).tolist() == [[0, 0, 1], [1, 1, 0], [2, 0, 1]]
    assert mask.tolist() == [[1, 0, 0, 0, 1]]


@pytest.mark.parametrize(
    ("sensors", "message"),
    [
        ({"tile": None}, "Did you mean 'tiles'"),
        ({"tiles": {"shape": [4, 4]}}, "is invalid for a source"),
        ({"tiles": {"columns": [2]}}, "is invalid for a source"),
        ({"id": {"kind": "image"}}, "3 axes"),
        ({}, "omit it"),
    ],
)
def test_invalid_sensor_settings_are_rejected(sensors, message):
    with pytest.raises(UsageError, match=message):
        ObservationEncoder(SPACE, ActionDecoder(ACTIONS, 1), "legal", sensors)

"""Builders for the protobuf messages that a Unity player sends."""

import io

import numpy as np
from PIL import Image

from unigym.envs.unity.schema import AgentList, Initialization


def build_brain_parameters(continuous=0, branches=()):
    action_spec = {"num_continuous_actions": continuous, "discrete_branch_sizes": branches}
    return Initialization(brain_parameters=[{"action_spec": action_spec}]).brain_parameters[0]


def build_float_observation(values, **fields):
    values = np.asarray(values)
    return {"shape": values.shape, "float_data": {"data": values.ravel().tolist()}, **fields}


def build_png_observation(pixels, **fields):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return {"shape": pixels.shape, "compression_type": 1, "compressed_data": file.getvalue(), **fields}


def serialize_records(*records):
    return AgentList(value=records).SerializeToString()

"""Writes Unity `.demo` files for tests."""

from pathlib import Path

from google.protobuf.internal.encoder import _VarintBytes

from unigym.envs.unity import demos

_HEADER_BYTES = 33


def write_demo(path, steps, name="Cue?team=0", branches=(2,), continuous=0, **observation_fields):
    """`steps` are (observation, the previous action, other `AgentInfo` fields), as Unity records them."""
    action_spec = {"num_continuous_actions": continuous, "discrete_branch_sizes": branches}
    messages = [demos.BrainParametersProto(brain_name=name, action_spec=action_spec)]
    for values, action, fields in steps:
        observation = {"shape": [len(values)], "float_data": {"data": values}} | observation_fields
        agent_info = {"observations": [observation]} | fields
        action_info = {"continuous_actions" if continuous else "discrete_actions": action}
        messages.append(demos.AgentInfoActionPairProto(agent_info=agent_info, action_info=action_info))
    header = demos.DemonstrationMetaProto(api_version=1, number_steps=len(steps)).SerializeToString()
    body = b"".join(_VarintBytes(message.ByteSize()) + message.SerializeToString() for message in messages)
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes((_VarintBytes(len(header)) + header).ljust(_HEADER_BYTES, b"\0") + body + header)
    return Path(path)

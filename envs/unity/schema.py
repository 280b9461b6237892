"""The message classes of mlagents-envs. Import this before `mlagents_envs`."""

from unigym.envs.unity import protobuf_import  # noqa: F401

# isort: split
from mlagents_envs.communicator_objects import (
    unity_message_pb2,
    unity_rl_initialization_output_pb2,
    unity_rl_output_pb2,
)

UnityMessage = unity_message_pb2.UnityMessageProto
Initialization = unity_rl_initialization_output_pb2.UnityRLInitializationOutputProto
AgentList = unity_rl_output_pb2.UnityRLOutputProto.ListAgentInfoProto

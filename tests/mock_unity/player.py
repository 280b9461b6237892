"""The academy and the communicator: the handshake, the step loop, and fault injection."""

import itertools
import json
import os
import re
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, fields

import grpc
import numpy as np

from mock_unity.agents import NO_AGENTS
from mock_unity.channels import SideChannels
from mock_unity.scenes import SCENES
from mock_unity.wire import encode_field
from unigym.envs.unity.schema import UnityMessage

STEP, RESET, QUIT = range(3)
CAPABILITIES = b"".join(bytes([number << 3, 1]) for number in range(1, 8))
OK_HEADER = UnityMessage(header={"status": 200}).SerializeToString()
SHUTDOWN_MESSAGE = UnityMessage(header={"status": 400}).SerializeToString()


@dataclass
class Options:
    """A build also takes `launches`: option overrides by launch index, such as {0: {"fault": "crash"}}."""

    package: str = "3.0.0"  # determines the image layout
    protocol: str = "1.5.0"
    report: str | None = None  # a file to append JSON lines to
    delay: float = 0  # seconds to sleep before each message
    # At startup: "no_start", "no_connect", "no_decision", "no_display" (exits unless headless), "blank" (cameras).
    # After `after` messages: "exit" (quits, or leaves Play mode), "crash", "hang", "nan", "truncate".
    fault: str | None = None
    after: int = 0


class MockPlayer:
    def __init__(self, arguments, options):
        self.arguments, self.options = arguments, options
        self.version = tuple(map(int, re.findall(r"\d+", options.package)[:3]))
        self.is_rendering = "-nographics" not in arguments and options.fault != "blank"
        self.channels = SideChannels()
        self.id_counter = itertools.count()
        self.step_count = self.message_count = self.decision_count = 0
        self.behaviors = []
        self.registered_behaviors = []

    def report_event(self, event, **details):
        if self.options.report:
            entry = {
                "event": event,
                "time": time.time(),
                "pid": os.getpid(),
                "decisions": self.decision_count,
                **details,
            }
            with open(self.options.report, "a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")

    def is_fault_active(self, fault):
        return self.options.fault == fault and self.message_count >= self.options.after

    def connect(self):
        self.report_event("start", argv=self.arguments)
        if self.is_fault_active("no_start"):
            exit_with_error("DllNotFoundException: libgrpc_csharp_ext.x64.so")
        if self.is_fault_active("no_display") and self.is_rendering:
            exit_with_error("Unable to open a display")
        if self.is_fault_active("no_connect") or "--mlagents-port" not in self.arguments:
            block_indefinitely()
        port = self.arguments[self.arguments.index("--mlagents-port") + 1]
        self.channel = grpc.insecure_channel(f"localhost:{port}", [("grpc.enable_http_proxy", 0)])
        self.exchange_rpc = self.channel.unary_unary("/communicator_objects.UnityToExternalProto/Exchange")
        handshake = encode_field(1, b"AcademySingleton") + encode_field(2, self.options.protocol.encode())
        handshake += encode_field(7, self.options.package.encode()) + encode_field(8, CAPABILITIES)
        try:
            handshake_reply = UnityMessage.FromString(
                self.exchange_rpc(OK_HEADER + encode_field(2, encode_field(2, handshake)))
            )
            reset_reply = UnityMessage.FromString(self.exchange_rpc(OK_HEADER))
        except grpc.RpcError:
            block_indefinitely()
        initialization = handshake_reply.unity_input.rl_initialization_input
        is_compatible = initialization.HasField("capabilities") and re.fullmatch(
            r"\d+\.\d+\.\d+", initialization.communication_version
        )
        if not (is_compatible and handshake_reply.header.status == reset_reply.header.status == 200):
            block_indefinitely()
        if not reset_reply.unity_input.HasField("rl_input"):
            block_indefinitely()
        self.rng, self.area_count = np.random.default_rng(abs(initialization.seed)), initialization.num_areas
        self.report_event("connected", seed=initialization.seed, areas=initialization.num_areas)
        self.receive_side_channels(reset_reply.unity_input.rl_input)
        if self.is_fault_active("no_decision"):
            block_indefinitely()

    def run(self):
        for agents in self.behaviors:
            agents.load_scene()
        while True:
            for agents in self.behaviors:
                agents.request_decisions(self.step_count)
            self.step_count += 1
            if any(agents.queued_records for agents in self.behaviors):
                self.exchange_messages()
            for agents in self.behaviors:
                agents.step_simulation()

    def exchange_messages(self):
        if self.options.delay:
            time.sleep(self.options.delay)
        if self.is_fault_active("exit"):
            self.quit()
        if self.is_fault_active("crash"):
            exit_with_error("Caught fatal signal - signo:11")
        if self.is_fault_active("hang"):
            block_indefinitely()
        request = self.build_request()
        self.message_count += 1
        try:
            reply = UnityMessage.FromString(self.exchange_rpc(request))
        except grpc.RpcError:
            self.quit()
        rl_input = reply.unity_input.rl_input
        if reply.header.status != 200 or rl_input.command == QUIT:
            self.quit()
        if not reply.unity_input.HasField("rl_input"):
            raise ValueError("A reply without rl_input would misalign later actions")
        self.receive_side_channels(rl_input)
        if rl_input.command == RESET:
            self.reset()
        else:
            self.receive_actions(rl_input.agent_actions)

    def build_request(self):
        brain_fields = b""
        for agents in self.behaviors:
            if agents.queued_records and agents not in self.registered_behaviors:
                self.registered_behaviors.append(agents)
                brain_fields += encode_field(5, encode_brain_parameters(agents))
        output = []
        for agents in self.registered_behaviors:
            entry = encode_field(1, agents.qualified_name.encode()) + encode_field(2, b"".join(agents.queued_records))
            output.append(encode_field(2, entry))
            agents.queued_records = []
        if side_channel_data := self.channels.flush_messages():
            output.append(encode_field(3, side_channel_data))
        initialization = encode_field(2, brain_fields) if brain_fields else b""
        request = OK_HEADER + encode_field(2, encode_field(1, b"".join(output)) + initialization)
        return request[:-7] if self.is_fault_active("truncate") else request

    def receive_side_channels(self, rl_input):
        if rl_input.side_channel:
            self.channels.dispatch_messages(rl_input.side_channel)
            self.report_event("received", engine=self.channels.engine, parameters=self.channels.parameters)

    def receive_actions(self, actions_by_behavior):
        if unknown := set(actions_by_behavior) - {agents.qualified_name for agents in self.registered_behaviors}:
            raise KeyError(f"Actions for {unknown}, which never sent a record")
        for agents in self.registered_behaviors:
            name, indices = agents.qualified_name, agents.deciding_indices
            actions = actions_by_behavior[name].value[:] if name in actions_by_behavior else []
            self.decision_count += len(indices)
            if not actions:
                agents.continuous_actions[indices] = agents.discrete_actions[indices] = 0
                continue
            # reshape raises if the number of agents or actions is wrong.
            if agents.continuous:
                continuous_actions = np.array([action.continuous_actions[:] for action in actions])
                agents.continuous_actions[indices] = continuous_actions.reshape(len(indices), agents.continuous)
            if agents.branches:
                discrete_actions = np.array([action.discrete_actions[:] for action in actions])
                agents.discrete_actions[indices] = discrete_actions.reshape(len(indices), len(agents.branches))

    def reset(self):
        self.report_event("reset")
        self.step_count = 0
        for agents in self.behaviors:
            agents.reset_agents(np.flatnonzero(agents.is_active))
            agents.deciding_indices = NO_AGENTS

    def quit(self):
        self.report_event("quit")
        with suppress(grpc.RpcError):
            self.exchange_rpc(SHUTDOWN_MESSAGE)
        os._exit(0)


def encode_brain_parameters(agents):
    message = UnityMessage()
    brain = message.unity_output.rl_initialization_output.brain_parameters.add()
    brain.brain_name, brain.is_training = agents.qualified_name, True
    brain.action_spec.num_continuous_actions = agents.continuous
    brain.action_spec.num_discrete_actions = len(agents.branches)
    brain.action_spec.discrete_branch_sizes.extend(agents.branches)
    return brain.SerializeToString()


def exit_with_error(message):
    print(message, file=sys.stderr, flush=True)
    os._exit(3)


def block_indefinitely():
    """A real player without a trainer keeps running."""
    while True:
        time.sleep(60)


def run_player(arguments, options):
    if "-logFile" in arguments:
        sys.stderr = open(arguments[arguments.index("-logFile") + 1], "w", buffering=1, encoding="utf-8")  # noqa: SIM115
    print("Mock player starting", file=sys.stderr)
    scene = SCENES[options.pop("scene")]
    player_options = {option.name: options.pop(option.name) for option in fields(Options) if option.name in options}
    player = MockPlayer(arguments, Options(**player_options))
    player.connect()
    player.behaviors = scene(player, **options)
    player.run()

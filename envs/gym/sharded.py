"""A vector environment whose copies are partitioned among workers."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from unigym.core.environment import Environment, Interface
from unigym.core.errors import UnigymError
from unigym.core.parameters import ParameterValue
from unigym.core.seeding import derive_seed
from unigym.core.strict import StrictModel
from unigym.core.types import Actions, Rows, Step, Steps, strip_team_id
from unigym.envs.gym.info_statistics import compute_means
from unigym.envs.gym.normalization import pool_statistics
from unigym.envs.gym.shard import Shard
from unigym.envs.seeding import build_seeded
from unigym.envs.settings.gym import GymSettings
from unigym.parallel.rpc_client import InProcessClient, RpcClient, WorkerDiedError

Worker = InProcessClient | RpcClient

log = logging.getLogger("unigym")


def to_namespace(value: Any) -> Any:
    """Convert a settings model to a namespace with the same fields, which a worker can unpickle without pydantic."""
    return SimpleNamespace(**value.model_dump()) if isinstance(value, StrictModel) else value


def convert_tensors(value: Any) -> Any:
    """Replace the tensors in nested checkpoint values by NumPy arrays, since a worker may lack PyTorch."""
    if isinstance(value, dict):
        return {key: convert_tensors(item) for key, item in value.items()}
    if isinstance(value, list):
        return [convert_tensors(item) for item in value]
    return value.numpy().copy() if type(value).__module__ == "torch" else value


class ShardedVectorEnv(Environment):
    """Runs one `Shard` per subprocess, or a single one in this process, and restarts subprocesses that die.

    Args:
        build_shard: Creates a shard from a seed and the global indices of its environments.
    """

    spaces: dict[str, Any]

    def __init__(self, build_shard: Callable[[int, list[int]], Shard], settings: GymSettings, seed: int) -> None:
        self.build_shard, self.settings, self.seed = build_shard, settings, seed
        shard_count = min(max(int(settings.processes), 1), settings.copies)
        self.shard_env_indices = np.array_split(np.arange(settings.copies), shard_count)
        self.workers: list[Worker] = []
        self.parameters: dict[str, Any] = {}
        self.last_frame = None
        self.restart_count = 0
        self.is_remote = bool(settings.processes or settings.python)
        self.is_stepping = False  # a worker may have an unread reply
        self.interfaces: dict[str, Interface] = {}  # cached for a restarted worker, and for use after a failed step
        with ExitStack() as stack:
            stack.callback(self.close)
            for index in range(shard_count):
                self.workers.append(self._start_worker(index, seed))
                self.workers[-1].call_async("describe_behaviors")
            self.specs, self.spaces = [worker.get_result() for worker in self.workers][-1]
            self.get_interfaces()
            self.match_interfaces({})  # the order of keys that come from a set differs between processes
            stack.pop_all()

    def get_interfaces(self) -> dict[str, Interface]:
        replies = [] if self.is_stepping else list(filter(None, self._broadcast_call("get_interfaces")))
        for behavior in self.specs if replies else ():
            parts = [reply[behavior] for reply in replies]
            missing_after = {event for part in parts for event in part["masks_missing_after"]}
            interface = self.interfaces[behavior] = parts[0] | {"masks_missing_after": sorted(missing_after)}
            if "wrapper_statistics" in interface:
                interface["wrapper_statistics"] = pool_statistics([part["wrapper_statistics"] for part in parts])
        return self._get_cached_interfaces()

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        for behavior in self.specs:
            # In self-play one model, saved under the name without a team id, controls every team.
            saved = convert_tensors(interfaces.get(behavior) or interfaces.get(strip_team_id(behavior), {}))
            current = self.interfaces.get(behavior, {})
            defaults = {"spaces": self.spaces[behavior], "flattened_space": current.get("flattened_space")}
            self.interfaces[behavior] = saved | {key: saved.get(key) or default for key, default in defaults.items()}
        self._broadcast_call("match_interfaces", self.interfaces)
        self.specs, spaces = next(filter(None, self._broadcast_call("describe_behaviors")), (self.specs, {}))
        self.spaces.update(spaces)  # in place, since wrappers share this dict

    def reset(self) -> Steps:
        self.is_stepping = True
        for worker in self.workers:
            worker.call_async("reset")
        return self.receive()

    def send(self, actions: dict[str, Actions]) -> None:
        self.is_stepping = True
        if len(self.workers) == 1:
            return self.workers[0].call_async("step", actions)
        offsets = dict.fromkeys(actions, 0)
        for worker, steps in zip(self.workers, self.shard_steps):
            shard_actions = {}
            for behavior, (_, deciding) in steps.items():
                if deciding.size:
                    rows = slice(offsets[behavior], offsets[behavior] + deciding.size)
                    shard_actions[behavior] = Actions(*(array[rows] for array in actions[behavior]))
                    offsets[behavior] = rows.stop
            worker.call_async("step", shard_actions)

    def receive(self) -> Steps:
        return self._merge_steps([self._receive_steps(index) for index in range(len(self.workers))])

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self._broadcast_call("reseed", seed)
        for index, worker in enumerate(self.workers if self.is_remote else ()):
            _call_workers([worker], "seed_process", derive_seed("worker", seed, index))

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        self.parameters = {name: to_namespace(value) for name, value in values.items()}
        self._broadcast_call("set_parameters", self.parameters)

    def collect_statistics(self) -> dict[str, float]:
        return compute_means(filter(None, self._broadcast_call("collect_statistics")))

    def render(self) -> np.ndarray | None:
        if (frame := _call_workers(self.workers[:1], "render")[0]) is not None:
            self.last_frame = frame
        return self.last_frame

    def state_dict(self) -> Any:
        states = self._broadcast_call("state_dict")
        return states if all(states) else None

    def load_state_dict(self, state: Any) -> Steps | None:
        if len(state) != len(self.workers):
            return None
        for worker, shard_state in zip(self.workers, state):
            worker.call_async("load_state_dict", convert_tensors(shard_state))
        shard_steps = [worker.get_result() for worker in self.workers]
        return self._merge_steps(shard_steps) if all(shard_steps) else None

    def close(self) -> None:
        with ExitStack() as stack:
            while self.workers:
                stack.callback(self.workers.pop().close)

    def _start_worker(self, index: int, seed: int) -> Worker:
        build = partial(self.build_shard, seed, self.shard_env_indices[index].tolist())
        if self.is_remote:
            return RpcClient(partial(build_seeded, build, derive_seed("worker", seed, index)), self.settings.python)
        return InProcessClient(build)

    def _get_cached_interfaces(self) -> dict[str, Interface]:
        return {name: self.interfaces.get(name, {}) | {"spaces": self.spaces[name]} for name in self.specs}

    def _broadcast_call(self, method: str, *arguments: Any) -> list[Any]:
        return _call_workers(self.workers, method, *arguments)

    def _receive_steps(self, index: int) -> Steps:
        """Restart the worker if it died. Its open episodes are discarded without a terminal step."""
        while True:
            try:
                return self.workers[index].get_result()
            except WorkerDiedError as error:
                self.restart_count += 1
                if self.restart_count > (limit := self.settings.restarts):
                    raise UnigymError(f"{error}\nRestart limit exceeded: gym.restarts={limit}.") from None
                log.warning("%s\nRestarting the worker. Its open episodes are discarded.", error)
            # A new seed, so that the worker does not repeat its episodes.
            worker = self.workers[index] = self._start_worker(index, derive_seed(self.seed, self.restart_count))
            _call_workers([worker], "set_parameters", self.parameters)
            _call_workers([worker], "match_interfaces", self._get_cached_interfaces())
            worker.call_async("reset")

    def _merge_steps(self, shard_steps: list[Steps]) -> Steps:
        self.shard_steps, self.is_stepping = shard_steps, False
        if len(shard_steps) == 1:
            return shard_steps[0]
        grouped = {name: [steps[name] for steps in shard_steps if name in steps] for name in self.specs}
        return {
            name: Step(*(Rows.concatenate(*rows) for rows in zip(*steps))) for name, steps in grouped.items() if steps
        }


def _call_workers(workers: list[Worker], method: str, *arguments: Any) -> list[Any]:
    """The result of a dead worker is None. It is restarted at the next step."""
    for worker in workers:
        worker.call_async(method, *arguments)
    results = []
    for worker in workers:
        try:
            results.append(worker.get_result())
        except WorkerDiedError:
            results.append(None)
    return results

"""Collection and evaluation on rollout workers. A worker that dies is replaced."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from statistics import fmean
from typing import Any

from unigym.algorithms.model import Model
from unigym.core import interrupts
from unigym.core.environment import Interface
from unigym.core.errors import UnigymError
from unigym.core.parameters import ParameterValue
from unigym.core.seeding import derive_seed
from unigym.core.types import Spec
from unigym.diagnostics.recorder import Recording
from unigym.loops.collectors.base import Collector
from unigym.loops.collectors.chunk_receiver import ChunkOrigin, ChunkReceiver, add_chunks, create_receiver
from unigym.loops.collectors.evaluator import EvaluationRequest, EvaluationResult
from unigym.loops.collectors.messages import PolicyState, SampleRequest, SampleResult
from unigym.loops.collectors.rollout_worker import RolloutWorker
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.policy_sources import PolicySource
from unigym.loops.self_play.league import League
from unigym.loops.self_play.remote import LeagueUpdate
from unigym.loops.state import TrainerState
from unigym.parallel.pool import Worker, WorkerPool
from unigym.parallel.rpc_client import WorkerDiedError
from unigym.parallel.shipment import UntranslatedString
from unigym.settings.config import Config
from unigym.settings.layers import Layer

log = logging.getLogger("unigym")

_POLL_SECONDS = 0.2
_MAX_FAILURES_PER_WORKER = 3  # with no step collected in between


@dataclass
class _WorkerHandle:
    """A worker, and what its pending request was sent with."""

    index: int
    worker: Worker
    is_live: bool = False
    lesson_count: int = 0
    versions: dict[str, int] = field(default_factory=dict)


class RemoteCollector(Collector):
    """Each worker has one pending request, and gets the next when its result is taken. This is the backpressure."""

    def __init__(
        self,
        pool: WorkerPool,
        config: Config,
        make_env: Callable[..., Any] | None,
        learners: LearnerGroup,
        state: TrainerState,
        league: League | None = None,
    ) -> None:
        self.pool, self.config, self.make_env, self.learners, self.state = pool, config, make_env, learners, state
        self.worker_count, self.seed, self.league = config.run.workers, config.environment_seed, league
        self.handles: dict[int, _WorkerHandle] = {}
        self.receivers: dict[str, ChunkReceiver] = {}
        self._results: SimpleQueue[tuple[_WorkerHandle, Future]] = SimpleQueue()
        self._specs: dict[str, Spec] = {}
        self._interfaces: dict[str, Interface] = {}
        self._parameters: dict[str, ParameterValue] = {}
        self._statistics: dict[str, list[float]] = defaultdict(list)
        self._recordings: dict[str, list[Recording]] = defaultdict(list)
        self._episodes: list[CompletedEpisodes] = []
        self._reset_count = self._lesson_count = self._seed_count = self._failure_count = 0

    @property
    def specs(self) -> dict[str, Spec]:
        return self._specs

    @property
    def live_handles(self) -> list[_WorkerHandle]:
        return [handle for handle in self.handles.values() if handle.is_live]

    def reset(self) -> None:
        self._reset_count += 1
        self._lesson_count += 1
        if not self.handles:
            log.info("Waiting for the first collector.%s", " Each needs a free Ray CPU." * bool(self.config.run.ray))
            for index in range(self.worker_count):
                self._start_worker(index)
            while not self.live_handles:
                self.step_async()

    def step_async(self) -> None:
        """Store the oldest result, if one arrives soon, and send that worker its next request."""
        interrupts.raise_if_pending()
        self.state.timer.start_phase("collectors")
        try:
            handle, future = self._results.get(timeout=_POLL_SECONDS)
        except Empty:
            return
        if result := self._get_result(handle, future):
            self.state.timer.start_phase("storing")
            self._store_result(handle, result)
            self.state.timer.start_phase("dispatching")
            sizes = [receiver.get_chunk_size(len(self.live_handles)) for receiver in self.receivers.values()]
            self._request_sample(handle, min(sizes, default=1), self.receivers)

    def step_wait(self) -> list[CompletedEpisodes]:
        episodes, self._episodes = self._episodes, []
        return episodes

    def can_evaluate(self) -> bool:
        return True

    def evaluate(self, models: dict[str, Model], request: EvaluationRequest) -> EvaluationResult | None:
        """Divide the episodes equally among the workers. Return None if none of them survives."""
        policies = {name: (model.spec, PolicyState.from_model(model)) for name, model in models.items()}
        handles = self.live_handles
        request = request._replace(episode_count=-(-request.episode_count // (len(handles) or 1)))
        futures = [
            each.worker.submit("evaluate", policies, request._replace(seed=self._next_seed())) for each in handles
        ]
        while wait(futures, _POLL_SECONDS).not_done:
            interrupts.raise_if_pending()
        if not (results := list(filter(None, map(self._get_result, handles, futures)))):
            return None
        total = sum(results, EvaluationResult())
        total.step_count = max(result.step_count for result in results) * len(results)  # all wait for the slowest
        return total

    def get_interfaces(self) -> dict[str, Interface]:
        return self._interfaces

    def match_interfaces(self, interfaces: Mapping[str, Interface]) -> None:
        self._interfaces = {**self._interfaces, **interfaces}

    def set_parameters(self, values: Mapping[str, ParameterValue]) -> None:
        self._parameters = {**self._parameters, **values}

    def start_lesson(self) -> None:
        self._lesson_count += 1

    def collect_statistics(self) -> dict[str, float]:
        statistics, self._statistics = self._statistics, defaultdict(list)
        return {name: fmean(values) for name, values in statistics.items()}

    def collect_metrics(self, behavior: str) -> dict[str, float]:
        if behavior not in self.receivers:
            return {}
        return self.receivers[behavior].collect_metrics() | {"collectors/live": len(self.live_handles)}

    def pop_recordings(self) -> dict[str, list[Recording]]:
        recordings, self._recordings = self._recordings, defaultdict(list)
        return recordings

    def reseed(self, seed: int) -> None:
        self.seed = seed

    def _next_seed(self) -> int:
        self._seed_count += 1
        return derive_seed("collector", self.seed, self._seed_count)

    def _start_worker(self, index: int) -> None:
        run = self.config.run
        overrides: dict[str, Any] = {"seed": self._next_seed(), "device": "cpu", "threads": 1, "gym": {"seed": None}}
        # Copies step together, so more than a worker's part of the episodes would only slow an evaluation.
        env_count = min(run.evaluation_env_count, -(-run.evaluation.episodes // run.workers))
        overrides["evaluation"] = {"copies": env_count or None}
        if run.unity.port:
            overrides["unity"] = {"port": run.unity.port + index * run.unity.players}
        layers = [*self.config.layers, Layer("a collector", overrides)]
        sources = self.league.sources if self.league else {}
        # Requests refer to an opponent by its name on the driver, which may be a path.
        opponents: dict[str, PolicySource] = {UntranslatedString(name): sources[name] for name in sources}
        # Neighboring workers start with different teams, so that all teams learn however long a worker's turn lasts.
        team_index = self.league.team_change_count + index if self.league else 0
        factory = partial(RolloutWorker, layers, self.make_env, self._interfaces, opponents, team_index)
        worker = self.pool.start_worker(factory)
        self.handles[index] = _WorkerHandle(index, worker)
        self._request_sample(self.handles[index], 0, {})  # any policy would be stale by the time it has started

    def _request_sample(self, handle: _WorkerHandle, step_count: int, receivers: dict[str, ChunkReceiver]) -> None:
        policies = {}
        for name, receiver in receivers.items():
            receiver.refresh_policy()
            if receiver.policy and handle.versions.get(name) != receiver.version:
                policies[name], handle.versions[name] = receiver.policy, receiver.version
        handle.lesson_count = self._lesson_count
        league = LeagueUpdate.from_league(self.league) if self.league else None
        request = SampleRequest(step_count, policies, self._parameters, self._reset_count, self._lesson_count, league)
        handle.worker.submit("sample", request).add_done_callback(lambda future: self._results.put((handle, future)))

    def _store_result(self, handle: _WorkerHandle, result: SampleResult) -> None:
        if not handle.is_live:
            handle.is_live = True
            log.info("Collector %d has joined: %d of %d.", handle.index, len(self.live_handles), self.worker_count)
        self._specs, self._interfaces = self._specs | result.specs, self._interfaces | result.interfaces
        for name in result.specs:
            learner = self.learners.get_or_create_learner(name, self._specs)
            if name not in self.receivers:
                self.receivers[name] = create_receiver(learner, self.worker_count, self.config.run.max_lag)
        for name, value in result.statistics.items():
            self._statistics[name].append(value)
        for name, recordings in result.recordings.items():
            self._recordings[name] += [each.interleave_slots(handle.index, self.worker_count) for each in recordings]
        if result.step_count:
            self._failure_count = 0
        self.state.step_count += result.step_count
        live_count = len(self.live_handles)
        add_chunks(self.receivers, result.chunks, ChunkOrigin(handle.index, live_count, handle.versions))
        if self.league and result.league:
            result.league.apply_to(self.league)
        for episodes in result.episodes:
            if handle.lesson_count != self._lesson_count:
                episodes = episodes._replace(is_current=episodes.is_current & False)
            self._episodes.append(episodes._replace(agent_count=episodes.agent_count * live_count))

    def _get_result(self, handle: _WorkerHandle, future: Future) -> Any:
        """Return the result, or None after replacing a worker that died."""
        if handle is not self.handles[handle.index]:  # it has been replaced already
            return None
        try:
            return future.result()
        except WorkerDiedError as error:
            self._failure_count += 1
            if self._failure_count >= _MAX_FAILURES_PER_WORKER * self.worker_count:
                raise UnigymError(
                    f"{self._failure_count} collectors died before any collected a step. The last: {error}"
                ) from None
            log.warning("Collector %d was lost, and is being replaced: %s", handle.index, str(error).partition("\n")[0])
            self.pool.kill_worker(handle.worker)
            self._start_worker(handle.index)
            return None

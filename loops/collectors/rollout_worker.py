"""The remote side of the remote collector: agents that act and store, in another process."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from unigym.algorithms import algorithms
from unigym.algorithms.model import Model
from unigym.buffers.chunks import ChunkWriter, MemberChunkWriter
from unigym.core.environment import Interface
from unigym.core.machine import seed_global_generators
from unigym.core.parameters import ParameterValue
from unigym.core.types import Spec
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory
from unigym.loops.collectors.evaluator import EvaluationRequest, EvaluationResult, has_evaluation_instance
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.collectors.messages import PolicyState, SampleRequest, SampleResult
from unigym.loops.collectors.pool_evaluator import TrainingSceneEvaluator, create_evaluator
from unigym.loops.episodes import concatenate_episodes
from unigym.loops.learners.base import create_behavior_rng
from unigym.loops.models import create_model
from unigym.loops.policy_sources import PolicySource
from unigym.loops.progress import BehaviorProgress
from unigym.loops.runners import ExplorationRunner
from unigym.loops.self_play.remote import LeagueProxy
from unigym.loops.self_play.training import SelfPlayWrapper
from unigym.loops.state import TrainerState
from unigym.parallel.host import get_log_directory
from unigym.settings.config import Config
from unigym.settings.layers import Layer

_MAX_SAMPLE_SECONDS = 1.0  # bounds a slow simulator's policy lag and the time that it takes to close


class RolloutWorker:
    """Steps its own environment, and returns chunks of transitions.

    Args:
        layers: The run's settings, with this worker's seed.
        make_env: The function that a script passed to make the environment.
        interfaces: What the learners' models expect of the environment.
        opponents: The fixed opponents of self-play, by name.
        team_index: In self-play, the team that learns first, modulo the number of teams.
    """

    def __init__(
        self,
        layers: list[Layer],
        make_env: Callable[..., Any] | None,
        interfaces: dict[str, Interface],
        opponents: Mapping[str, PolicySource],
        team_index: int,
    ) -> None:
        torch.set_num_threads(1)
        self.config = config = Config(layers)
        seed_global_generators(config.seed)
        for source in opponents.values():
            source.run = config.run  # whose device is the CPU
        with ExitStack() as stack:
            log_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
            factory = EnvironmentFactory(config, get_log_directory() or log_directory, make_env)
            env = factory.open("train")
            stack.callback(env.close)
            env.match_interfaces(interfaces)
            self.evaluator = create_evaluator(factory, opponents)
            stack.callback(self.evaluator.close)
            self.close = stack.pop_all().close
        self.league: LeagueProxy | None = None
        if config.has_opponents:
            self.league = LeagueProxy(opponents, team_index, config.seed, self._create_model)
            env = SelfPlayWrapper(env, config, self.league)
        self.collector = LocalCollector(
            env,
            self._create_agent,
            TrainerState(),
            tracks_lessons=config.run.has_curricula,
            is_recorded=True,
            is_staggered=True,
        )
        if self.league and not has_evaluation_instance(config.run):
            self.evaluator = TrainingSceneEvaluator(self.collector, config)
        self.runners: dict[str, ExplorationRunner] = {}
        self.writers: dict[str, ChunkWriter] = {}
        self.evaluation_models: dict[str, Model] = {}  # separate, since the runners' weights may be older
        self.pending_policies: dict[str, PolicyState] = {}  # of behaviors that have not appeared here yet
        self.reported_behaviors: set[str] = set()
        self.parameters: dict[str, ParameterValue] = {}
        self.reset_count: int | None = None
        self.lesson_count = self.step_index = 0

    def sample(self, request: SampleRequest) -> SampleResult:
        collector, state = self.collector, self.collector.state
        self.pending_policies |= request.policies
        for behavior in self.runners:
            self._load_pending_policy(behavior)
        if self.league and request.league:
            self.league.update = request.league
        if request.parameters != self.parameters:
            collector.set_parameters(request.parameters)
        if request.reset_count != self.reset_count:
            collector.reset()
        elif request.lesson_count != self.lesson_count:
            collector.start_lesson()
        self.parameters = request.parameters
        self.reset_count, self.lesson_count = request.reset_count, request.lesson_count

        start_step, deadline = state.step_count, time.monotonic() + _MAX_SAMPLE_SECONDS
        completed = defaultdict(list)
        while state.step_count - start_step < request.step_count and time.monotonic() < deadline:
            collector.step_async()
            self.step_index += 1
            for episodes in collector.step_wait():
                completed[episodes.behavior].append(episodes)
        return SampleResult(
            state.step_count - start_step,
            {name: chunk for name, writer in self.writers.items() if (chunk := writer.pop_chunk())},
            list(map(concatenate_episodes, completed.values())),
            collector.collect_statistics(),
            self._pop_new_specs(),
            collector.get_interfaces(),
            collector.pop_recordings(),
            self.league.pop_report() if self.league else None,
        )

    def evaluate(self, policies: dict[str, tuple[Spec, PolicyState]], request: EvaluationRequest) -> EvaluationResult:
        for behavior, (spec, policy) in policies.items():
            if behavior not in self.evaluation_models:
                self.evaluation_models[behavior] = self._create_model(behavior, spec)
            policy.copy_to(self.evaluation_models[behavior])
        return self.evaluator.evaluate(self.evaluation_models, request)

    def _pop_new_specs(self) -> dict[str, Spec]:
        """The opposing teams are included, since their weights come from the learner too."""
        env = self.collector.env
        specs = {
            name: spec
            for name, spec in env.specs.items()
            if name not in self.reported_behaviors
            and (name in self.runners or (isinstance(env, SelfPlayWrapper) and env.get_settings(name)))
        }
        self.reported_behaviors |= specs.keys()
        return specs

    def _create_model(self, behavior: str, spec: Spec) -> Model:
        return create_model(behavior, spec, self.config.get_behavior_config(behavior, spec), self.config.run)

    def _create_agent(self, behavior: str) -> Agent:
        spec = self.collector.specs[behavior]
        model, rng = self._create_model(behavior, spec), create_behavior_rng(self.config.seed, behavior)
        self.runners[behavior] = ExplorationRunner(model, BehaviorProgress(), rng)
        if algorithms[model.algorithm_name].is_centralized:
            self.writers[behavior] = MemberChunkWriter(spec, model.settings, lambda: self.step_index)
        else:
            self.writers[behavior] = ChunkWriter(spec, model.settings)
        self._load_pending_policy(behavior)
        return Agent(self.runners[behavior], self.writers[behavior])

    def _load_pending_policy(self, behavior: str) -> None:
        if policy := self.pending_policies.pop(behavior, None):
            policy.copy_to(self.runners[behavior].model)
            self.runners[behavior].progress.warmup_end_step = 0

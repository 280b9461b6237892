"""Evaluation in self-play: each team in turn plays each opponent of a fixed pool."""

from collections.abc import Callable, Collection, Mapping
from functools import partial

import numpy as np

from unigym.algorithms.model import Model
from unigym.core.environment import Environment
from unigym.core.machine import fork_torch_generators
from unigym.core.seeding import derive_seed
from unigym.core.types import Spec, Steps, strip_team_id
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory
from unigym.loops.collectors.evaluator import EvaluationRequest, EvaluationResult, LocalEvaluator
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.policy_sources import PolicySource
from unigym.loops.runners import RandomRunner, Runner, SamplingRunner
from unigym.loops.self_play.league import create_similar_model
from unigym.loops.self_play.pool import Weights
from unigym.loops.self_play.training import SelfPlayWrapper, create_settings_lookup
from unigym.loops.self_play.wrapper import OpponentWrapper
from unigym.settings.config import Config
from unigym.wrappers.time_limit import TimeLimit

_MAX_OPENING_STEPS = 1000  # before the exposed team's first decision


class _FixedTeamWrapper(OpponentWrapper):
    """Exposes the team that `start_match` selects."""

    def __init__(self, env: Environment, config: Config) -> None:
        super().__init__(env)
        self._get_settings = create_settings_lookup(config)

    def start_match(self, team_index: int, create_runner: Callable[[str, Spec], Runner]) -> None:
        self.team_change_count, self._create_runner = team_index, create_runner
        self._opponents: dict[str, Agent] = {}

    def reset(self) -> Steps:
        """Let the opponents move until the exposed team decides, since episode quotas go to the first agents seen."""
        steps = super().reset()
        while not steps and self.step_count < _MAX_OPENING_STEPS:
            self.send({})
            steps = self.receive()
        return steps

    def get_exposed_name(self, behavior: str) -> str | None:
        return strip_team_id(behavior) if self._get_settings(behavior) else None

    def get_opponent(self, behavior: str) -> Agent:
        if behavior not in self._opponents:
            self._opponents[behavior] = Agent(self._create_runner(behavior, self.env.specs[behavior]))
        return self._opponents[behavior]

    def record_result(self, behaviors: Collection[str], result: float) -> None:
        pass

    def should_change_team(self) -> bool:
        return False


class PoolEvaluator(LocalEvaluator):
    """Divides a request's episodes equally among its `opponents` and the teams.

    An opponent plays randomly for a behavior of which it has no policy.
    """

    def __init__(
        self,
        open_env: Callable[[int], Environment],
        env_count: int | None,
        config: Config,
        sources: Mapping[str, PolicySource],
    ) -> None:
        super().__init__(lambda max_step: _FixedTeamWrapper(open_env(max_step), config), env_count)
        self.config, self.sources = config, sources
        self._snapshot_runners: dict[str, SamplingRunner] = {}  # by behavior with its team id
        self._fixed_runners: dict[tuple[str, str], Runner | None] = {}  # also by name

    def evaluate(self, models: dict[str, Model], request: EvaluationRequest) -> EvaluationResult:
        env = self.env = self.env or self.open_env(request.max_step)
        assert isinstance(env, _FixedTeamWrapper)
        # Copies step together, so a match of fewer episodes than copies would be no shorter.
        episode_count = max(-(-request.episode_count // (2 * len(request.opponents))), self.env_count or 1)
        total = EvaluationResult()
        for opponent_index, opponent in enumerate(request.opponents):
            team_index = 0
            while team_index < max(len(env.team_ids), 1):  # which are known after the first reset
                seed = derive_seed(request.seed, opponent_index, team_index)
                with fork_torch_generators(seed):
                    env.start_match(team_index, partial(self._get_opponent_runner, models, opponent, seed))
                    total += super().evaluate(models, request._replace(episode_count=episode_count, seed=seed))
                team_index += 1
        return total

    def _get_opponent_runner(
        self, models: dict[str, Model], opponent: str | dict[str, Weights], seed: int, behavior: str, spec: Spec
    ) -> Runner:
        name = strip_team_id(behavior)
        runner: Runner | None = None
        with fork_torch_generators(seed):  # only the first evaluation after a start initializes networks
            if isinstance(opponent, str) and opponent != "random":
                runner = self._get_fixed_runner(opponent, behavior, spec)
            elif isinstance(opponent, dict) and name in opponent:
                runner = self._get_snapshot_runner(models[name], opponent[name], behavior)
        return runner or RandomRunner(behavior, spec, np.random.default_rng(seed))

    def _get_fixed_runner(self, name: str, behavior: str, spec: Spec) -> Runner | None:
        if (key := (behavior, name)) not in self._fixed_runners:
            source = self.sources[name]
            is_fitting = not source.find_mismatch(behavior, spec)
            self._fixed_runners[key] = source.create_runner(behavior, spec, is_stochastic=True) if is_fitting else None
        return self._fixed_runners[key]

    def _get_snapshot_runner(self, model: Model, weights: Weights, behavior: str) -> Runner:
        if behavior not in self._snapshot_runners:
            self._snapshot_runners[behavior] = SamplingRunner(create_similar_model(model, self.config.run))
        self._snapshot_runners[behavior].model.algorithm.load_state_dict(weights, strict=False)
        return self._snapshot_runners[behavior]


class TrainingSceneEvaluator(PoolEvaluator):
    """Plays in the environment of `collector`, for a backend that has no second instance, and then resets it."""

    def __init__(self, collector: LocalCollector, config: Config) -> None:
        wrapper = collector.env
        assert isinstance(wrapper, SelfPlayWrapper)
        super().__init__(partial(TimeLimit, wrapper.env), None, config, wrapper.provider.sources)
        self.collector, self.wrapper = collector, wrapper

    def can_evaluate(self) -> bool:
        """A team change has just discarded the open episodes, so an evaluation then discards none."""
        return not self.wrapper.step_count or bool(self.collector.state.stopped_by)

    def evaluate(self, models: dict[str, Model], request: EvaluationRequest) -> EvaluationResult:
        result = super().evaluate(models, request._replace(parameters={}))  # they are set already
        self.collector.reset()
        return result

    def close(self) -> None:
        """The collector's owner closes the environment."""


def create_evaluator(factory: EnvironmentFactory, sources: Mapping[str, PolicySource]) -> LocalEvaluator:
    """Return the evaluator of a run, on instances of its own. `sources` are the fixed opponents of self-play."""
    evaluator = LocalEvaluator.from_factory(factory)
    if not factory.config.has_opponents:
        return evaluator
    return PoolEvaluator(evaluator.open_env, evaluator.env_count, factory.config, sources)

"""Plays a fixed number of episodes without learning, for an unbiased mean return."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import NamedTuple, Protocol, Self

import numpy as np
import torch

from unigym.algorithms.model import Model
from unigym.core.environment import Environment, Interface
from unigym.core.machine import fork_torch_generators
from unigym.core.parameters import ParameterValue
from unigym.core.scores import Score
from unigym.core.types import Rows
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory, get_backend
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.models import check_spec
from unigym.loops.runners import PolicyRunner, RandomRunner, SamplingRunner
from unigym.loops.state import TrainerState
from unigym.settings.run import RunSettings

_IDLE_FACTOR = 10  # times the longest training episode: the timeout for an agent that may never return
_SUCCESS_KEYS = ("is_success", "success")


class EvaluationRequest(NamedTuple):
    episode_count: int
    max_step: int  # the time limit, which is the same in every request of a run
    max_training_length: int
    parameters: dict[str, ParameterValue]
    interfaces: dict[str, Interface]
    seed: int
    is_stochastic: bool = False
    opponents: Sequence[str | dict[str, dict[str, torch.Tensor]]] = ()  # in self-play: names, or weights by behavior


@dataclass
class EvaluationResult:
    """Results add up with `+`.

    Attributes:
        returns: By behavior, one value per agent and episode, as in `lengths`.
        successes: For each of those, the mean `is_success` of the episodes that ended with it, if it is reported.
        episode_count: Independent episodes. The agents of one environment share theirs.
    """

    returns: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    lengths: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    successes: list[float] = field(default_factory=list)
    episode_count: int = 0
    step_count: int = 0

    @property
    def scores(self) -> dict[str, Score]:
        return {name: Score.from_returns(returns, self.episode_count) for name, returns in self.returns.items()}

    @property
    def success_rate(self) -> float | None:
        return fmean(self.successes) if self.successes else None

    def __add__(self, other: "EvaluationResult") -> "EvaluationResult":
        total = EvaluationResult()
        for part in (self, other):
            for name, returns in part.returns.items():
                total.returns[name] += returns
                total.lengths[name] += part.lengths[name]
            total.successes += part.successes
            total.episode_count += part.episode_count
            total.step_count += part.step_count
        return total


class Evaluator(Protocol):
    def can_evaluate(self) -> bool:
        """Return whether this is a suitable step. If not, the evaluation that is due waits."""

    def evaluate(self, models: dict[str, Model], request: EvaluationRequest) -> EvaluationResult | None:
        """Return None if no evaluation is possible at present."""


class _EpisodeQuotas:
    """Each agent plays a fixed number of episodes, since taking the first to end would favor short ones."""

    def __init__(self) -> None:
        self.result = EvaluationResult()
        self.accepted: dict[tuple[str, int], int] = {}  # by behavior and slot: how many more episodes count
        self.required: Counter[tuple[str, int]] = Counter()  # how many of those are waited for
        self.max_quota = 0

    def assign(self, behavior: str, rows: Rows, episode_count: int) -> None:
        slots = rows.slot.tolist()
        self.required.update((behavior, slots[episode % len(slots)]) for episode in range(episode_count))
        self.accepted |= {(behavior, slot): self.required[behavior, slot] for slot in slots}
        self.max_quota = max(self.required.values())

    def register(self, behavior: str, rows: Rows, *, is_open: bool) -> bool:
        """Return whether any of these agents is waited for. Of one that joins later, only the first episode is."""
        for slot in rows.slot[rows.first].tolist():
            if is_open and (behavior, slot) not in self.accepted:
                self.accepted[behavior, slot], self.required[behavior, slot] = self.max_quota, 1
        return any(self.required[behavior, slot] for slot in rows.slot.tolist())

    def add_episodes(self, completed: Iterable[CompletedEpisodes], statistics: dict[str, float]) -> None:
        successes = [statistics[key] for key in _SUCCESS_KEYS if key in statistics][:1]
        for behavior, slots, returns, lengths, *_ in completed:
            for slot, value, length in zip(slots.tolist(), returns.tolist(), lengths.tolist()):
                if self.accepted.get(key := (behavior, slot)):
                    self.accepted[key] -= 1
                    self.required[key] = max(self.required[key] - 1, 0)
                    self.add_episode(behavior, value, length)
                    self.result.successes += successes

    def add_episode(self, behavior: str, value: float, length: int) -> None:
        self.result.returns[behavior].append(value)
        self.result.lengths[behavior].append(length)


def play_episodes(
    env: Environment, env_count: int | None, create_agent: Callable[[str], Agent], request: EvaluationRequest
) -> EvaluationResult:
    """Reset `env`, and play `request.episode_count` episodes. The global random state is left unchanged.

    Args:
        env_count: The copies that `env` holds. None treats each agent as a copy, and gives all equally many episodes.
    """
    collector, quotas = LocalCollector(env, create_agent, TrainerState()), _EpisodeQuotas()
    collector.set_parameters(request.parameters)
    collector.match_interfaces(request.interfaces)
    collector.reseed(request.seed)
    collector.reset()
    collector.collect_statistics()  # of earlier episodes
    result, episode_count = quotas.result, request.episode_count
    result.episode_count = episode_count
    for behavior, rows in collector.deciding.items():
        if env_count and not env.fixed_size:
            quotas.assign(behavior, rows, episode_count * max(rows.size // env_count, 1))
        else:
            quotas.assign(behavior, rows, rounded_count := -(-episode_count // rows.size) * rows.size)
            result.episode_count = max(result.episode_count, rounded_count)

    timeout = _IDLE_FACTOR * max(request.max_training_length, 100)
    # Where agents keep spawning, waiting for each new one would never end.
    registration_steps = timeout if env_count else timeout // _IDLE_FACTOR
    idle_step_count = 0
    with fork_torch_generators(request.seed):
        while quotas.required.total() and idle_step_count < timeout:
            collector.step_async()
            if completed := collector.step_wait():
                quotas.add_episodes(completed, collector.collect_statistics())
            registration_steps -= 1
            is_active = [
                quotas.register(behavior, rows, is_open=registration_steps > 0)
                for behavior, rows in collector.deciding.items()
            ]
            idle_step_count = 0 if any(is_active) else idle_step_count + 1
    for behavior, slot in +quotas.required:  # an agent that vanished counts with its return so far
        sums = collector.trackers[behavior].sums[slot]
        quotas.add_episode(behavior, float(sums.real), int(sums.imag))
    result.step_count = collector.state.step_count
    return result


class LocalEvaluator:
    """Evaluates in this process.

    Args:
        open_env: Called with the time limit at the first evaluation. `close` closes the environment.
        env_count: See `play_episodes`.
    """

    def __init__(self, open_env: Callable[[int], Environment], env_count: int | None) -> None:
        self.open_env, self.env_count = open_env, env_count
        self.env: Environment | None = None
        self._runners: dict[tuple[str, bool], PolicyRunner] = {}

    @classmethod
    def from_factory(cls, factory: EnvironmentFactory) -> Self:
        run = factory.config.run
        env_count = run.evaluation_env_count if get_backend(run.backend).has_copies else None
        return cls(partial(factory.open, "evaluate"), env_count)

    def can_evaluate(self) -> bool:
        return True

    def evaluate(self, models: dict[str, Model], request: EvaluationRequest) -> EvaluationResult:
        env = self.env = self.env or self.open_env(request.max_step)

        def create_agent(behavior: str) -> Agent:
            if behavior not in models:
                return Agent(RandomRunner(behavior, env.specs[behavior], np.random.default_rng(request.seed)))
            if (key := (behavior, request.is_stochastic)) not in self._runners:
                check_spec(behavior, models[behavior].spec, env.specs[behavior])
                self._runners[key] = (SamplingRunner if request.is_stochastic else PolicyRunner)(models[behavior])
            return Agent(self._runners[key])

        result = play_episodes(env, self.env_count, create_agent, request)
        result.returns = {name: returns for name, returns in result.returns.items() if name in models}
        return result

    def close(self) -> None:
        if self.env:
            self.env.close()


def has_evaluation_instance(run: RunSettings) -> bool:
    """Return whether evaluation can open an environment of its own."""
    return get_backend(run.backend).has_copies or bool(run.evaluation.env)

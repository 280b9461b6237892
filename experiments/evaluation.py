"""Scoring a trained policy on a fixed number of episodes."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from unigym.core.errors import UsageError, suggest_name
from unigym.core.types import strip_team_id
from unigym.experiments.resources import open_environment_factory
from unigym.loops.agent import Agent
from unigym.loops.backends import get_backend
from unigym.loops.collectors.evaluator import EvaluationRequest, play_episodes
from unigym.loops.policy_sources import PolicySource
from unigym.loops.scoring import DEFAULT_MAX_STEP
from unigym.settings.config import Config


@dataclass(frozen=True)
class Evaluation:
    """The result of `unigym.evaluate` for one behavior.

    Attributes:
        returns: The undiscounted return of each episode of each agent, (episodes,).
        lengths: Their lengths in decisions, (episodes,).
        mean_return: The mean of `returns`.
        standard_error: Of that mean. Agents that share an episode count as one sample.
        success_rate: The mean of `info["is_success"]` at the episodes' ends, or None if it is not reported.
    """

    returns: np.ndarray
    lengths: np.ndarray
    mean_return: float
    standard_error: float
    success_rate: float | None


def evaluate_policy(
    config: Config, make_env: Callable[..., Any] | None, source: PolicySource, behavior: str | None
) -> Evaluation:
    """Play `evaluation.episodes` episodes, with equal quotas for the copies, so that short ones are not favored."""
    run, curriculum = config.run, source.create_curriculum(config.seed)
    max_step = run.evaluation.max_step or run.max_step or DEFAULT_MAX_STEP
    with ExitStack() as resources:
        env = open_environment_factory(config, make_env, resources).open("evaluate", max_step)
        resources.callback(env.close)
        parameters = curriculum.get_parameters() | run.evaluation.parameters
        interfaces = source.get_interfaces(env.specs)
        request = EvaluationRequest(run.evaluation.episodes, max_step, max_step, parameters, interfaces, config.seed)

        def create_agent(name: str) -> Agent:
            return Agent(source.create_runner(name, env.specs[name], is_stochastic=run.evaluation.stochastic))

        env_count = run.evaluation_env_count if get_backend(run.backend).has_copies else None
        result = play_episodes(env, env_count, create_agent, request)
    names = [name for name in result.returns if behavior in (None, name, strip_team_id(name))]
    if len(names) != 1:
        raise UsageError(f"Name one behavior to evaluate. {suggest_name(behavior or '', result.returns)}")
    returns, lengths, score = result.returns[names[0]], result.lengths[names[0]], result.scores[names[0]]
    return Evaluation(np.array(returns), np.array(lengths), score.mean, score.standard_error, result.success_rate)

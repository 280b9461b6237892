"""Diagnosis without training: `--check`, and the seed check with which a run starts."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from statistics import fmean
from typing import Any

import numpy as np

from unigym.core.environment import Environment
from unigym.core.machine import preserve_global_generators
from unigym.core.text import escape_unprintable, format_number
from unigym.diagnostics.context import BehaviorContext
from unigym.diagnostics.findings import FindingLog
from unigym.diagnostics.monitor import Monitor
from unigym.diagnostics.seeds import find_ignored_seeds
from unigym.envs.backend import Purpose
from unigym.experiments.resources import open_environment_factory
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory, get_backend, open_environment
from unigym.loops.callbacks.diagnosis import create_context
from unigym.loops.collectors.base import Collector
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.runners import NoOpRunner, RandomRunner
from unigym.loops.state import TrainerState
from unigym.settings.config import Config

_MAX_COPY_COUNT = 4  # few copies, so that long episodes end
_BATCH_DECISION_COUNT = 500
_RANDOM_SECONDS, _NO_OP_SECONDS = 8, 1
_MAX_RANDOM_DECISIONS_PER_AGENT, _NO_OP_DECISIONS_PER_AGENT = 25_000, 1000
_MIN_EPISODE_COUNT = 20

log = logging.getLogger("unigym")


def check_environment(config: Config, make_env: Callable[..., Any] | None) -> list[dict[str, Any]]:
    """Play random and no-op actions for a few seconds, print the findings, and return them. Nothing is written."""
    with ExitStack() as resources:
        factory = open_environment_factory(config, make_env, resources)
        check = _Check(config, resources.enter_context(closing(_open_copies(factory, "train", _MAX_COPY_COUNT))))
        check.play_random_actions()
        check.play_no_op_actions()
        if get_backend(config.run.backend).has_copies:
            _report_ignored_seeds(check.collector.env, config.seed, check.findings)
    count = len(findings := check.findings.active)
    log.info("%s finding%s in %s decisions.", count or "No", "s" * (count != 1), f"{check.state.step_count:,}")
    return findings


def check_seeding(
    factory: EnvironmentFactory, collector: Collector, findings: FindingLog, resources: ExitStack
) -> None:
    """Check the resets of one more copy of the environment, and restore the global generators that it may use.

    Call this only if evaluation makes copies too. It is skipped if the copy would need a process of its own.
    The copy is closed with `resources`, because closing it may release a library that the other copies still use.
    """
    config = factory.config
    if config.run.evaluation.env or config.run.gym.processes or config.run.gym.python:
        return
    with preserve_global_generators():
        env = resources.enter_context(closing(_open_copies(factory, "evaluate", 1)))
        if parameters := CurriculumManager(config.run, config.seed).get_parameters():
            env.set_parameters(parameters)
        env.match_interfaces(collector.get_interfaces())
        _report_ignored_seeds(env, config.seed, findings)


def _open_copies(factory: EnvironmentFactory, purpose: Purpose, max_count: int) -> Environment:
    run = factory.config.run
    copies = {"copies": min(run.gym.copies, max_count)}
    groups = {"gym": run.gym.model_copy(update=copies), "evaluation": run.evaluation.model_copy(update=copies)}
    return open_environment(factory.create_request(purpose)._replace(settings=run.model_copy(update=groups)))


def _report_ignored_seeds(env: Environment, seed: int, findings: FindingLog) -> None:
    for behavior, message in find_ignored_seeds(env, seed).items():
        # Running statistics that still update make two resets differ.
        if not env.get_interfaces().get(behavior, {}).get("normalization"):
            findings.apply_verdicts(behavior, 0, {"seed_ignored": message})


class _Check:
    def __init__(self, config: Config, env: Environment) -> None:
        self.config, self.state, self.findings = config, TrainerState(), FindingLog()
        self.monitors: dict[str, Monitor] = defaultdict(Monitor)
        self.contexts: dict[str, BehaviorContext] = {}
        self.collector = LocalCollector(env, self._create_agent, self.state, is_recorded=True)
        self.collector.set_parameters(CurriculumManager(config.run, config.seed).get_parameters())
        self._rng = np.random.default_rng(config.seed)
        self._episodes: dict[str, list[tuple[float, int]]] = defaultdict(list)  # return, length

    def play_random_actions(self) -> None:
        self.collector.reset()
        deadline = time.monotonic() + _RANDOM_SECONDS
        while not self._is_evidence_complete():
            self._play_decisions(_BATCH_DECISION_COUNT, deadline)
            for behavior, recordings in self.collector.pop_recordings().items():
                self.monitors[behavior].add_recordings(self.contexts[behavior], self.state.step_count, recordings)
            if time.monotonic() >= deadline:
                break
        for behavior, monitor in self.monitors.items():
            verdicts = monitor.diagnose_environment(self.contexts[behavior], is_final=True)
            self.findings.apply_verdicts(behavior, self.state.step_count, verdicts)
            if not monitor.is_sample_diagnosed:
                count = f"{monitor.rewards.count:,}"
                log.info(
                    "%s: %s decisions are too few for some checks. Training completes them.",
                    escape_unprintable(behavior),
                    count,
                )
        self._log_episodes("random")

    def play_no_op_actions(self) -> None:
        """These give a baseline only: their episodes are too alike for the rules."""
        collector = self.collector
        for behavior, agent in collector.agents.items():
            agent.runner = NoOpRunner(behavior, collector.specs[behavior])
        collector.reset()
        self._play_decisions(_NO_OP_DECISIONS_PER_AGENT * self._count_agents(), time.monotonic() + _NO_OP_SECONDS)
        self._log_episodes("no-op")

    def _create_agent(self, behavior: str) -> Agent:
        spec = self.collector.specs[behavior]
        settings = self.config.get_behavior_config(behavior, spec).settings
        self.contexts[behavior] = create_context(self.config.run, self.collector, behavior, spec, settings)
        self.contexts[behavior].is_pretrained = False
        log.info("%s: %s", escape_unprintable(behavior), spec)
        return Agent(RandomRunner(behavior, spec, self._rng))

    def _count_agents(self) -> int:
        return max(sum(tracker.agent_count for tracker in self.collector.trackers.values()), 1)

    def _is_evidence_complete(self) -> bool:
        """A sparse reward or a long episode needs more decisions than the initial sample."""
        return self.state.step_count >= _MAX_RANDOM_DECISIONS_PER_AGENT * self._count_agents() or all(
            monitor.is_sample_ready
            and monitor.episodes.episode_count >= _MIN_EPISODE_COUNT
            and (monitor.rewards.max_magnitude or not monitor.rewards.is_constant)
            for monitor in (self.monitors[behavior] for behavior in self.contexts or [""])
        )

    def _play_decisions(self, count: int, deadline: float) -> None:
        end_step = self.state.step_count + count
        while self.state.step_count < end_step and time.monotonic() < deadline:
            self.collector.step_async()
            for episodes in self.collector.step_wait():
                self._episodes[episodes.behavior] += zip(episodes.returns.tolist(), episodes.lengths.tolist())

    def _log_episodes(self, policy_name: str) -> None:
        for behavior in self.contexts:
            outcome = "no episode ended"
            if episodes := self._episodes.pop(behavior, None):
                mean_return, mean_length = (format_number(fmean(column)) for column in zip(*episodes))
                outcome = f"mean return {mean_return}, mean length {mean_length}, {len(episodes):,} episodes"
            log.info("%s with %s actions: %s.", escape_unprintable(behavior), policy_name, outcome)

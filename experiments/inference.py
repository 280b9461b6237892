"""Playing a trained run: no learning, and no change to its directory."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import torch

from unigym.core import interrupts
from unigym.core.environment import Environment
from unigym.core.scores import NO_SCORE
from unigym.core.timer import PhaseTimer
from unigym.core.types import Spec
from unigym.experiments.resources import open_environment_factory, open_opponents, open_viewer
from unigym.loggers.logger import InferenceLogger
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory
from unigym.loops.callbacks.base import Callback, CallbackList
from unigym.loops.callbacks.curriculum import ResampleCallback
from unigym.loops.callbacks.metrics import StatisticsCallback
from unigym.loops.callbacks.output import LoggingCallback, ViewerCallback
from unigym.loops.callbacks.stopping import StopCallback
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.policy_sources import OnnxSource, is_onnx_file, open_policy_source
from unigym.loops.runners import Runner
from unigym.loops.self_play.matches import MatchWrapper
from unigym.loops.state import TrainerState
from unigym.loops.trainer import Trainer
from unigym.settings.config import Config

log = logging.getLogger("unigym")


class _SummaryCallback(Callback):
    next_step = inf

    def __init__(self, logger: InferenceLogger, collector: LocalCollector) -> None:
        self.logger, self.collector = logger, collector

    def on_training_end(self, state: TrainerState) -> None:
        for name in self.collector.agents:
            score = self.logger.get_score(name)
            state.summary["behaviors"][name] = (score.to_summary() if score else NO_SCORE) | {"best_return": None}
        if isinstance(env := self.collector.env, MatchWrapper):
            state.summary["match"] = env.report_results()


@contextmanager
def build_inference_trainer(
    config: Config, timer: PhaseTimer, make_env: Callable[..., Any] | None, source: Path
) -> Iterator[Trainer]:
    """Yield a trainer without learners, which plays the best models of the run, checkpoint or ONNX file `source`."""
    run, state = config.run, TrainerState(timer)
    policies, opponents = open_policy_source(source, run), open_opponents(run)
    curriculum = policies.create_curriculum(config.seed)
    torch.set_num_threads(run.threads or 1)  # inference batches are too small to benefit from more threads
    is_stochastic = run.evaluation.stochastic or any(name != "random" for name in opponents)

    def create_runner(behavior: str, spec: Spec, opponent: str | None = None) -> Runner:
        own_file = config.get_behavior_config(behavior).settings.load or ""
        own = OnnxSource(run, Path(own_file)) if is_onnx_file(own_file) else policies
        chosen = opponents[opponent] if opponent else own
        runner = chosen.create_runner(behavior, spec, is_stochastic=is_stochastic)
        chosen.log_policy(behavior)
        return runner

    with ExitStack() as resources:
        factory, viewer = open_environment_factory(config, make_env, resources), open_viewer(run, resources)
        interrupts.raise_if_pending()
        env = inner_env = _open_environment(factory)
        resources.callback(env.close)
        if run.against:
            env = MatchWrapper(env, run.against, lambda name, other: create_runner(name, inner_env.specs[name], other))
        collector = LocalCollector(env, lambda name: Agent(create_runner(name, env.specs[name])), state)
        collector.set_parameters(curriculum.get_parameters())
        collector.match_interfaces(policies.get_interfaces(env.specs))
        collector.reset()

        learners, callbacks = LearnerGroup(config, state), CallbackList()
        callbacks.add(
            StopCallback(run, learners), ResampleCallback(curriculum, collector), StatisticsCallback(collector)
        )
        if viewer:
            callbacks.add(ViewerCallback(viewer, env))
        logger = InferenceLogger(run.total_steps)
        logging_callback = LoggingCallback(logger, state, collector.agents)
        callbacks.add(logging_callback, _SummaryCallback(logger, collector))
        resources.callback(logging_callback.close)
        yield Trainer(collector, learners, callbacks, state, source.parent.parent if source.is_file() else source)


def _open_environment(factory: EnvironmentFactory) -> Environment:
    run = factory.config.run
    if not run.record_demo:
        return factory.open("play")
    from unigym.envs.minari_datasets import MinariRecorder

    return MinariRecorder(partial(factory.open, "play"), Path(run.record_demo), run.gym)

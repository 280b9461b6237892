"""A trained run as the source of demonstrations."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from unigym.core.errors import UsageError
from unigym.core.paths import CONFIG_FILE
from unigym.core.recordings import Recording
from unigym.core.seeding import derive_seed
from unigym.envs.backend import EnvironmentRequest
from unigym.experiments.run_lookup import read_run_settings
from unigym.experiments.trust import find_unsafe_settings
from unigym.loops.agent import Agent
from unigym.loops.backends import open_environment
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.policy_sources import open_policy_source
from unigym.loops.state import TrainerState
from unigym.settings.config import parse_run_settings
from unigym.settings.layers import Layer
from unigym.settings.run import NO_BACKEND, RunSettings
from unigym.wrappers.recorder import Recorder

_MAX_IDLE_STEPS = 100_000  # consecutive steps in which no episode ends

log = logging.getLogger("unigym")


def record_expert_episodes(
    source: Path, episode_count: int, run: RunSettings, seed: int, make_env: Callable[..., Any] | None
) -> list[Recording]:
    """Play the best models of `source` greedily, in the environment of `run`, or in their own if it names none."""
    if run.backend == NO_BACKEND:
        run = _read_expert_settings(source, run.device)
    policies = open_policy_source(source, run)
    frames = policies.frame_count or run.frames
    run = run.model_copy(update={"frames": frames, "record": None, "render_episode": None}, deep=True)
    run.gym.processes, run.evaluation.copies = 0, 1
    log.info("%s plays %s episodes as the expert.", source, episode_count)
    episodes: list[Recording] = []

    def create_agent(behavior: str) -> Agent:
        return Agent(policies.create_runner(behavior, env.specs[behavior], is_stochastic=False))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as log_directory:
        request = EnvironmentRequest(run, "evaluate", derive_seed("expert", seed), Path(log_directory), make_env)
        with closing(Recorder(open_environment(request), episodes.append, episode_count)) as env:
            collector = LocalCollector(env, create_agent, TrainerState())
            collector.match_interfaces(policies.get_interfaces(env.specs))
            collector.set_parameters(CurriculumManager(run, seed).get_parameters())
            collector.reset()
            idle_step_count = 0
            while idle_step_count < _MAX_IDLE_STEPS and not env.is_finished:
                recorded_count = len(episodes)
                collector.step_async()
                collector.step_wait()
                idle_step_count = 0 if len(episodes) > recorded_count else idle_step_count + 1
    if not episodes:
        raise UsageError(f"The expert {source} ended no episode in {_MAX_IDLE_STEPS:,} steps. Set --max-step.")
    return [episode._replace(source=str(source)) for episode in episodes]


def _read_expert_settings(source: Path, device: str) -> RunSettings:
    """Only a plain Gymnasium id is accepted, since data must not choose code to run."""
    directory = source.parent.parent if source.is_file() else source
    stored = [read_run_settings(directory)] if (directory / CONFIG_FILE).is_file() else []
    run = parse_run_settings([*stored, Layer("the expert", {"device": device})])
    if run.backend != "gym" or any(find_unsafe_settings(run)):
        raise UsageError(f"Name the environment for {source} to play in, with -g, -e, -u or --pettingzoo.")
    return run

"""The resources that both training and inference open before the environment."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from unigym.checkpoints.run_directory import explain_write_errors
from unigym.core.machine import seed_global_generators
from unigym.experiments.run_lookup import find_named_run
from unigym.loggers.viewer import Viewer
from unigym.loops.backends import EnvironmentFactory, get_backend
from unigym.loops.policy_sources import PolicySource, RandomSource, open_policy_source
from unigym.parallel.shipment import restore_driver_paths
from unigym.settings.config import Config
from unigym.settings.run import RunSettings


def open_environment_factory(
    config: Config, make_env: Callable[..., Any] | None, resources: ExitStack, **options: Any
) -> EnvironmentFactory:
    """Seed the global generators, and create a temporary directory for the backend's logs.

    `options` are further fields of `EnvironmentFactory`.
    """
    seed_global_generators(config.seed)
    with explain_write_errors(Path("the temporary directory")):
        log_directory = resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
    return EnvironmentFactory(config, Path(log_directory), make_env, **options)


def open_opponents(run: RunSettings) -> dict[str, PolicySource]:
    """Return the policies that `against` names. Checkpoints store the names, so they are those on the driver."""

    def open_source(name: str) -> PolicySource:
        return RandomSource(run) if name == "random" else open_policy_source(find_named_run(run, name), run)

    return {restore_driver_paths(name): open_source(name) for name in run.against}


def open_viewer(run: RunSettings, resources: ExitStack) -> Viewer | None:
    from_episode = None if get_backend(run.backend).has_window else run.render_episode
    if from_episode is None and not run.record:
        return None
    viewer = Viewer(from_episode, run.record)
    resources.callback(viewer.close)
    return viewer

"""The Python interface: what the command line does, from a script or a notebook."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack, overload
from unittest.mock import patch

from unigym.core import interrupts, machine, yaml_files
from unigym.core.errors import UsageError
from unigym.experiments.evaluation import Evaluation
from unigym.experiments.jobs import Experiment, Result
from unigym.experiments.policy import Policy
from unigym.loggers.terminal import print_messages
from unigym.loops.callbacks.base import Callback
from unigym.loops.state import TrainerState
from unigym.settings.callables import convert_callables
from unigym.settings.files import read_config
from unigym.settings.keywords import SettingKeywords
from unigym.settings.layers import Layer, merge_values, to_plain_values
from unigym.settings.run import EvaluationSettings

__all__ = [
    "Callback",
    "Evaluation",
    "Policy",
    "Result",
    "TrainerState",
    "check",
    "evaluate",
    "export",
    "load",
    "play",
    "sweep",
    "train",
]

Env = Any  # an id, a function that makes the environment, an instance, or None
_MAX_EVALUATION_COPIES = 16


def _is_instance(env: Env) -> bool:
    return not isinstance(env, type) and hasattr(env, "reset") and hasattr(env, "step")


def _describe_environment(env: Env) -> dict[str, Any]:
    if _is_instance(env):
        base = getattr(env, "unwrapped", env)
        env_id = getattr(getattr(base, "spec", None), "id", None)
        backend = "pettingzoo" if hasattr(env, "possible_agents") else "gym"
        gym = {"id": env_id or type(base).__name__, "copies": 1, "processes": 0}
        return {"backend": backend, "gym": gym, "evaluation": {"episodes": 0}} | ({} if env_id else {"presets": False})
    if isinstance(env, str):
        return {"backend": "gym", "gym": {"id": env}}
    if callable(env):  # a factory's name is not a registered id, even if it has that form
        return {"backend": "gym", "gym": {"id": getattr(env, "__name__", "custom")}, "presets": False}
    if env is not None:
        raise UsageError(f"env must be an id, an environment or a function that makes one, not {type(env).__name__}.")
    return {}


def _describe_evaluation_environment(env: Env) -> dict[str, Any]:
    """Its episode count is stated, since an instance for training turns evaluation off."""
    values = {"env": _describe_environment(env)["gym"]["id"], "episodes": EvaluationSettings().episodes}
    return {"evaluation": values | ({"copies": 1} if _is_instance(env) else {})}


def _get_factory(env: Env, stack: ExitStack) -> Callable[..., Any] | None:
    if not _is_instance(env):
        return env if callable(env) else None
    stack.enter_context(patch.object(env, "close", create=True))  # the caller opened it, and closes it
    return lambda **_: env


@contextmanager
def _open_experiment(
    env: Env, config: str | Path | None, settings: Mapping[str, Any], quiet: bool, evaluation_env: Env = None
) -> Iterator[Experiment]:
    layers = [Layer("env", _describe_environment(env))]
    if evaluation_env is not None:
        if evaluation_env is env and _is_instance(env):
            raise UsageError("evaluation_env must be another instance than env, whose episodes it would interrupt.")
        layers.append(Layer("evaluation_env", _describe_evaluation_environment(evaluation_env)))
    if "build" in (settings.get("unity") or {}):
        layers.append(Layer("unity", {"backend": "unity"}))
    layers.append(Layer("the keyword arguments", to_plain_values(convert_callables(settings))))
    with print_messages(quiet=quiet), machine.preserve_thread_count(), ExitStack() as stack:
        if config:
            layers.insert(0, read_config(Path(config), merge_values(*(layer.values for layer in layers))))
        yield Experiment(layers, _get_factory(env, stack), make_evaluation_env=_get_factory(evaluation_env, stack))


def _reject_instances(*envs: Env) -> None:
    if any(map(_is_instance, envs)):
        raise UsageError("Several runs cannot share an environment instance. Pass an id or a function that makes one.")


@overload
def train(  # type: ignore[overload-overlap]
    env: Env = None, *, seed: list[int] | tuple[int, ...] | range, **arguments: Any
) -> list[Result]: ...
@overload
def train(
    env: Env = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] = (),
    evaluation_env: Env = None,
    quiet: bool = False,
    **settings: Unpack[SettingKeywords],
) -> Result: ...
def train(
    env: Env = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    callbacks: Sequence[Callback] = (),
    evaluation_env: Env = None,
    quiet: bool = False,
    **settings: Any,
) -> Result | list[Result]:
    """Train until a budget or the target is reached.

    Args:
        env: A Gymnasium id, a function that makes the environment, or an instance. None for Unity and for a resume.
        config: A settings file, or an mlagents-learn trainer file.
        resume: Whether to continue the run `name`, or else the latest one.
        callbacks: Called after the built-in callbacks.
        evaluation_env: A held-out environment for the scores and the best model, given like `env`.
        quiet: Print only warnings. `log.txt` still gets every message.
        **settings: Any setting. These override `config`. With a list as `seed`, one run per seed is trained in
            parallel subprocesses, each with a copy of `callbacks`.

    Returns:
        The run's `Result`, or for a list of seeds a list of them.
    """
    if isinstance(seeds := settings.get("seed"), Sequence):
        from unigym.experiments.seeds import parse_seeds, train_seeds

        _reject_instances(env, evaluation_env)
        shared = {key: value for key, value in settings.items() if key != "seed"}
        with _open_experiment(env, config, shared, quiet, evaluation_env) as experiment, interrupts.defer_signals():
            return train_seeds(experiment, parse_seeds(",".join(map(str, seeds))), resume=resume, callbacks=callbacks)
    with _open_experiment(env, config, settings, quiet, evaluation_env) as experiment, interrupts.defer_signals():
        return experiment.train(resume=resume, callbacks=callbacks)


def sweep(
    plan: Mapping[str, Any] | str | Path,
    env: Env = None,
    *,
    config: str | Path | None = None,
    resume: bool = False,
    evaluation_env: Env = None,
    quiet: bool = False,
    **settings: Unpack[SettingKeywords],
) -> list[dict[str, Any]]:
    """Run a hyperparameter search. The other arguments are as in `train`; each trial trains every `seed` in a list.

    Args:
        plan: A sweep file, or its contents, such as `{"grid": {"gamma": [0.9, 0.99]}}`.

    Returns:
        One dict per trial, best first, with its `name`, `values`, `state`, `score`, `steps`, `seconds`, the
        directories of its `runs`, and for a finalist the `confirmed_score` on fresh seeds.
    """
    from unigym.experiments.seeds import parse_seeds
    from unigym.experiments.sweeps.driver import run_sweep

    _reject_instances(env, evaluation_env)
    seed = settings.get("seed")
    seeds = parse_seeds(",".join(map(str, seed if isinstance(seed, Sequence) else [seed])))
    values = to_plain_values(dict(plan)) if isinstance(plan, Mapping) else yaml_files.read_file(Path(plan))
    shared = {key: value for key, value in settings.items() if key != "seed"}
    with _open_experiment(env, config, shared, quiet, evaluation_env) as experiment, interrupts.defer_signals():
        return run_sweep(Layer("the sweep plan", values), experiment, seeds, resume=resume).list_results()


def check(
    env: Env = None, *, config: str | Path | None = None, quiet: bool = False, **settings: Unpack[SettingKeywords]
) -> list[dict[str, Any]]:
    """Play random and no-op actions for a few seconds, and train nothing. The arguments are as in `train`.

    Returns:
        The findings, as in `summary.json`.
    """
    with _open_experiment(env, config, {**settings}, quiet) as experiment, interrupts.defer_signals():
        return experiment.check()


def play(run: str | Path, env: Env = None, *, quiet: bool = False, **settings: Unpack[SettingKeywords]) -> Result:
    """Play a run's best models, until `max_episode`, `total_steps` or `max_seconds` is reached.

    Args:
        run: A run's name or directory, a checkpoint file or an ONNX file.
        env: As in `train`. By default the run's own environment.
    """
    with _open_experiment(env, None, {**settings, "load": run}, quiet) as experiment, interrupts.defer_signals():
        return experiment.play()


def evaluate(
    run: str | Path | Policy,
    env: Env = None,
    *,
    episodes: int = 100,
    deterministic: bool = True,
    behavior: str | None = None,
    **settings: Unpack[SettingKeywords],
) -> Evaluation:
    """Score a policy on exactly `episodes` episodes, or on Unity on equally many for each agent.

    Args:
        run: As in `play`, or a result of `load`.
        env: As in `train`. By default the run's evaluation environment.
        deterministic: Take greedy actions. Otherwise sample them.
        behavior: The one to report. Required if the environment has several.
        **settings: Such as `seed`, which selects the episodes.
    """
    if episodes < 1:
        raise UsageError(f"episodes must be at least 1, got {episodes}.")
    copies = 1 if _is_instance(env) else min(episodes, _MAX_EVALUATION_COPIES)
    values = {"episodes": episodes, "copies": copies, "stochastic": not deterministic}
    evaluation = {"evaluation": values | ({} if env is None else {"env": None})}
    with _open_experiment(env, None, merge_values(evaluation, dict(settings)), True) as experiment:
        return experiment.evaluate(run, behavior)


def export(
    run: str | Path, output: str | Path | None = None, *, quiet: bool = False, **settings: Unpack[SettingKeywords]
) -> list[Path]:
    """Export each behavior of a run or checkpoint to ONNX, and return the written paths.

    Args:
        output: The file to write. With several behaviors, each one's name is appended to its stem.
    """
    with _open_experiment(None, None, {**settings, "load": run}, quiet) as experiment:
        return experiment.export(Path(output) if output else None)


def load(run: str | Path, behavior: str | None = None, **settings: Unpack[SettingKeywords]) -> Policy:
    """Return a run's best model as a `Policy`.

    Args:
        run: A run's name or directory, or a checkpoint file.
        behavior: Required if the run has several.
    """
    with _open_experiment(None, None, {**settings, "load": run}, False) as experiment:
        return experiment.load_policy(behavior)

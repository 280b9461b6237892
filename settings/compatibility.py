"""The one table of setting combinations that training does not support. Each message gives the reason."""

from collections.abc import Callable

from unigym.algorithms import algorithms
from unigym.algorithms.base import Algorithm
from unigym.core.errors import UsageError
from unigym.core.parameters import Curriculum
from unigym.settings.auxiliary import get_demo_consumers
from unigym.settings.config import BehaviorConfig, Config
from unigym.settings.run import NO_BACKEND


def find_single_agent_alternative(algorithm: str) -> str | None:
    """Return the name to suggest for agents without teammates, or None if `algorithm` supports them."""
    alternative = getattr(algorithms[algorithm], "single_agent_algorithm", None)
    return algorithm.removeprefix("ma_") if alternative and algorithm.startswith("ma_") else alternative


def _list_lesson_measures(config: Config) -> list[str]:
    curricula = [parameter for parameter in config.run.parameters.values() if isinstance(parameter, Curriculum)]
    return [lesson.until.measure for curriculum in curricula for lesson in curriculum.lessons if lesson.until]


def _get_class(behavior: BehaviorConfig) -> type[Algorithm]:
    return algorithms[behavior.algorithm]


def _get_demo_share(behavior: BehaviorConfig) -> float:
    return getattr(behavior.settings, "demo_share", 0)


def _find_batch_demo_key(behavior: BehaviorConfig) -> str | None:
    """Return a setting that puts demonstrations in the algorithm's own batches."""
    keys = get_demo_consumers(behavior.settings)
    return next((key for key in keys if key in ("demo_share", "pretrain", "rewards.sqil")), None)


def _find_online_key(behavior: BehaviorConfig) -> str | None:
    keys = [f"rewards.{name}" for name, values in behavior.settings.rewards.items() if values and values["every"]]
    keys += ["demo_share < 1"] * (_get_demo_share(behavior) < 1) + ["self_play"] * bool(behavior.settings.self_play)
    return next(iter(keys), None)


# Each row is a predicate and its error message, which may use {algorithm}, and the predicate's result as {detail}.
# The predicate is called with the run's config and each behavior's. The first match is reported.
UNSUPPORTED: list[tuple[Callable[[Config, BehaviorConfig], object], str]] = [
    # Algorithms and their objectives.
    (
        lambda c, b: _get_class(b).is_centralized and _find_batch_demo_key(b),
        "{algorithm} cannot use {detail}: its batches hold whole teams, and a demonstration holds one agent without "
        "its teammates. Use cloning, rewards.gail or rewards.trex.",
    ),
    (
        lambda c, b: _get_class(b).is_offline and _find_online_key(b),
        "{algorithm} is an offline algorithm, but {detail} requires online experience.",
    ),
    (
        lambda c, b: b.settings.rewards.get("sqil") and not 0 < _get_demo_share(b) < 1,
        "rewards.sqil needs an off-policy algorithm, with a demo_share between 0 and 1: it rewards the demonstrated "
        "transitions of a batch above the others.",
    ),
    (
        lambda c, b: (
            b is c.default_behavior
            and not any(settings.demo for _, settings in c.behavior_configs)
            and next(iter(get_demo_consumers(b.settings)), None)
        ),
        "{algorithm} needs demonstrations for the run, because of {detail}. Give --demo PATH.",
    ),
    # Networks.
    (
        lambda c, b: getattr(b.settings, "transformer", None) and b.settings.memory,
        "transformer cannot be combined with memory: an agent has one recurrent state, and the transformer has "
        "features for each token. Stack observations with frames instead.",
    ),
    (
        lambda c, b: getattr(b.settings, "transformer", None) and b.settings.feature_extractor,
        "transformer cannot be combined with feature_extractor, since each replaces the encoder.",
    ),
    (
        lambda c, b: str(b.settings.load).lower().endswith(".onnx"),
        "An ONNX file has no critic, so training cannot load it. Load the run's checkpoint.pt, or imitate the file "
        "with --demo FILE --set cloning=true. To play it, add --inference.",
    ),
    # Teams and opponents.
    (
        lambda c, b: c.run.backend == "gym" and find_single_agent_alternative(b.algorithm),
        "{algorithm} is for teams, and the agent of a Gymnasium environment has no teammates. Use {detail}.",
    ),
    (
        lambda c, b: c.run.against and not any(settings.self_play for _, settings in c.behavior_configs),
        "--against needs --inference, or --set self_play=true to train against those policies and its own past ones.",
    ),
    (
        lambda c, b: c.run.backend == "gym" and b.settings.self_play,
        "Self-play needs two teams, and a Gymnasium environment has one agent. Use --pettingzoo, or a Unity scene.",
    ),
    (
        lambda c, b: (
            b.settings.self_play
            and c.run.backend == "unity"
            and c.run.evaluation.parameters
            and not c.run.evaluation.env
        ),
        "Self-play evaluates in the training scene, which would keep evaluation.parameters. Set evaluation.env too.",
    ),
    (
        lambda c, b: "elo" in _list_lesson_measures(c) and not c.has_opponents,
        "A lesson ends on Elo, which needs self-play. Add --set self_play=true, or use another measure.",
    ),
    # Collection.
    (lambda c, b: c.run.record_demo, "--record-demo is for --inference."),
    (
        lambda c, b: c.is_offline and c.run.workers,
        "{algorithm} is an offline algorithm, so it cannot use --workers: it collects no experience.",
    ),
    (
        lambda c, b: c.is_offline and c.run.backend == NO_BACKEND and c.run.target_reward is not None,
        "target_reward needs an environment to evaluate on. Specify one, or --set target_reward=none.",
    ),
    (
        lambda c, b: c.run.ray and not c.run.workers and c.run.learners == 1 and not c.is_offline,
        "--ray needs --workers N, --learners N, --sweep FILE or a list of seeds. To disable Ray, --set ray=none.",
    ),
    (
        lambda c, b: c.run.workers and (c.run.record or c.run.render_episode is not None),
        "Rollout workers do not render, since they may have no display. Use --record and --render-episode with "
        "--inference.",
    ),
    (
        lambda c, b: c.run.workers and c.run.gym.buffers == "device",
        "gym.buffers=device cannot be used with --workers, which send their experience from another process.",
    ),
    (
        lambda c, b: c.run.workers and c.run.backend == "unity" and not c.run.unity.build,
        "The editor cannot serve rollout workers, since it takes one connection. Specify a build with -e, or an "
        "environment with -g.",
    ),
    (
        lambda c, b: (c.run.unity.port or 0) + c.run.workers * c.run.unity.players > 2**16,
        "Each player of each worker needs its own port, and the last would exceed 65535. Use a lower --port.",
    ),
]


def check_compatibility(config: Config) -> None:
    """Raise `UsageError` if training does not support `config`."""
    for find_violation, message in UNSUPPORTED:
        for behavior in config.behavior_configs:
            if detail := find_violation(config, behavior):
                raise UsageError(message.format(algorithm=behavior.algorithm, detail=detail))

"""The few lines that describe a run as it starts. `config.yaml` has the complete settings."""

import json
import textwrap
from pathlib import Path
from typing import Any

from unigym.core.environment import Interface
from unigym.core.paths import CONFIG_FILE
from unigym.core.text import escape_unprintable, flatten_settings, format_duration, format_number
from unigym.loops.backends import get_environment_name
from unigym.loops.learners.group import LearnerGroup
from unigym.settings.config import Config, load_preset_layers
from unigym.settings.layers import Layer

_WIDTH, _MAX_SETTING_LINES = 116, 3
# The other lines show these, or the caller has just typed them.
_SHOWN_KEYS = {"algorithm", "backend", "name", "base_dir", "seed", "gym.id", "unity.build", "unlisted_behaviors"}
_BUDGET_KEYS = {"total_steps", "max_episode", "max_seconds", "target_reward", "max_steps"}


def format_banner(config: Config, learners: LearnerGroup, interfaces: dict[str, Interface], directory: Path) -> str:
    run = config.run
    copy_count = config.env_count if run.uses_gym_settings else run.unity.players
    copies = f"{copy_count} copies, " if copy_count > 1 else ""
    presets = dict.fromkeys(layer.source.removesuffix(".yaml") for layer in load_preset_layers(run, run.algorithm))
    lines = [f"Environment: {get_environment_name(run)}, {copies}seed {config.seed}"]
    if unmasked := [name for name, each in learners.items() if each.model.spec.branches]:
        unmasked = [name for name in unmasked if not interfaces.get(name, {}).get("uses_masks")]
        lines += [f"Action masks: none so far for {', '.join(unmasked)}"] if unmasked else []
    lines.append(f"Preset: {', '.join(presets) or 'none'}")
    changes = f"Differs from the defaults: {', '.join(_list_changes(config, learners)) or 'nothing'}"
    lines += textwrap.wrap(changes, _WIDTH, subsequent_indent="  ", max_lines=_MAX_SETTING_LINES, placeholder=" ...")
    lines.append(f"Stops at: {' or '.join(_list_limits(config, learners)) or 'Ctrl-C'}")
    lines.append(f"The run is kept in {directory}, with all its settings in {CONFIG_FILE}")
    return "\n".join(map(escape_unprintable, lines))


def _list_changes(config: Config, learners: LearnerGroup) -> list[str]:
    defaults = Config(
        [Layer("the defaults", {"algorithm": config.run.algorithm, "presets": False, "backend": config.run.backend})]
    )
    changes = _find_changes(config.run.model_dump(mode="json"), defaults.run.model_dump(mode="json"))
    changes = {key: value for key, value in changes.items() if not key.startswith("behaviors")}
    if config.run.presets is True:
        del changes["presets"]
    for name, learner in learners.items():
        model, prefix = learner.model, f"{name}: " if len(learners) > 1 else ""
        plain = Config(
            [
                Layer(
                    "the defaults", {"algorithm": model.algorithm_name, "presets": False, "backend": config.run.backend}
                )
            ]
        )
        plain.set_env_count(config.env_count)
        settings = model.settings, plain.get_behavior_config(name, model.spec).settings
        own_changes = _find_changes(*(each.model_dump(mode="json") for each in settings))
        changes |= {f"{prefix}{key}": value for key, value in own_changes.items()}
    return [f"{key}={json.dumps(value, separators=(',', ':'), ensure_ascii=False)}" for key, value in changes.items()]


def _find_changes(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    flat_defaults = dict(flatten_settings(defaults))
    items = ((key, value) for key, value in flatten_settings(values) if key not in _SHOWN_KEYS | _BUDGET_KEYS)
    return {key: value for key, value in items if value != flat_defaults.get(key)}


def _list_limits(config: Config, learners: LearnerGroup) -> list[str]:
    run, step_limits = config.run, [learner.progress.max_steps or 0 for learner in learners.values()]
    behavior_total = sum(step_limits)
    step_counts = filter(None, [run.total_steps, behavior_total if all(step_limits) else None])
    limits = [f"{step_count:,} steps"] if (step_count := min(step_counts, default=0)) else []
    limits += [f"{run.max_episode:,} episodes"] if run.max_episode else []
    limits += [format_duration(run.max_seconds)] if run.max_seconds else []
    return limits + ([] if run.target_reward is None else [f"a return of {format_number(run.target_reward)}"])

"""The contents of `sweep.json`, from which a sweep resumes. Optuna's study is rebuilt from it."""

import json
from glob import escape
from math import asinh, inf
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from unigym.core.errors import UsageError
from unigym.core.files import open_atomic
from unigym.core.strict import StrictModel
from unigym.experiments.sweeps.plan import SweepPlan
from unigym.settings.config import parse_run_settings
from unigym.settings.layers import Layer, LosslessValue, merge_values, nest_value

STATE_FILE = "sweep.json"
FORMAT_VERSION = 2
_FINALIST_COUNT = 2
STAGE_COUNT = 54  # equal parts of a trial's step budget, after each of which it reports its score
RUNG_STAGES = STAGE_COUNT // 9, STAGE_COUNT // 3


class Trial(StrictModel):
    """One point of the search space, and its result.

    Attributes:
        score: The mean return. Like `steps` and `seconds`, it is a mean over the seeds.
        seconds: Wall time, excluding start-up.
        has_reached_target: Whether every seed reached `target_reward`.
        confirmation: For a finalist, its result on fresh seeds.
        rung_scores: Its scores at the `RUNG_STAGES` that it has reached, by stage.
    """

    name: str
    values: dict[str, LosslessValue]
    state: Literal["unfinished", "finished", "stopped early", "failed"] = "unfinished"
    score: float | None = None
    steps: float = 0
    seconds: float = 0
    has_reached_target: bool = False
    error: str = ""
    rung_scores: dict[int, float] = Field(default_factory=dict)
    confirmation: "Trial | None" = None

    def get_objective_value(self, aim: str) -> float:
        """Return a value to maximize. For `time`, trials that missed the target rank last, in order of score."""
        score = -inf if self.score is None else self.score
        if aim == "time":
            return -self.seconds if self.has_reached_target else asinh(score) - 1e9
        return score


def build_layer(source: str, values: dict[str, Any]) -> Layer:
    """Return a layer from values with dotted keys."""
    return Layer(source, merge_values(*(nest_value(key, value) for key, value in values.items())))


def find_trial_run(layers: list[Layer]) -> Path | None:
    """Find a run by its name alone, since the environment and algorithm may differ between trials."""
    run = parse_run_settings(layers)
    return next(Path(run.base_dir).glob(f"*/*/{escape(str(run.name))}"), None)


class SweepState(StrictModel):
    """A sweep and its trials so far. Every trial trains each of `seeds`, with its values on top of `layers`."""

    format_version: int = FORMAT_VERSION
    name: str
    plan: SweepPlan
    layers: list[Layer]
    seeds: list[int]
    trials: list[Trial] = Field(default_factory=list)

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / STATE_FILE
        try:
            document = json.loads(path.read_bytes())
            if (version := document.pop("format_version", 1)) > FORMAT_VERSION:
                raise UsageError(f"{path} has format version {version}. Upgrade unigym to resume it.")
            for trial in document["trials"] if version == 1 else ():
                trial["rung_scores"], trial["has_reached_target"] = trial.pop("hurdles"), trial.pop("reached")
            if version == 1:
                document["plan"]["confirm"] = 0
            return cls.model_validate(document)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise UsageError(f"{path} is missing or corrupt, so the sweep cannot resume.") from None

    def save(self, directory: Path) -> None:
        with open_atomic(directory / STATE_FILE) as file:
            file.write(self.model_dump_json(indent=1).encode())

    def add_trial(self, values: dict[str, Any]) -> Trial:
        suffix = f"seed{values['seed']}" if self.plan.is_seed_list else f"trial{len(self.trials) + 1}"
        self.trials.append(Trial(name=f"{self.name}-{suffix}", values=values))
        return self.trials[-1]

    def select_finalists(self) -> list[Trial]:
        """Return the trials to confirm, each with a `confirmation`. The best of many scores is partly luck."""
        finished = [trial for trial in self.trials if trial.state == "finished"]
        finished.sort(key=lambda trial: (-trial.get_objective_value(self.plan.aim), trial.seconds))
        has_choice = len(finished) > 1 and self.plan.confirm and "seed" not in finished[0].values
        finalists = finished[:_FINALIST_COUNT] if has_choice else []
        for trial in self.trials:
            name = trial.name.replace(f"{self.name}-", f"{self.name}-confirm-", 1)
            confirmation = trial.confirmation or Trial(name=name, values=trial.values)
            trial.confirmation = confirmation if any(trial is each for each in finalists) else None
        return finalists

    def get_run_seeds(self, trial: Trial) -> dict[str, int]:
        """Return the seed of each run of a trial, or of a confirmation, by the run's name."""
        seeds = self.seeds
        if any(trial is each.confirmation for each in self.trials):
            seeds = [(max(seeds) + 1 + index) % 2**31 for index in range(self.plan.confirm)]
        return {f"{trial.name}-seed{seed}" if len(seeds) > 1 else trial.name: seed for seed in seeds}

    def build_run_layers(self, trial: Trial) -> list[list[Layer]]:
        """Return the settings of each run of a trial, or of a confirmation."""
        threads, values = Layer("the sweep", {"threads": self.plan.cpus}), build_layer("the sweep", trial.values)
        return [
            [threads, *self.layers, Layer("the sweep", {"seed": seed, "name": name, "ray": None}), values]
            for name, seed in self.get_run_seeds(trial).items()
        ]

    def find_ended_runs(self, trial: Trial) -> list[Path]:
        directories = map(find_trial_run, self.build_run_layers(trial))
        return [directory for directory in directories if directory and (directory / "summary.json").exists()]

    def rank_trials(self) -> list[Trial]:
        """Return the trials, best first: by state, by the confirmation's objective value, by their own, and by time."""
        states, aim = ["finished", "stopped early", "unfinished", "failed"], self.plan.aim

        def get_sort_key(trial: Trial) -> tuple[float, ...]:
            confirmed_value = trial.confirmation.get_objective_value(aim) if trial.confirmation else -inf
            return states.index(trial.state), -confirmed_value, -trial.get_objective_value(aim), trial.seconds

        return sorted(self.trials, key=get_sort_key)

    def list_results(self) -> list[dict[str, Any]]:
        """Return the ranked trials as plain dicts."""
        keys = ("name", "values", "state", "score", "steps", "seconds")
        return [
            {key: getattr(trial, key) for key in keys}
            | {"runs": self.find_ended_runs(trial), "confirmed_score": trial.confirmation and trial.confirmation.score}
            for trial in self.rank_trials()
        ]

"""Diagnosis during training: passes recordings, metrics and scores to each behavior's monitor."""

from collections import defaultdict
from dataclasses import asdict
from typing import Any

from unigym.core.settings import ModelSettings
from unigym.core.types import Spec
from unigym.diagnostics.context import BehaviorContext
from unigym.diagnostics.findings import FindingLog
from unigym.diagnostics.monitor import Monitor
from unigym.diagnostics.scores import Progress, ScoreHistory
from unigym.diagnostics.training import find_starvation
from unigym.loops.callbacks.base import Callback
from unigym.loops.collectors.base import Collector
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.learners.team_member import TeamMember
from unigym.loops.state import TrainerState
from unigym.settings.run import RunSettings

_MIN_INTERVAL_STEPS, _MAX_INTERVAL_STEPS = 2100, 100_000  # two of the shortest complete the initial sample
_DIAGNOSIS_GROWTH = 1.1  # the rules are applied when the step count has grown by this factor
_MAX_CURRENT_ENV_COUNT, _MIN_LAG_RATIO = 64, 8
_COLLECTION_PHASES = ("acting", "environment", "storing", "collectors", "dispatching")


def create_context(
    run: RunSettings, collector: Collector, behavior: str, spec: Spec, settings: ModelSettings
) -> BehaviorContext:
    limits = run.max_step, collector.get_interfaces().get(behavior, {}).get("time_limit")
    return BehaviorContext(
        spec,
        settings,
        is_unity=run.backend == "unity",
        is_multi_agent=run.backend == "pettingzoo" or len(collector.specs) > 1,
        has_other_behaviors=len(collector.specs) > 1,
        is_pretrained=bool(settings.load or settings.demo),
        time_limit=min(filter(None, limits), default=None),
        target_reward=run.target_reward,
    )


class DiagnosisCallback(Callback):
    """Prints findings, and adds `findings` and `distributions` to the summary. It draws no random number of the run."""

    next_step = _MIN_INTERVAL_STEPS

    def __init__(self, run: RunSettings, learners: LearnerGroup, collector: Collector) -> None:
        self.run, self.learners, self.collector = run, learners, collector
        self.findings = FindingLog()
        self.monitors: dict[str, Monitor] = defaultdict(Monitor)
        self._contexts: dict[str, BehaviorContext] = {}
        self._pretrained_behaviors: set[str] = set()  # a resume clears the setting `load`
        self._next_diagnosis_step = 0.0

    def add_metrics(self, behavior: str, metrics: dict[str, float]) -> None:
        self.monitors[behavior].metrics.add_metrics(metrics)

    def on_step(self, state: TrainerState) -> None:
        step = state.step_count
        self.next_step = step + min(max(_MIN_INTERVAL_STEPS, step // 100), _MAX_INTERVAL_STEPS)
        self._update_findings(state, is_final=False)

    def on_evaluation(self, state: TrainerState, scores: dict[str, float]) -> None:
        settings = self.run.evaluation
        if settings.stochastic or settings.env or settings.kwargs or settings.parameters:
            return  # these scores differ from training returns by more than the greedy actions
        env_count = self.learners.config.env_count
        for behavior, score in scores.items():
            # With many environments, the policy can improve faster than its training episodes end.
            lag = env_count * self.monitors[behavior].episodes.max_open_length * (env_count > _MAX_CURRENT_ENV_COUNT)
            if state.step_count >= _MIN_LAG_RATIO * lag:
                self.monitors[behavior].scores.add_evaluation(state.step_count, score)

    def on_lesson_change(self, state: TrainerState) -> None:
        self._add_recordings(state)
        self.clear_scores()

    def clear_scores(self) -> None:
        """Drop the returns so far, because the task has changed. The policy then starts out trained."""
        for behavior, monitor in self.monitors.items():
            monitor.scores = ScoreHistory()
            self._pretrained_behaviors.add(behavior)
        self._contexts.clear()

    def on_training_end(self, state: TrainerState) -> None:
        self._update_findings(state, is_final=True)
        state.summary["findings"] = self.findings.active
        state.summary["distributions"] = {
            name: self.monitors[name].distributions.summarize(learner.model.spec)
            for name, learner in self.learners.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            "findings": asdict(self.findings),
            "monitors": {name: monitor.state_dict() for name, monitor in self.monitors.items()},
            "pretrained_behaviors": [name for name in self.learners if self._get_context(name).is_pretrained],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.findings, self._pretrained_behaviors = FindingLog(**state["findings"]), set(state["pretrained_behaviors"])
        for name, saved in state["monitors"].items():
            self.monitors[name].load_state_dict(saved)

    def _get_context(self, behavior: str) -> BehaviorContext:
        if behavior not in self._contexts:
            model = self.learners[behavior].model
            context = create_context(self.run, self.collector, behavior, model.spec, model.settings)
            context.is_pretrained |= behavior in self._pretrained_behaviors
            self._contexts[behavior] = context
        return self._contexts[behavior]

    def _update_findings(self, state: TrainerState, *, is_final: bool) -> None:
        state.timer.start_phase("diagnosis")
        self._add_recordings(state)
        is_sample_ready = any(monitor.is_sample_ready for monitor in self.monitors.values())
        if is_final or is_sample_ready or state.step_count >= self._next_diagnosis_step:
            self._next_diagnosis_step = state.step_count * _DIAGNOSIS_GROWTH
            self._diagnose_behaviors(state, is_final=is_final)
        state.timer.start_phase("logging")

    def _add_recordings(self, state: TrainerState) -> None:
        for behavior, recordings in self.collector.pop_recordings().items():
            metrics = self.monitors[behavior].add_recordings(self._get_context(behavior), state.step_count, recordings)
            for name, value in metrics.items():
                state.log_metric(name, value, behavior)

    def _diagnose_behaviors(self, state: TrainerState, *, is_final: bool) -> None:
        seconds = state.timer.phase_seconds
        collection_seconds = sum(seconds.get(phase, 0) for phase in _COLLECTION_PHASES)
        for behavior, learner in self.learners.items():
            monitor, context = self.monitors[behavior], self._get_context(behavior)
            fraction = 1 if is_final else learner.progress.get_fraction()
            progress = Progress(
                learner.progress.step_count, learner.update_count, fraction, monitor.rewards.nonzero_count
            )
            verdicts = monitor.diagnose_environment(context, is_final=is_final)
            verdicts |= monitor.diagnose_training(context, progress, self._get_max_reward(behavior))
            if collection_seconds and (
                message := find_starvation(context, seconds.get("learning", 0), collection_seconds)
            ):
                verdicts["slow_learner"] = message
            self.findings.apply_verdicts(behavior, state.step_count, verdicts)

    def _get_max_reward(self, behavior: str) -> float:
        learner = self.learners[behavior]
        magnitude = max(self.monitors[name].rewards.max_magnitude for name in learner.teammates)
        if demos := learner.objectives.demos:
            magnitude = max(magnitude, float(abs(demos.storage.reward).max()))
        return magnitude * (learner.team.team_spec.member_count if isinstance(learner, TeamMember) else 1)

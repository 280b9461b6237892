"""Optuna's sampler and pruner, through its ask/tell interface."""

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from unigym.experiments.sweeps.state import RUNG_STAGES, SweepState, Trial


class SweepStudy:
    """An in-memory study, into which the earlier trials of `state` are replayed.

    It samples with TPE (Bergstra et al. 2011), and prunes by asynchronous successive halving (Li et al. 2020).
    """

    def __init__(self, state: SweepState) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.state, self.choices = state, state.plan.choices
        # A choice is sampled by index, since Optuna does not accept lists or mappings as values.
        self.distributions: dict[str, BaseDistribution] = {
            key: CategoricalDistribution(range(len(values))) for key, values in self.choices.items()
        }
        for key, bounds in state.plan.ranges.items():
            if isinstance(bounds.low, int) and isinstance(bounds.high, int):
                self.distributions[key] = IntDistribution(bounds.low, bounds.high, log=bounds.log)
            else:
                self.distributions[key] = FloatDistribution(bounds.low, bounds.high, log=bounds.log)
        self.study = optuna.create_study(
            direction="maximize",
            # The offset keeps a resumed sweep from sampling its first trials again.
            sampler=optuna.samplers.TPESampler(seed=state.seeds[0] + len(state.trials)),
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=RUNG_STAGES[0], reduction_factor=3),
        )
        self._optuna_trials: dict[str, optuna.Trial] = {}
        for trial in state.trials:
            self.register_trial(trial)
            for stage, score in sorted(trial.rung_scores.items()):
                self.report_rung(trial, stage, score)
            if trial.state != "unfinished":
                self.report_result(trial)

    def sample_trial(self) -> Trial:
        """Add a trial with sampled values to the state, and return it."""
        optuna_trial, choices = self.study.ask(self.distributions), self.choices
        values = {key: choices[key][value] if key in choices else value for key, value in optuna_trial.params.items()}
        trial = self.state.add_trial(values)
        self._optuna_trials[trial.name] = optuna_trial
        return trial

    def register_trial(self, trial: Trial) -> None:
        """Add a trial that this study did not sample: a grid point, or one from before a resume."""
        values, choices = trial.values, self.choices
        if self.distributions:
            self.study.enqueue_trial(
                {key: choices[key].index(value) if key in choices else value for key, value in values.items()}
            )
        self._optuna_trials[trial.name] = self.study.ask(self.distributions)

    def report_rung(self, trial: Trial, stage: int, score: float) -> bool:
        """Record the score at a rung, and return whether to prune the trial."""
        trial.rung_scores[stage] = score
        optuna_trial = self._optuna_trials[trial.name]
        optuna_trial.report(score, stage)
        return optuna_trial.should_prune()

    def report_result(self, trial: Trial) -> None:
        """Tell the sampler how a trial ended. A failure counts as pruned, since TPE would ignore a failed trial."""
        optuna_trial = self._optuna_trials.pop(trial.name)
        if trial.state == "finished":
            self.study.tell(optuna_trial, trial.get_objective_value(self.state.plan.aim))
        else:
            self.study.tell(optuna_trial, state=optuna.trial.TrialState.PRUNED)

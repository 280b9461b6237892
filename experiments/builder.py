"""Wires collectors, learners and callbacks into a `Trainer`. No other module chooses between parts."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from unigym.checkpoints import run_directory
from unigym.checkpoints.files import read_latest_checkpoints
from unigym.checkpoints.manager import CheckpointManager
from unigym.checkpoints.run_info import RunInfo
from unigym.checkpoints.schema import Checkpoint
from unigym.core import interrupts, machine, yaml_files
from unigym.core.environment import Environment
from unigym.core.errors import UsageError
from unigym.core.timer import PhaseTimer
from unigym.core.types import Spec, strip_team_id
from unigym.envs.fingerprint import compute_fingerprint
from unigym.experiments.banner import format_banner
from unigym.experiments.check import check_seeding
from unigym.experiments.demonstrations import DemonstrationLoader
from unigym.experiments.hindsight import add_goal_relabeler
from unigym.experiments.initial_weights import InitialWeights
from unigym.experiments.provenance import ProvenanceCallback
from unigym.experiments.resources import open_environment_factory, open_opponents, open_viewer
from unigym.experiments.run_exporter import RunExporter
from unigym.experiments.run_lookup import find_environment_file, read_run_settings
from unigym.experiments.tensor_path import open_tensor_environment
from unigym.loggers.dashboards import require_wandb
from unigym.loggers.logger import Logger
from unigym.loops.agent import Agent
from unigym.loops.backends import EnvironmentFactory, get_backend, get_runs_directory
from unigym.loops.callbacks.base import Callback, CallbackList
from unigym.loops.callbacks.best_model import BestModelCallback
from unigym.loops.callbacks.checkpointing import CheckpointCallback
from unigym.loops.callbacks.curriculum import CurriculumCallback, ResampleCallback
from unigym.loops.callbacks.diagnosis import DiagnosisCallback
from unigym.loops.callbacks.evaluation import EvaluationCallback
from unigym.loops.callbacks.metrics import MetricsCallback, MetricSource, StatisticsCallback
from unigym.loops.callbacks.output import LoggingCallback, ViewerCallback
from unigym.loops.callbacks.self_play import SelfPlayCallback
from unigym.loops.callbacks.snapshots import Snapshotter
from unigym.loops.callbacks.stopping import StopCallback
from unigym.loops.callbacks.summary import SummaryCallback
from unigym.loops.collectors.base import Collector
from unigym.loops.collectors.evaluator import Evaluator, LocalEvaluator, has_evaluation_instance
from unigym.loops.collectors.local import LocalCollector
from unigym.loops.collectors.offline import OfflineCollector
from unigym.loops.collectors.pool_evaluator import TrainingSceneEvaluator, create_evaluator
from unigym.loops.collectors.tensor import TensorCollector
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.runners import ExplorationRunner
from unigym.loops.scoring import Scorer
from unigym.loops.self_play.league import League
from unigym.loops.self_play.training import SelfPlayWrapper
from unigym.loops.state import TrainerState
from unigym.loops.trainer import Trainer
from unigym.parallel.shipment import restore_driver_paths
from unigym.settings.compatibility import check_compatibility
from unigym.settings.config import Config, parse_run_settings
from unigym.settings.run import NO_BACKEND
from unigym.wrappers.time_limit import TimeLimit

log = logging.getLogger("unigym")


@contextmanager
def build_trainer(
    config: Config,
    timer: PhaseTimer,
    make_env: Callable[..., Any] | None = None,
    resumed_run: Path | None = None,
    callbacks: Sequence[Callback] = (),
    **factory_options: Any,
) -> Iterator[Trainer]:
    """Yield a trainer that is ready to run. On exit, close the environments, write the logs and export the policy.

    A new run's directory is created last, so a start that fails leaves none.

    Args:
        make_env: The function that a script passed to make the environment.
        callbacks: Called after the built-in ones.
        **factory_options: Further fields of `EnvironmentFactory`.
    """
    check_compatibility(config)
    run = config.run
    with ExitStack() as resources:
        if resumed_run:
            resources.enter_context(run_directory.lock_run(resumed_run))
        elif run.name:
            run_directory.check_name_available(get_runs_directory(run), run.name)
        if run.wandb:
            require_wandb()
        factory = open_environment_factory(config, make_env, resources, **factory_options)
        builder = _TrainerBuilder(factory, timer, resumed_run, resources)
        builder.start_collector()
        with ExitStack() as finalizers:
            trainer = builder.open_run_directory(finalizers)
            trainer.callbacks.add(*callbacks)
            yield trainer


class _TrainerBuilder:
    def __init__(
        self, factory: EnvironmentFactory, timer: PhaseTimer, resumed_run: Path | None, resources: ExitStack
    ) -> None:
        self.factory, config, make_env = factory, factory.config, factory.make_env
        self.config, self.make_env, self.resumed_run, self.resources = config, make_env, resumed_run, resources
        self.run = run = config.run
        self.saved = read_latest_checkpoints(resumed_run) if resumed_run else {}
        self.saved_callbacks = self.first_saved.trainer_state["callbacks"] if self.first_saved else {}
        self.task = run.describe_task(restore_driver_paths)  # a Ray node's copy has other paths at each start
        # Format 1 checkpoints do not record their task, so the stored settings are used.
        self.stored_task = resumed_run and parse_run_settings([read_run_settings(resumed_run)]).describe_task()

        self.state, self.callbacks = TrainerState(timer), CallbackList(self.saved_callbacks)
        self.curriculum = CurriculumManager(run, config.seed)
        if self.first_saved:
            self.curriculum.load_state_dict(self.first_saved.curriculum)
        self.demonstrations = DemonstrationLoader(config, make_env)
        self.learners = LearnerGroup(config, self.state)
        if run.learners > 1:
            from unigym.experiments.worker_pools import add_learner_ranks

            add_learner_ranks(factory, self.learners, resources)
        self.learners.setup_hooks.append(self.demonstrations.supply_learner)
        self.initial_weights = InitialWeights(config)
        self.learners.initialization_hooks.append(self.initial_weights.initialize_learner)

        machine.seed_global_generators(config.seed)  # again, in case recording an expert has used them
        self.viewer = open_viewer(run, resources)
        self.environments = resources.enter_context(ExitStack())
        self.learners.setup_hooks.append(partial(add_goal_relabeler, self.factory, self.environments))
        self.opponents = open_opponents(run)
        self.env: Environment | None = None
        self.league = League(self.learners, self.opponents, self._get_specs) if config.has_opponents else None
        self.collector, self.evaluator = self._create_collector()
        self.scorer = Scorer(
            config, self.evaluator, self.collector, self.learners, self.curriculum, self.state, self.league
        )
        self.diagnosis = DiagnosisCallback(run, self.learners, self.collector)
        self.snapshotter = Snapshotter(
            self.state, self.collector, self.learners, self.curriculum, self.callbacks, self.task
        )

    @property
    def first_saved(self) -> Checkpoint | None:
        return next(iter(self.saved.values()), None)

    def start_collector(self) -> None:
        """Restore or create the learners, add the callbacks that need no run directory, and start the episodes."""
        config, collector, saved = self.config, self.collector, self.saved
        collector.set_parameters(self.curriculum.get_parameters())
        saved_interfaces = {name: checkpoint.interface for name, checkpoint in saved.items()}
        collector.match_interfaces(self.initial_weights.read_interfaces(collector.specs, saved) | saved_interfaces)
        self.snapshotter.restore_learners(saved)
        evaluation, scorer = self._add_loop_callbacks(), self.scorer
        if self.first_saved:
            if not (is_same_task := self._is_same_task(self.first_saved)):
                evaluation.clear_scores()
                self.diagnosis.clear_scores()
                scorer.max_step = None
            self.snapshotter.restore_collector(saved, config.seed, is_same_task=is_same_task)
            if collector.specs and {*map(strip_team_id, saved)}.isdisjoint(map(strip_team_id, collector.specs)):
                raise UsageError(f"{self.resumed_run} has models of {', '.join(saved)}, and the environment has none.")
        else:
            collector.reset()
            if self.env and self.evaluator and has_evaluation_instance(self.run) and not config.is_offline:
                check_seeding(self.factory, collector, self.diagnosis.findings, self.environments)
        if config.is_offline:
            datasets = [demos for learner in self.learners.values() if (demos := learner.objectives.demos)]
            scorer.max_training_length = max((int(demos.storage.age.max()) for demos in datasets), default=0)
        behaviors = [*self.learners, *collector.specs]
        config.check_behaviors(behaviors)
        self.curriculum.check_behaviors([*behaviors, *self.run.behaviors])
        if self.env and self.viewer:
            self.callbacks.add(ViewerCallback(self.viewer, self.env))
        interrupts.raise_if_pending()
        # The training state, which includes a replay buffer, would otherwise stay in memory.
        self.saved = {name: checkpoint.extract_model() for name, checkpoint in saved.items()}

    def open_run_directory(self, finalizers: ExitStack) -> Trainer:
        """Add the logging and checkpoint callbacks. `finalizers` gets what follows the last checkpoint."""
        run, values = self.run, self.learners.get_resolved_settings()
        text = yaml_files.dump_text(values)
        if directory := self.resumed_run:
            run_directory.write_config(directory, text)
        else:
            directory = run_directory.create_run_directory(get_runs_directory(run), run.name, text)
            self.resources.enter_context(run_directory.lock_run(directory))
        log.info("%s", format_banner(self.config, self.learners, self.collector.get_interfaces(), directory))

        info = RunInfo.create(directory, find_environment_file(run, self.make_env), list(self.saved))
        info.environment_fingerprint = compute_fingerprint(self.make_env) if self.make_env else None
        manager = CheckpointManager(directory, info, values, run.checkpoints.keep, run.checkpoints.steps)
        for behavior in self.saved:
            manager.restore_best(behavior, self._is_same_task)
        best_model = BestModelCallback(manager, self.snapshotter, self.scorer, self._create_training_evaluator())
        exporter = RunExporter(directory, run, is_expected=get_backend(run.backend).exports_policy)
        checkpointing = CheckpointCallback(manager, self.snapshotter, run.checkpoints, exporter.export_interval)
        logger_state = self.saved_callbacks.get(LoggingCallback.__name__)
        logger = Logger(directory, values, total_steps=run.total_steps, state=logger_state, wandb_project=run.wandb)
        logging_callback = LoggingCallback(logger, self.state, self.learners, self.scorer)
        self.callbacks.add(best_model, logging_callback, checkpointing, ProvenanceCallback())

        # These run last to first.
        finalizers.callback(self._export_policies, exporter, checkpointing)
        finalizers.callback(logging_callback.close)
        finalizers.callback(self._warn_of_missing_behaviors)
        finalizers.callback(run_directory.copy_logs, self.factory.log_directory, directory / "logs")
        finalizers.callback(self.environments.close)
        return Trainer(self.collector, self.learners, self.callbacks, self.state, directory)

    def _create_collector(self) -> tuple[Collector, Evaluator | None]:
        run, evaluator = self.run, None
        if self.config.is_offline:
            return self._create_offline_collector()
        is_evaluated = run.evaluation.episodes and (has_evaluation_instance(run) or self.league)
        if is_evaluated and has_evaluation_instance(run) and (run.evaluation.env or not run.workers):
            evaluator = create_evaluator(self.factory, self.opponents)
            self.environments.callback(evaluator.close)
        if run.workers:
            from unigym.experiments.worker_pools import open_remote_collector

            remote = open_remote_collector(self.factory, self.learners, self.league, self.environments)
            return remote, evaluator or (remote if is_evaluated else None)
        env = self._open_training_environment()
        if env.fixed_size:
            self.config.set_env_count(env.fixed_size)
        if stepper := open_tensor_environment(self.config, env):
            return TensorCollector(env, stepper, self.learners, self.state, run.total_steps), evaluator
        if self.league:
            env = SelfPlayWrapper(env, self.config, self.league)
        local = LocalCollector(
            env, self._create_agent, self.state, tracks_lessons=run.has_curricula, is_recorded=True, is_staggered=True
        )
        return local, evaluator or (TrainingSceneEvaluator(local, self.config) if is_evaluated else None)

    def _create_offline_collector(self) -> tuple[Collector, Evaluator | None]:
        """An environment that is named provides the specs, and serves only for evaluation."""
        run, evaluator = self.run, None
        if run.backend == NO_BACKEND:
            specs, interfaces = self.demonstrations.describe_behaviors()
        else:
            env = self._open_training_environment()
            if parameters := self.curriculum.get_parameters():
                env.set_parameters(parameters)
            env.match_interfaces({name: checkpoint.interface for name, checkpoint in self.saved.items()})
            env.reset()  # which reveals its behaviors
            specs, interfaces = dict(env.specs), env.get_interfaces()
            is_different = run.evaluation.env or run.evaluation.kwargs or run.evaluation.max_step
            if run.evaluation.episodes and is_different and has_evaluation_instance(run):
                evaluator = LocalEvaluator.from_factory(self.factory)
                self.environments.callback(evaluator.close)
            elif run.evaluation.episodes:
                evaluator = LocalEvaluator(partial(TimeLimit, env), run.gym.copies)
        return OfflineCollector(specs, interfaces, self.learners, self.state, run.total_steps), evaluator

    def _create_training_evaluator(self) -> Evaluator | None:
        """Only an environment whose open episodes cannot be resumed anyway may be reset after training."""
        env = self.env
        if not env or self.league or not self.run.evaluation.episodes or env.state_dict():
            return None
        return LocalEvaluator(partial(TimeLimit, env), None)

    def _open_training_environment(self) -> Environment:
        interrupts.raise_if_pending()
        self.env = self.factory.open("train")
        self.environments.callback(self.env.close)
        return self.env

    def _add_loop_callbacks(self) -> EvaluationCallback:
        config, collector, learners, curriculum = self.config, self.collector, self.learners, self.curriculum
        sources: list[MetricSource] = []
        self.callbacks.add(StopCallback(self.run, learners), self.initial_weights.callback)
        if self.run.resample_episodes:
            self.callbacks.add(ResampleCallback(curriculum, collector))
        if self.run.has_curricula:
            self.callbacks.add(
                lessons := CurriculumCallback(curriculum, collector, learners.get_progress, self.callbacks)
            )
            sources.append(lessons.get_metrics)
        self_play = [SelfPlayCallback(self.league)] if self.league else []
        sources += [callback.get_metrics for callback in self_play]
        if self.run.mlagents_tags:
            self.callbacks.add(summary := SummaryCallback(learners, self.run.log_interval or 0, sources))
            sources.append(summary.get_metrics)
        interval, on_metrics = self.run.log_interval, self.diagnosis.add_metrics
        metrics = MetricsCallback(learners, collector, sources, interval, on_metrics, reports_losses=config.is_offline)
        evaluation = EvaluationCallback(self.scorer, self.callbacks)
        self.callbacks.add(metrics, evaluation, self.diagnosis, StatisticsCallback(collector), *self_play)
        return evaluation

    def _create_agent(self, behavior: str) -> Agent:
        learner = self.learners.get_or_create_learner(behavior, self.collector.specs)
        return Agent(ExplorationRunner(learner.model, learner.progress, learner.rng), learner.writer)

    def _get_specs(self) -> dict[str, Spec]:
        return self.collector.specs

    def _is_same_task(self, checkpoint: Checkpoint) -> bool:
        """Return whether scores from the time of `checkpoint` are comparable with new ones."""
        is_same_lesson = checkpoint.curriculum["lesson_indices"] == self.curriculum.lesson_indices
        return is_same_lesson and (checkpoint.task or self.stored_task) == self.task

    def _export_policies(self, exporter: RunExporter, checkpointing: CheckpointCallback) -> None:
        if checkpointing.has_final_checkpoint:
            exporter.export_final(self.state.step_count, is_interval=checkpointing.is_interval_due(self.state))

    def _warn_of_missing_behaviors(self) -> None:
        for name in self.config.find_missing_behaviors(self.learners):
            log.warning("The behavior %r has settings but never appeared.", name)

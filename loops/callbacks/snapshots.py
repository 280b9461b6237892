"""Converts the trainer's parts to checkpoints, and back."""

import logging
from dataclasses import dataclass, field, replace

import torch

from unigym.checkpoints.schema import Checkpoint
from unigym.core.environment import Interface
from unigym.core.seeding import derive_seed
from unigym.loops.callbacks.base import CallbackList
from unigym.loops.collectors.base import Collector
from unigym.loops.curriculum import CurriculumManager
from unigym.loops.learners.executor import wait_for_background_updates
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.learners.team_member import TeamMember
from unigym.loops.models import check_spec
from unigym.loops.state import TrainerState

log = logging.getLogger("unigym")


@dataclass
class Snapshotter:
    """Holds the parts whose state a checkpoint stores. `task` is the result of `RunSettings.describe_task`."""

    state: TrainerState
    collector: Collector
    learners: LearnerGroup
    curriculum: CurriculumManager
    callbacks: CallbackList
    task: str
    _saved_interfaces: dict[str, Interface] = field(default_factory=dict)  # for behaviors that have not reappeared

    def snapshot_model(self, behavior: str) -> Checkpoint:
        """Return enough to play or export one behavior."""
        wait_for_background_updates()
        learner = self.learners[behavior]
        model, cloning = learner.model, learner.model.settings.cloning
        is_cloned = learner.progress.warmup_end_step is not None and cloning and cloning.warm_start
        return Checkpoint(
            behavior=behavior,
            algorithm=model.algorithm_name,
            spec=model.spec,
            settings=model.settings.model_dump(mode="json"),
            weights=model.copy_weights(),
            interface=self.collector.get_interfaces().get(behavior) or self._saved_interfaces[behavior],
            steps=self.state.step_count,
            updates=learner.update_count,
            trained=bool(learner.update_count or is_cloned),
            curriculum=self.curriculum.state_dict(),
            task=self.task,
            team=learner.get_team_weights(),
            latest_score=self.state.scores[behavior].mean if behavior in self.state.scores else None,
        )

    def snapshot_training(self) -> dict[str, Checkpoint]:
        """Return enough to resume, by behavior. Only the first has the trainer's state, which covers all behaviors."""
        collector_state = self.collector.state_dict()
        cuda_rng_states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        trainer_state = {
            "episode_count": self.state.episode_count,
            "phase_seconds": dict(self.state.timer.phase_seconds),
            "rng_states": [torch.get_rng_state(), *cuda_rng_states],
            "environment": collector_state["environment"],
            "callbacks": self.callbacks.state_dict(),
        }
        return {
            behavior: replace(
                self.snapshot_model(behavior),
                learner_state=learner.state_dict(),
                agent_state=collector_state["agents"].get(behavior),
                trainer_state={} if index else trainer_state,
            )
            for index, (behavior, learner) in enumerate(self.learners.items())
        }

    def restore_learners(self, saved: dict[str, Checkpoint]) -> None:
        for behavior, checkpoint in saved.items():
            self.learners.restore_learner(checkpoint)
            self._saved_interfaces[behavior] = checkpoint.interface
            if behavior in self.collector.specs:
                check_spec(behavior, checkpoint.spec, self.collector.specs[behavior])

    def restore_collector(self, saved: dict[str, Checkpoint], seed: int, *, is_same_task: bool) -> None:
        """Restore the counters and random state, and continue the open episodes or else start new ones."""
        state, first = self.state, next(iter(saved.values()))
        trainer_state = first.trainer_state
        state.step_count, state.episode_count = first.steps, trainer_state["episode_count"]
        for phase, seconds in trainer_state["phase_seconds"].items():
            state.timer.phase_seconds[phase] += seconds
        agents = {name: checkpoint.agent_state for name, checkpoint in saved.items() if checkpoint.agent_state}
        continues_episodes = (
            is_same_task
            and all(self.learners[name].has_rows for name in agents)  # a replay may not have been saved
            and self.collector.load_state_dict({"environment": trainer_state["environment"], "agents": agents})
        )
        log.info("Resuming at step %s%s.", f"{state.step_count:,}", "" if continues_episodes else ", with new episodes")
        cpu_rng_state, *cuda_rng_states = trainer_state["rng_states"]
        torch.set_rng_state(cpu_rng_state.clone())
        if torch.cuda.is_initialized():
            torch.cuda.set_rng_state_all(cuda_rng_states[: torch.cuda.device_count()])
        if continues_episodes:
            for team in {learner.team for learner in self.learners.values() if isinstance(learner, TeamMember)}:
                team.continue_episodes()
        else:
            self.collector.reseed(derive_seed("resume", seed, state.step_count))
            self.collector.reset()

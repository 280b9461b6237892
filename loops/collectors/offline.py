"""The collector of offline algorithms, whose experience is already in their datasets."""

from unigym.core import interrupts
from unigym.core.environment import Interface
from unigym.core.types import Spec
from unigym.loops.collectors.base import Collector
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState

_STEPS_PER_ITERATION = 40


class OfflineCollector(Collector):
    """Advances the step counts. One step is one gradient step of each behavior."""

    def __init__(
        self,
        specs: dict[str, Spec],
        interfaces: dict[str, Interface],
        learners: LearnerGroup,
        state: TrainerState,
        total_steps: int | None,
    ) -> None:
        self._specs, self._interfaces = specs, interfaces
        self.learners, self.state, self.total_steps = learners, state, total_steps or 2**62

    @property
    def specs(self) -> dict[str, Spec]:
        return self._specs

    def reset(self) -> None:
        for behavior in self.specs:
            self.learners.get_or_create_learner(behavior, self.specs)

    def step_async(self) -> None:
        interrupts.raise_if_pending()
        count = min(_STEPS_PER_ITERATION, self.total_steps - self.state.step_count)
        self.state.step_count += count
        for learner in self.learners.values():
            learner.end_warm_up()
            learner.progress.add_steps(count)

    def step_wait(self) -> list[CompletedEpisodes]:
        return []

    def get_interfaces(self) -> dict[str, Interface]:
        return self._interfaces

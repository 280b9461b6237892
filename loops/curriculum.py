"""The environment's parameters over time: curricula and resampling."""

import logging
from collections import deque
from collections.abc import Callable, Collection
from itertools import islice
from statistics import fmean
from typing import Any

from unigym.core.errors import UsageError, suggest_name
from unigym.core.parameters import CompletionCriterion, Curriculum, Lesson, ParameterValue
from unigym.core.seeding import sample_parameters
from unigym.core.types import strip_team_id
from unigym.loops.episodes import CompletedEpisodes
from unigym.settings.run import RunSettings

log = logging.getLogger("unigym")


def _find_first_lessons(lessons: dict[str, list[Lesson]], setting: int | dict[str, int | str] | None) -> dict[str, int]:
    """Resolve the `lesson` setting. One index for all curricula selects the last lesson of those that are shorter."""
    if isinstance(setting, int):
        if setting >= (max_count := max(map(len, lessons.values()), default=0)):
            raise UsageError(f"lesson={setting} does not exist. Lessons count from 0, and there are {max_count}.")
        return {name: min(setting, len(own) - 1) for name, own in lessons.items()}
    indices = {}
    for name, choice in (setting or {}).items():
        if name not in lessons:
            raise UsageError(f"lesson.{name}: there is no curriculum for this parameter. {suggest_name(name, lessons)}")
        choices = {
            str(key): index for index, lesson in enumerate(lessons[name]) for key in (lesson.name, index) if key != ""
        }
        if str(choice) not in choices:
            raise UsageError(f"lesson.{name}={choice} does not exist. {suggest_name(str(choice), choices)}")
        indices[name] = choices[str(choice)]
    return indices


class CurriculumManager:
    """Tracks the lesson of each parameter.

    Attributes:
        lesson_indices: The current lesson, by parameter.
        first_indices: The lessons that the `lesson` setting selects.
        met_criteria: The criteria that ended a lesson since the last `start_lessons`.
    """

    def __init__(self, run: RunSettings, seed: int) -> None:
        self.parameters, self.resample_interval, self.seed = run.parameters, run.resample_episodes, seed
        self.lessons = {name: value.lessons for name, value in run.parameters.items() if isinstance(value, Curriculum)}
        self.first_indices = _find_first_lessons(self.lessons, run.lesson)
        self.lesson_indices = dict.fromkeys(self.lessons, 0) | self.first_indices
        self.smoothed_returns: dict[str, float | None] = dict.fromkeys(self.lessons)
        self.resample_count = 0
        self.met_criteria: list[CompletionCriterion] = []
        # By behavior, and by whether they include the group reward. Each criterion reads its own window of them.
        self.returns: dict[tuple[str | None, bool], deque[float]] = {}
        criteria = [lesson.until for lessons in self.lessons.values() for lesson in lessons if lesson.until]
        for criterion in sorted(criteria, key=lambda criterion: criterion.min_episode_count):  # the longest wins
            key = criterion.behavior, criterion.include_group_reward
            self.returns[key] = deque(maxlen=criterion.min_episode_count or 1)

    @property
    def is_finished(self) -> bool:
        return all(self.lesson_indices[name] == len(lessons) - 1 for name, lessons in self.lessons.items())

    def get_parameters(self) -> dict[str, ParameterValue]:
        values: dict[str, Any] = dict(self.parameters)
        values |= {name: self.lessons[name][index].value for name, index in self.lesson_indices.items()}
        return {**sample_parameters(values, self.seed, self.resample_count)} if self.resample_interval else values

    def check_behaviors(self, behaviors: Collection[str]) -> None:
        names = set(map(strip_team_id, behaviors))
        for name in filter(None, {behavior for behavior, _ in self.returns} - names):
            raise UsageError(f"A curriculum names the behavior {name!r}, which is absent. {suggest_name(name, names)}")

    def resample(self, episode_count: int) -> bool:
        """Return whether `get_parameters` has new samples after this many episodes."""
        previous = self.resample_count
        self.resample_count = episode_count // self.resample_interval if self.resample_interval else 0
        return self.resample_count != previous

    def add_episodes(self, episodes: CompletedEpisodes) -> None:
        """Record episodes that began in the current lessons, and check the criteria that measure reward."""
        if self.met_criteria:  # these episodes belong to the lesson that has just ended
            return
        name = strip_team_id(episodes.behavior)
        for (behavior, include_group_reward), returns in self.returns.items():
            if behavior in (name, None):
                values = episodes.returns if include_group_reward else episodes.returns - episodes.group_returns
                returns.extend(values.tolist())
        for parameter, criterion in self.get_criteria():
            if criterion.measure == "reward" and criterion.behavior in (name, None):
                self._advance_lesson(parameter, criterion, self._measure_reward(parameter, criterion))

    def check_measures(self, get_measure: Callable[[CompletionCriterion], float | None]) -> None:
        """Check the criteria that do not measure reward. `get_measure` returns None while there is no value."""
        for parameter, criterion in self.get_criteria():
            episode_count = len(self.returns[criterion.behavior, criterion.include_group_reward])
            if criterion.measure != "reward" and episode_count >= criterion.min_episode_count:
                self._advance_lesson(parameter, criterion, get_measure(criterion))

    def start_lessons(self) -> bool:
        """Clear the measures for the new lessons, and return whether a criterion requires a reset."""
        criteria, self.met_criteria = self.met_criteria, []
        for returns in self.returns.values():
            returns.clear()
        self.smoothed_returns = dict.fromkeys(self.lessons)
        return any(criterion.reset for criterion in criteria)

    def state_dict(self) -> dict[str, Any]:
        return {
            "lesson_indices": dict(self.lesson_indices),
            "smoothed_returns": dict(self.smoothed_returns),
            "resample_count": self.resample_count,
            "returns": [[*key, list(values)] for key, values in self.returns.items()],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.resample_count = state["resample_count"]
        for name in self.lessons.keys() & state["lesson_indices"].keys():
            index = max(state["lesson_indices"][name], self.first_indices.get(name, 0))
            self.lesson_indices[name] = min(index, len(self.lessons[name]) - 1)
            self.smoothed_returns[name] = state["smoothed_returns"][name]
        for behavior, include_group_reward, values in state["returns"]:
            self.returns.get((behavior, include_group_reward), deque()).extend(values)

    def get_criteria(self) -> list[tuple[str, CompletionCriterion]]:
        """Return the criteria of the current lessons. A last lesson never ends."""
        return [
            (name, criterion)
            for name, index in self.lesson_indices.items()
            if index + 1 < len(lessons := self.lessons[name]) and (criterion := lessons[index].until)
        ]

    def _measure_reward(self, parameter: str, criterion: CompletionCriterion) -> float | None:
        returns = self.returns[criterion.behavior, criterion.include_group_reward]
        if len(returns) < (window := criterion.min_episode_count or 1):
            return None
        mean = fmean(islice(reversed(returns), window))
        if criterion.smoothing:
            previous = self.smoothed_returns[parameter]
            mean = self.smoothed_returns[parameter] = mean if previous is None else 0.25 * previous + 0.75 * mean
        return mean

    def _advance_lesson(self, parameter: str, criterion: CompletionCriterion, measure: float | None) -> None:
        if measure is not None and (
            measure < criterion.threshold if criterion.below else measure > criterion.threshold
        ):
            index = self.lesson_indices[parameter] = self.lesson_indices[parameter] + 1
            self.met_criteria.append(criterion)
            log.info("%s: lesson %d begins. %s", parameter, index, self.lessons[parameter][index].name)

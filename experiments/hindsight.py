"""Enables hindsight replay for the learners of a goal-conditioned environment."""

import logging
from collections.abc import Collection
from contextlib import ExitStack

from unigym.buffers.hindsight import GoalRelabeler
from unigym.core.goals import find_goal_sensors
from unigym.loops.backends import EnvironmentFactory, get_backend
from unigym.loops.learners.base import BehaviorLearner
from unigym.loops.learners.off_policy import OffPolicyLearner

log = logging.getLogger("unigym")


def add_goal_relabeler(
    factory: EnvironmentFactory, resources: ExitStack, learner: BehaviorLearner, _behaviors: Collection[str]
) -> None:
    """A `LearnerGroup` setup hook. `resources` closes the environment instance that evaluates the goals."""
    model, open_goal_function = learner.model, get_backend(factory.config.run.backend).open_goal_function
    if not (isinstance(learner, OffPolicyLearner) and learner.settings.hindsight and open_goal_function):
        return
    if not model.algorithm.is_offline and (sensors := find_goal_sensors(model.spec)):
        try:
            if model.settings.memory:
                raise ValueError("stored recurrent states depend on the original goal")
            evaluate_goals = open_goal_function(factory.create_request("evaluate"), resources)
        except ValueError as error:
            log.warning("%s learns without hindsight replay: %s.", model.behavior, error)
        else:
            learner.goal_relabeler = GoalRelabeler(sensors, evaluate_goals, learner.settings)
            log.info("%s learns with hindsight replay.", model.behavior)

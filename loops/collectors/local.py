"""Collection from an environment that this process steps."""

from collections.abc import Callable
from math import isfinite
from typing import Any

import numpy as np

from unigym.core import interrupts
from unigym.core.environment import Environment
from unigym.core.errors import UnigymError
from unigym.core.types import Rows, Sensor, Steps
from unigym.diagnostics.recorder import Recorder, Recording
from unigym.loops.agent import Agent
from unigym.loops.collectors.base import EnvironmentCollector
from unigym.loops.episodes import CompletedEpisodes, EpisodeTracker, LessonEpisodeTracker
from unigym.loops.state import TrainerState


def create_nonfinite_error(behavior: str, sensor: Sensor | None, value: float, time: str) -> UnigymError:
    """`sensor` is None for the reward."""
    subject = f"observation {sensor.name!r}" if sensor else "reward"
    return UnigymError(
        f"The {subject} of {behavior} is {value} {time}. Nothing was learned from it. "
        "Fix the environment, then --resume."
    )


class LocalCollector(EnvironmentCollector):
    """Serves training, evaluation, inference and the inside of a rollout worker.

    Args:
        create_agent: Called with a behavior's name when it first appears.
        tracks_lessons: Whether episodes carry the fields that a curriculum needs.
        is_recorded: Whether to record evidence for diagnosis, which `pop_recordings` must then take.
        is_staggered: Whether to call `Environment.stagger_episodes` after each reset.
    """

    def __init__(
        self,
        env: Environment,
        create_agent: Callable[[str], Agent],
        state: TrainerState,
        *,
        tracks_lessons: bool = False,
        is_recorded: bool = False,
        is_staggered: bool = False,
    ) -> None:
        self.env, self.create_agent, self.state = env, create_agent, state
        self._tracker_class = LessonEpisodeTracker if tracks_lessons else EpisodeTracker
        self.agents: dict[str, Agent] = {}
        self.trackers: dict[str, EpisodeTracker] = {}
        self.recorders: dict[str, Recorder] = {}
        self._is_recorded, self._is_staggered = is_recorded, is_staggered
        self.deciding: dict[str, Rows] = {}
        self._is_synchronized = False  # whether the agents have observed everything that the environment has done

    def reset(self) -> None:
        self._observe_steps(self.env.reset())
        if self._is_staggered and self.env.stagger_episodes():
            for tracker in self.trackers.values():
                tracker.mark_shortened()

    def step_async(self) -> None:
        interrupts.raise_if_pending()
        self._is_synchronized = False
        self.state.timer.start_phase("acting")
        actions = {name: self.agents[name].act(rows) for name, rows in self.deciding.items()}
        self.env.send(actions)
        for name in actions if self._is_recorded else ():
            self.recorders[name].add_actions(self.deciding[name], actions[name])
        self.state.step_count += sum([rows.size for rows in self.deciding.values()])

    def is_ready(self) -> bool:
        return self.env.is_ready()

    def step_wait(self) -> list[CompletedEpisodes]:
        self.state.timer.start_phase("environment")
        return self._observe_steps(self.env.receive())

    def start_lesson(self) -> None:
        for tracker in self.trackers.values():
            if isinstance(tracker, LessonEpisodeTracker):
                tracker.start_lesson()

    def collect_statistics(self) -> dict[str, float]:
        return self.env.collect_statistics() if self._is_synchronized else {}

    def pop_recordings(self) -> dict[str, list[Recording]]:
        return {
            name: [recorder.pop_recording(int(self.trackers[name].sums.imag.max()))]
            for name, recorder in self.recorders.items()
        }

    def state_dict(self) -> dict[str, Any]:
        agents = {
            name: agent.runner.state_dict() | {"episodes": self.trackers[name].state_dict()}
            for name, agent in self.agents.items()
        }
        return {"environment": self.env.state_dict() if self._is_synchronized else None, "agents": agents}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        if not (steps := state["environment"] and self.env.load_state_dict(state["environment"])):
            return False
        for name, saved in state["agents"].items():
            self._add_behavior(name)
            self.trackers[name].load_state_dict(saved["episodes"])
            self.agents[name].runner.load_state_dict(saved)
        self._set_deciding(steps)
        return True

    def _add_behavior(self, name: str) -> None:
        self.agents[name], self.trackers[name] = self.create_agent(name), self._tracker_class(name)
        if self._is_recorded:
            self.recorders[name] = Recorder(self.specs[name])

    def _observe_steps(self, steps: Steps) -> list[CompletedEpisodes]:
        self.state.timer.start_phase("storing")
        completed = []
        for name, step in steps.items():
            if name not in self.agents:
                self._add_behavior(name)
            for rows in step:
                self._check_finite(name, rows)
            self.agents[name].observe(step)
            if episodes := self.trackers[name].update(step):
                completed.append(episodes)
            if self._is_recorded:
                self.recorders[name].add_step(step)
                if episodes:
                    self.recorders[name].add_episodes(episodes.returns, episodes.lengths, episodes.is_terminated)
        self._set_deciding(steps)
        return completed

    def _set_deciding(self, steps: Steps) -> None:
        self.deciding = {name: step.deciding for name, step in steps.items() if step.deciding.size}
        self._is_synchronized = True

    def _check_finite(self, behavior: str, rows: Rows) -> None:
        array: Any
        for index, array in enumerate((*rows.obs, rows.reward) if rows.size else ()):
            # One dot product is the fastest check. It can overflow, so a failure is verified.
            if array.dtype.kind == "f" and not isfinite(np.vdot(array, array)) and not np.isfinite(array).all():
                sensor, value = [*self.env.specs[behavior].sensors, None][index], array[~np.isfinite(array)][0]
                raise create_nonfinite_error(behavior, sensor, value, f"at step {self.state.step_count}")

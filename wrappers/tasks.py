"""Multi-task training: a Gymnasium wrapper that selects a task for each episode."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np


class Tasks(gymnasium.Wrapper):
    """Selects the task with the fewest steps in training, and round-robin otherwise. Logs `return/<task>`.

    Args:
        tasks: Names, which are passed to `reset` as the option `task`, or a mapping from names to `reset` options.
            Defaults to the environment's attribute `tasks`.

    Attributes:
        carried_over: Per task, the step count in training and the episode count otherwise. Saved in checkpoints.
    """

    in_training = True

    def __init__(self, env: gymnasium.Env, tasks: Sequence[Any] | Mapping[Any, dict[str, Any]] | None = None) -> None:
        super().__init__(env)
        tasks = getattr(env.unwrapped, "tasks", ()) if tasks is None else tasks
        options = tasks if isinstance(tasks, Mapping) else {name: {"task": name} for name in tasks}
        if isinstance(tasks, str) or not options or not all(isinstance(value, dict) for value in options.values()):
            raise ValueError("tasks must be a list of names, or a mapping from names to options for reset")
        self.info_keys, self.task_options = [f"return/{name}" for name in options], list(options.values())
        self.carried_over: list[float] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if len(self.carried_over) != len(self.info_keys):
            self.carried_over = self._create_tie_breakers(seed)
        self.task_index, self.episode_return = self.carried_over.index(min(self.carried_over)), 0.0
        self.carried_over[self.task_index] += not self.in_training
        return self.env.reset(seed=seed, options=(options or {}) | self.task_options[self.task_index])

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.carried_over[self.task_index] += self.in_training
        self.episode_return += float(reward)
        # Reported at every step, since an outer time limit may truncate the episode at any step.
        return observation, reward, terminated, truncated, info | {self.info_keys[self.task_index]: self.episode_return}

    def _create_tie_breakers(self, seed: int | None) -> list[float]:
        """Return initial counts in [0, 1). Outside training, consecutive seeds start on consecutive tasks."""
        task_count = len(self.info_keys)
        if self.in_training:
            return np.random.default_rng(seed).random(task_count).tolist()
        return [(index - (seed or 0)) % task_count / task_count for index in range(task_count)]

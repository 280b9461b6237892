"""Collection from a simulator whose tensors never leave its device."""

from math import ceil, inf
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from unigym.buffers.tensor_storage import Segment, TensorStorage
from unigym.core import arrays, interrupts
from unigym.core.batch import Action
from unigym.core.environment import Environment
from unigym.core.errors import DivergenceError
from unigym.core.tensor_environment import TensorEnvironment, TensorStep, shift_steps
from unigym.diagnostics.recorder import Recording
from unigym.loops.collectors.base import EnvironmentCollector
from unigym.loops.collectors.local import create_nonfinite_error
from unigym.loops.collectors.segment_recorder import SegmentRecorder
from unigym.loops.episodes import CompletedEpisodes
from unigym.loops.learners.base import Learner
from unigym.loops.learners.group import LearnerGroup
from unigym.loops.state import TrainerState
from unigym.loops.tensor_episodes import TensorEpisodeTracker
from unigym.loops.tensor_runner import TensorRunner


def _find_max_magnitude(x: Tensor, is_row: Tensor) -> Tensor:
    """Return the largest magnitude in the rows of `x`, (steps, envs, ...), where `is_row`. NaN counts as largest."""
    if not (x.is_floating_point() and x.numel()):
        return torch.zeros((), device=x.device)
    return torch.where(is_row, x.reshape(*is_row.shape, -1).abs().amax(2), 0).amax()


class TensorCollector(EnvironmentCollector):
    """Each of its steps is a segment: as many environment steps as the learner needs for its next iteration.

    A segment ends in the only synchronization with the device, which reads the counters and the completed episodes.

    Args:
        env: Has one behavior. It is reset through this interface, and stepped through `stepper`.
        learners: Its learner will be created on the simulator's device, with its buffer.
        total_steps: The run's budget, which limits the last segment.
    """

    def __init__(
        self,
        env: Environment,
        stepper: TensorEnvironment,
        learners: LearnerGroup,
        state: TrainerState,
        total_steps: int | None,
    ) -> None:
        self.env, self.stepper, self.learners, self.state = env, stepper, learners, state
        self.behavior, self.total_steps = next(iter(env.specs)), total_steps
        learners.device = str(stepper.device)
        learners.setup_hooks.insert(0, lambda learner, _: cast(Learner, learner).move_buffer(stepper.env_count))

    def reset(self) -> None:
        stepper = self.stepper
        self.learner = learner = cast(Learner, self.learners.get_or_create_learner(self.behavior, self.specs))
        self.env.reset()
        self.tracker = TensorEpisodeTracker(self.behavior, stepper, is_staggered=self.env.stagger_episodes())
        self.runner = TensorRunner(learner.model, learner.progress, learner.rng)
        self.recorder = SegmentRecorder(learner.model.spec, stepper.env_count)
        self.last_step = stepper.get_first_step()
        cast(TensorStorage, learner.buffer.storage).start_episodes(self.last_step)

    def step_async(self) -> None:
        """Nothing overlaps the updates, so every rollout is exactly on-policy."""

    def step_wait(self) -> list[CompletedEpisodes]:
        first_step, state = self.last_step, self.state
        steps, outputs = self._run_steps(self._get_segment_length())
        state.timer.start_phase("storing")
        was_deciding = shift_steps(steps.is_deciding, first_step.is_deciding)
        checked = [(x, steps.is_deciding) for x in steps.obs] + [(x, steps.is_ended) for x in steps.final_obs]
        checked += [(steps.reward, was_deciding), (outputs["continuous"], was_deciding)]
        tensors = {
            "counts": torch.stack([steps.is_ended, steps.is_deciding, was_deciding]).sum((1, 2)),
            "magnitudes": torch.stack([_find_max_magnitude(*pair) for pair in checked]),
        }
        tensors |= self.tracker.sum_segment(steps) | self.recorder.select_evidence(first_step, steps, outputs)
        host = arrays.read_tensors(tensors)

        self._check_finite(host["magnitudes"])
        ended_count, deciding_count, decision_count = host["counts"].tolist()
        self.learner.buffer.append_segment(Segment(steps, outputs, ended_count + deciding_count, decision_count))
        self.learner.progress.add_steps(decision_count)
        state.step_count += decision_count
        episodes = self.tracker.find_episodes(host, decision_count)
        self.recorder.add_segment(host, episodes)
        return [episodes] if len(episodes.slots) else []

    def collect_statistics(self) -> dict[str, float]:
        return self.stepper.collect_statistics()

    def pop_recordings(self) -> dict[str, list[Recording]]:
        return {self.behavior: [self.recorder.pop_recording(self.tracker.max_open_length)]}

    def _get_segment_length(self) -> int:
        learner, env_count = self.learner, self.stepper.env_count
        progress, length = learner.progress, learner.get_segment_length(env_count)
        limits = [
            (self.total_steps or inf) - self.state.step_count,
            (progress.max_steps or inf) - progress.step_count,
            learner.count_remaining_warmup_steps() if progress.is_warming_up else inf,
        ]
        return max(ceil(min(length, min(limits) / env_count)), 1)

    def _run_steps(self, count: int) -> tuple[TensorStep, dict[str, Any]]:
        timer, steps, outputs = self.state.timer, [], []
        for _ in range(count):
            interrupts.raise_if_pending()
            timer.start_phase("acting")
            outputs.append(output := self.runner.compute_outputs(self.last_step))
            timer.start_phase("environment")
            self.last_step = self.stepper.step(Action(output["continuous"].clamp(-1, 1), output["discrete"]))
            steps.append(self.last_step)
        return TensorStep.stack(steps), {name: torch.stack([each[name] for each in outputs]) for name in outputs[0]}

    def _check_finite(self, values: np.ndarray) -> None:
        """A faulty observation also makes the next action faulty, so the policy is blamed last."""
        sensors = self.specs[self.behavior].sensors
        for index in np.flatnonzero(~np.isfinite(values[:-1])):
            sensor = sensors[index % len(sensors)] if index < 2 * len(sensors) else None
            raise create_nonfinite_error(self.behavior, sensor, values[index], f"after step {self.state.step_count}")
        if not np.isfinite(values[-1]):
            raise DivergenceError(self.behavior)

"""Off-policy learning: updates on samples from a replay buffer, and from demonstrations."""

import logging
from collections.abc import Iterator
from math import ceil
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from unigym.algorithms.auxiliary.objectives import Objectives
from unigym.algorithms.base import OffPolicy
from unigym.algorithms.model import Model
from unigym.buffers import batches
from unigym.buffers.demonstrations import Demonstrations
from unigym.buffers.hindsight import GoalRelabeler
from unigym.buffers.replay import ReplayBuffer, create_replay_buffer
from unigym.buffers.storage import LinkedStorage
from unigym.capture import Arrays, get_output
from unigym.core import interrupts
from unigym.core.arrays import convert_like, get_namespace, may_be_true
from unigym.core.settings import OffPolicySettings
from unigym.loops.learners.base import Learner
from unigym.loops.learners.updates import create_update
from unigym.loops.progress import BehaviorProgress

_UPDATES_PER_ITERATION = 8  # their batches are gathered together, and the weights stay in the CPU cache
_NORMALIZER_INTERVAL_ROWS = 1024
_MIN_SEGMENT_LENGTH = 8  # in steps; each segment ends in a synchronization with the device
_COUNTERS = ("scheduled_step_count", "normalized_row_count", "clipped_row_count", "observed_row_count")
_EMPTY_REPLAY_STATE = {"buffer": None, "normalized_row_count": 0, "clipped_row_count": 0, "observed_row_count": 0}

log = logging.getLogger("unigym")


class OffPolicyLearner(Learner):
    buffer: ReplayBuffer
    visit_bonus_steps = 30_000  # the bonus enters the Q-values, so until it ends, even the greedy policy explores

    def __init__(
        self, model: Model, objectives: Objectives, progress: BehaviorProgress, rng: np.random.Generator
    ) -> None:
        self.algorithm, self.settings = cast(OffPolicy, model.algorithm), cast(OffPolicySettings, model.settings)
        buffer = create_replay_buffer(model.spec, model.memory_size, self.settings)
        super().__init__(model, buffer, objectives, progress, rng)
        self._updates = [
            create_update(model, self.metrics, delayed, returns_errors=buffer.uses_errors) for delayed in (False, True)
        ]
        if buffer.uses_errors:  # each sample depends on the errors of the previous one
            self.batches_per_gather = 1
        self.scheduled_step_count = 0.0  # decisions whose updates have started
        self.normalized_row_count = 0  # rows that the normalizers have seen
        self.clipped_row_count = 0  # rows that were checked for a reward outlier
        self.observed_row_count = 0  # rows that the reward modules have seen
        self.goal_relabeler: GoalRelabeler | None = None
        self._min_transition_count = 0

    def run_pretraining(self) -> None:
        self._process_new_rows()
        self._update_normalizers()
        self.objectives.run_pretraining(self.buffer.storage)
        for _ in self._iterate_batches(self.settings.pretrain, self.windows_per_batch):
            interrupts.raise_if_pending()

    def is_update_due(self, step_count: int) -> bool:
        # An offline budget counts updates, so none may be left over.
        update_count = 1 if self.algorithm.is_offline else _UPDATES_PER_ITERATION
        return step_count - self.scheduled_step_count >= update_count * self.settings.steps_per_update

    def get_segment_length(self, env_count: int) -> int:
        length = ceil(_UPDATES_PER_ITERATION * self.settings.steps_per_update / env_count)
        return min(max(length, _MIN_SEGMENT_LENGTH), self.buffer.max_segment_length)

    def iterate_updates(self, step_count: int) -> Iterator[None]:
        settings, storage = self.settings, self.buffer.storage
        update_count = int((step_count - self.scheduled_step_count) / settings.steps_per_update)
        self.scheduled_step_count += update_count * settings.steps_per_update
        if storage.transition_count < self._min_transition_count:
            return iter(())
        is_scale_outdated = self._process_new_rows()
        new_row_count = storage.added_count - self.normalized_row_count
        if is_scale_outdated or new_row_count >= min(_NORMALIZER_INTERVAL_ROWS, self.normalized_row_count // 4):
            self._update_normalizers()
        return self._iterate_batches(update_count, ceil(settings.demo_share * self.windows_per_batch))

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict() | {name: getattr(self, name) for name in _COUNTERS}
        state["reward_transform"] = self._get_reward_transform()
        return state if self.settings.save_replay else state | _EMPTY_REPLAY_STATE

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["buffer"] and state.get("reward_transform") not in (None, self._get_reward_transform()):
            log.info("%s starts with an empty replay, since its rewards' scale has changed.", self.model.behavior)
            state = state | _EMPTY_REPLAY_STATE
        super().load_state_dict(state)
        vars(self).update({name: state[name] for name in _COUNTERS})
        if not state["buffer"] and self.settings.demo_share < 1:  # refill the replay before learning from it
            self._min_transition_count = max(self.settings.warmup_steps, self.settings.batch_size)

    def _get_reward_transform(self) -> list[float | None]:
        """The replay holds rewards to which these have been applied."""
        return [self.settings.reward_scale, self.settings.reward_clip]

    def _process_new_rows(self) -> bool:
        """Count visits and clip a reward outlier. Return whether a new reward makes the reward scale outdated."""
        storage, normalizer = self.buffer.storage, self.reward_normalizer
        indices, self.clipped_row_count = storage.get_indices_since(self.clipped_row_count), storage.added_count
        self.visit_counter.add_rows(storage, indices)
        if not self.settings.has_normalized_rewards:
            return False
        max_reward = normalizer.max_reward
        normalizer.clip_outlier(storage, indices)
        return may_be_true((normalizer.max_reward > max_reward) & (normalizer.max_reward > normalizer.max_return))

    def _update_normalizers(self) -> None:
        storage = self.buffer.storage
        indices = storage.get_indices_since(self.normalized_row_count)
        self.model.update_normalizers(storage, indices)
        if self.settings.has_normalized_rewards and storage.spec.continuous:
            self.reward_normalizer.scale_by_returns(storage, indices, self.settings.gamma)
        elif self.settings.has_normalized_rewards:
            self.reward_normalizer.scale_by_rewards(storage, indices)
        self.normalized_row_count = storage.added_count

    def _iterate_batches(self, update_count: int, demo_window_count: int) -> Iterator[None]:
        """Each batch holds windows from the replay, followed by `demo_window_count` from the demonstrations."""
        buffer, replay_window_count = self.buffer, self.windows_per_batch - demo_window_count
        for done_count in range(0, update_count, self.batches_per_gather):
            batch_count, parts = min(self.batches_per_gather, update_count - done_count), []
            if replay_window_count:
                self._observe_new_rows()
                if not len(starts := buffer.sample_starts(batch_count * replay_window_count, self.rng)):
                    return
                arrays = buffer.gather(starts, self.scheduled_fraction)
                if self.goal_relabeler:
                    self.goal_relabeler.relabel(arrays, buffer.storage, starts, self.rng)
                parts.append(self._complete_batches(arrays, buffer.storage, starts, batch_count))
            if demo_window_count and (demos := self.objectives.demos):
                parts.append(self._sample_demonstrations(demos, demo_window_count, batch_count))
            for batch in batches.iterate_batches(batches.concatenate_batches(parts, 1)):
                delayed = (self.update_count + 1) % self.settings.delay == 0
                results = yield from self.executor.call_function(self._updates[delayed], batch)
                self.latest_results[delayed] = results
                if buffer.uses_errors and replay_window_count:
                    is_valid = parts[0]["weight"][0] > 0
                    buffer.update_priorities(starts, get_output(results, "error", starts)[: len(is_valid)], is_valid)
                self.complete_update(buffer.storage)
                yield

    def _observe_new_rows(self) -> None:
        storage, reward_group = self.buffer.storage, self.objectives.reward_group
        if reward_group.modules and self.observed_row_count < storage.added_count:
            reward_group.observe_rows(storage, storage.get_indices_since(self.observed_row_count))
            self.observed_row_count = storage.added_count

    def _sample_demonstrations(self, demos: Demonstrations, window_count: int, batch_count: int) -> Arrays:
        settings, starts = self.settings, demos.sample_starts(batch_count * window_count, self.rng)
        arrays = batches.gather_transitions(demos.storage, starts, settings.window, settings.n_step, settings.gamma)
        return self._complete_batches(arrays, demos.storage, starts, batch_count)

    def _complete_batches(self, arrays: Arrays, storage: LinkedStorage, starts: np.ndarray, batch_count: int) -> Arrays:
        """Normalize the rewards or add the modules', and stack `batch_count` batches along a new first axis."""
        arrays["is_demonstration"] = get_namespace(starts).full_like(
            arrays["weight"], storage is not self.buffer.storage
        )
        if self.settings.has_normalized_rewards:
            arrays["reward"] = convert_like(arrays["reward"], self.reward_normalizer.values)
            arrays["reward"] *= self.reward_normalizer.scale
            if self.visit_counter.is_enabled and storage is self.buffer.storage:
                next_indices = batches.follow_links(storage, starts, self.settings.window + 1)[:, 1:].ravel()
                arrays["reward"] += self.visit_counter.compute_bonuses(storage, next_indices)
        if (reward_group := self.objectives.reward_group).modules:
            # They are computed at sampling time, so that they never go stale in the replay.
            n_step, gamma = self.settings.n_step, self.settings.gamma
            paths = batches.follow_links(storage, starts, self.settings.window + n_step - 1)
            is_transition = storage.next_indices[paths] >= 0
            rewards = np.zeros((*paths.shape, *storage.reward.shape[1:]), np.float32)
            rewards[is_transition] = reward_group.compute_rewards(storage, paths[is_transition])
            windows = sliding_window_view(rewards, n_step, 1)
            if storage.spec.member_count:  # a member may terminate while its team continues
                is_terminal = sliding_window_view(storage.terminal[paths], n_step, 1)
                windows = windows * (is_terminal.cumsum(-1) == is_terminal[..., :1])
            arrays["reward"] += (windows @ gamma ** np.arange(n_step)).reshape(arrays["reward"].shape)
        return batches.split_into_batches(arrays, batch_count)

"""Unity's Agent and DecisionRequester, vectorized over the agents of one behavior."""

import numpy as np

from mock_unity import wire

NO_AGENTS = np.empty(0, int)


class AgentBatch:
    """The base class of a scene's behaviors. `indices` is always an array of agent indices."""

    name = "Agent"
    team_id = 0
    sensors = ()
    continuous = 0
    branches = ()
    decision_period = 1
    decision_step = 0
    max_step = 0

    def __init__(self, player, count):
        self.player, self.rng = player, player.rng
        self.qualified_name = f"{self.name}?team={self.team_id}"
        self.ids = np.zeros(count, int)
        self.is_active = np.zeros(count, bool)
        self.episode_ticks = np.zeros(count, int)
        self.reward = np.zeros(count)
        self.group = np.zeros(count, int)
        self.group_reward = np.zeros(count)
        self.continuous_actions = np.zeros((count, self.continuous), np.float32)
        self.discrete_actions = np.zeros((count, len(self.branches)), int)
        self.queued_records = []
        self.deciding_indices = NO_AGENTS
        self._is_done = np.zeros(count, bool)
        self._returns = np.full(count, np.nan)  # NaN until the episode's first decision
        self._has_set_mask = np.zeros(count, bool)
        self._encoders = [wire.SensorEncoder(sensor, player.version) for sensor in self.sensors]
        self._stacks = {
            sensor.name: np.zeros((count, *sensor.stacked_shape), np.uint8 if sensor.is_png else np.float32)
            for sensor in self.sensors
            if sensor.stack_size > 1
        }

    # Hooks that a scene overrides.

    def load_scene(self):
        """Called once, after the handshake."""
        self.spawn_agents(np.arange(len(self.ids)))

    def begin_episode(self, indices):
        """OnEpisodeBegin."""

    def collect_observations(self, indices):
        """Return one array per sensor."""
        raise NotImplementedError

    def get_disabled_actions(self, indices):
        """Return a mask over all branches that is True for disabled actions, or None."""

    def select_deciding_agents(self, step):
        """Return the agents that request a decision at this academy step."""
        return np.flatnonzero(self.is_active) if step % self.decision_period == self.decision_step else NO_AGENTS

    def apply_actions(self, indices):
        """OnActionReceived, after `continuous_actions` and `discrete_actions` have been set."""

    def fixed_update(self):
        """Called at every academy step."""

    # Methods that a scene calls.

    def spawn_agents(self, indices):
        self.ids[indices] = [next(self.player.id_counter) for _ in indices]
        self.is_active[indices] = True
        self._is_done[indices] = self._has_set_mask[indices] = False
        self._clear_stacks(indices)
        self.reset_agents(indices)

    def end_episode(self, indices, interrupted=False):
        """EndEpisode, or EpisodeInterrupted."""
        if len(indices):
            self._queue_terminal_steps(indices, interrupted)
            self.reset_agents(indices)

    def destroy_agents(self, indices):
        self._queue_terminal_steps(indices, interrupted=False)
        self.disable_agents(indices)

    def disable_agents(self, indices):
        """Remove agents without sending a terminal step, as when they switch to a local model."""
        self.is_active[indices] = False

    # Methods that the academy calls.

    def reset_agents(self, indices):
        self.episode_ticks[indices] = self.reward[indices] = self.group_reward[indices] = 0
        self.continuous_actions[indices] = self.discrete_actions[indices] = 0
        self._returns[indices] = np.nan
        self.begin_episode(indices)

    def request_decisions(self, step):
        indices = self.deciding_indices = self.select_deciding_agents(step)
        self.episode_ticks += 1
        if len(indices):
            self._queue_records(indices, self._encode_masks(indices))
            self._returns[indices[np.isnan(self._returns[indices])]] = 0
            self._is_done[indices] = False

    def step_simulation(self):
        if len(self.deciding_indices):
            self.apply_actions(self.deciding_indices)
        self.fixed_update()
        if self.max_step and self.episode_ticks.max() >= self.max_step:
            self.end_episode(np.flatnonzero(self.is_active & (self.episode_ticks >= self.max_step)), interrupted=True)

    def _queue_terminal_steps(self, indices, interrupted):
        newly_done = indices[~self._is_done[indices]]  # a second EndEpisode without a decision in between sends nothing
        if len(newly_done):
            self._queue_records(newly_done, [b""] * len(newly_done), done=True, interrupted=interrupted)
            returns = self._returns[newly_done]
            if returns := returns[~np.isnan(returns)].round(5).tolist():
                self.player.report_event("episodes", behavior=self.qualified_name, returns=returns)
        self._is_done[indices] = True
        self._clear_stacks(indices)

    def _queue_records(self, indices, masks, **done_flags):
        sensor_values = zip(self.sensors, self._encoders, self.collect_observations(indices), strict=True)
        fields = {
            sensor.qualified_name: encoder.encode_observations(self._apply_sensor(sensor, indices, values))
            for sensor, encoder, values in sensor_values
        }
        observations = zip(*(fields[name] for name in sorted(fields, key=str.casefold)))
        reward, group_reward = self.reward[indices], self.group_reward[indices]
        ids, groups = self.ids[indices].tolist(), self.group[indices].tolist()
        self.queued_records += wire.encode_records(
            ids, reward.tolist(), masks, observations, groups, group_reward.tolist(), **done_flags
        )
        self._returns[indices] += reward + group_reward
        self.reward[indices] = self.group_reward[indices] = 0

    def _encode_masks(self, indices):
        disabled = self.get_disabled_actions(indices)
        if disabled is None:
            return [b""] * len(indices)
        self._has_set_mask[indices] |= disabled.any(axis=1)
        return [row.tobytes() if has_mask else b"" for row, has_mask in zip(disabled, self._has_set_mask[indices])]

    def _apply_sensor(self, sensor, indices, values):
        if sensor.is_camera and not self.player.is_rendering:
            values = np.full(values.shape, wire.BLANK_VALUE, np.uint8)
        if self.player.is_fault_active("nan") and not sensor.is_png:
            values = np.full(values.shape, np.nan)
        if sensor.stack_size == 1:
            return values
        if values.dtype == np.uint8 and not sensor.is_png:
            values = values / 255
        stack = self._stacks[sensor.name]
        stack[indices] = np.concatenate([stack[indices][..., sensor.shape[-1] :], values], axis=-1)
        return stack[indices]

    def _clear_stacks(self, indices):
        for stack in self._stacks.values():
            stack[indices] = 0

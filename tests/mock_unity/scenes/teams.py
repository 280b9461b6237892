"""Scenes with agent groups and opposing teams."""

import numpy as np

from mock_unity.agents import AgentBatch
from mock_unity.wire import Sensor


def is_correct(agents):
    return agents.discrete_actions[:, 0] == agents.label


class GroupedAgents(AgentBatch):
    group_size = 2

    def __init__(self, player, count, **attributes):
        vars(self).update(attributes)
        super().__init__(player, count)
        self.group_indices = np.arange(count) // self.group_size
        self.group[:] = 1 + self.group_indices


class Gather(GroupedAgents):
    name = "Gather"
    sensors = (Sensor("VectorSensor_size5", (5,)),)
    branches = (3, 3)
    episode_length = 20

    def __init__(self, player, count, size):
        super().__init__(player, count, group_size=size)
        self.positions, self.goals = np.zeros((2, count, 2))

    def begin_episode(self, indices):
        self.positions[indices], self.goals[indices] = self.rng.uniform(-1, 1, (2, len(indices), 2))

    def collect_observations(self, indices):
        progress = self.episode_ticks[indices] / self.episode_length
        return [np.column_stack([self.positions[indices], self.goals[indices], progress])]

    def apply_actions(self, indices):
        self.positions += 0.2 * (self.discrete_actions - 1)
        is_at_goal = abs(self.positions - self.goals).max(1) < 0.25
        fraction_at_goal = is_at_goal.reshape(-1, self.group_size).mean(1)
        self.group_reward += fraction_at_goal.repeat(self.group_size) / self.episode_length
        if self.episode_ticks.max() >= self.episode_length:
            self.end_episode(indices)


def create_gather(player, groups=12, size=4):
    """Each member moves to its own goal. The group reward is proportional to the fraction at their goals.

    Return: random 0.04, optimal about 0.85.
    """
    return [Gather(player, groups * size, size)]


class Sacrifice(GroupedAgents):
    name = "Sacrifice"
    sensors = (Sensor("VectorSensor_size3", (3,)),)
    branches = (2,)

    def __init__(self, player, count):
        super().__init__(player, count)
        self.is_first_member, self.decision_count = np.arange(count) % 2 == 0, 0

    def collect_observations(self, indices):
        is_destroyed = ~self.is_active.reshape(-1, 2)[self.group_indices[indices], 0]
        progress = np.full(len(indices), self.decision_count / 3)
        return [np.column_stack([self.is_first_member[indices], progress, is_destroyed & (self.decision_count == 3)])]

    def apply_actions(self, indices):
        self.decision_count += 1
        sacrificed = indices[
            self.is_first_member[indices] & (self.discrete_actions[indices, 0] == 1) & (self.decision_count == 1)
        ]
        self.reward[sacrificed] = -0.2
        self.destroy_agents(sacrificed)
        if self.decision_count == 3:
            self.group_reward[1::2] = ~self.is_active[::2]
            self.end_episode(np.flatnonzero(self.is_active))
            self.decision_count = 0
            self.spawn_agents(np.flatnonzero(~self.is_active))


def create_sacrifice(player, groups=8):
    """An initial action of 1 destroys the first member (reward -0.2); two decisions later the group reward is 1."""
    return [Sacrifice(player, 2 * groups)]


class Relay(GroupedAgents):
    sensors = (Sensor("VectorSensor_size2", (2,)),)
    branches = (2,)
    group_size, decision_period = 1, 2
    predecessor = None

    def __init__(self, player, count, **attributes):
        super().__init__(player, count, **attributes)
        self.label = np.zeros(count, int)

    def begin_episode(self, indices):
        self.label[indices] = self.rng.integers(2, size=len(indices))

    def collect_observations(self, indices):
        return [np.eye(2)[self.label[indices]]]

    def apply_actions(self, indices):
        if self.predecessor:
            are_both_correct = is_correct(self) & is_correct(self.predecessor)
            for behavior in (self.predecessor, self):
                behavior.group_reward[:] = are_both_correct
                behavior.end_episode(indices)


def create_relay(player, groups=8):
    """`First` and, one tick later, `Second` each copy a bit. The group reward is 1 if both do. Random return 0.25."""
    first = Relay(player, groups, name="First")
    return [first, Relay(player, groups, name="Second", decision_step=1, predecessor=first)]


class Duelist(AgentBatch):
    sensors = (Sensor("VectorSensor_size3", (3,)),)
    branches = (3,)
    opponent, mirrored = None, False

    def __init__(self, player, count, **attributes):
        vars(self).update(attributes)
        super().__init__(player, count)
        self.label = np.zeros(count, int)

    def begin_episode(self, indices):
        self.label[indices] = self.rng.integers(3, size=len(indices))

    def collect_observations(self, indices):
        return [np.eye(3)[2 - self.label[indices] if self.mirrored else self.label[indices]]]

    def apply_actions(self, indices):
        if self.opponent:
            outcome = is_correct(self).astype(float) - is_correct(self.opponent)
            self.reward[:], self.opponent.reward[:] = outcome, -outcome
            self.opponent.end_episode(indices)
            self.end_episode(indices)


def create_duel(player, pairs=8, names=("Duel", "Duel"), mirrored=False):
    """Teams 0 and 1 each classify a one-hot observation. A team wins if it alone is correct; otherwise it is a draw."""
    first = Duelist(player, pairs, name=names[0])
    return [first, Duelist(player, pairs, name=names[1], team_id=1, opponent=first, mirrored=mirrored)]


class Contestant(GroupedAgents):
    name = "Contestant"
    sensors = (Sensor("VectorSensor_size3", (3,)),)
    branches = (3,)
    has_masks = False

    def __init__(self, player, count, **attributes):
        super().__init__(player, count, **attributes)
        self.group[:] = (self.group + self.team_id * count) * (self.group_size > 1)
        self.label = np.zeros(count, int)

    def begin_episode(self, indices):
        self.label[indices] = self.rng.integers(3, size=len(indices))

    def collect_observations(self, indices):
        return [np.eye(3)[self.label[indices]]]

    def get_disabled_actions(self, indices):
        return np.eye(3, dtype=bool)[(self.label[indices] + 1) % 3] if self.has_masks else None

    def apply_actions(self, indices):
        assert not (self.has_masks and (self.discrete_actions[:, 0] == (self.label + 1) % 3).any())
        if self.episode_ticks.max() >= 3:
            self.reward[:] = 2.0 * is_correct(self) - 1
            self.end_episode(indices)


def create_contest(player, groups=2, group_size=1, team_count=1, has_masks=False):
    """Each agent's third action earns 1 if it equals the one-hot observation, or else -1. A mask disables the next."""
    options = {"group_size": group_size, "has_masks": has_masks}
    return [Contestant(player, groups * group_size, team_id=index, **options) for index in range(team_count)]

"""Scenes with asynchronous decisions, spawning agents, several behaviors, and groups."""

import numpy as np

from mock_unity.agents import NO_AGENTS, AgentBatch
from mock_unity.scenes.classification import Classification
from mock_unity.wire import Sensor


class Swarm(AgentBatch):
    name = "Swarm"
    sensors = (Sensor("VectorSensor_size6", (6,)),)
    branches = (4,)
    episode_length = 4

    def __init__(self, player, count, disable_probability):
        super().__init__(player, count)
        self.disable_probability = disable_probability
        self.label, self.masked_action, self.age = np.zeros((3, count), int)

    def begin_episode(self, indices):
        self.age[indices] = 0
        self.sample_targets(indices)

    def sample_targets(self, indices):
        self.label[indices] = self.rng.integers(4, size=len(indices))
        wrong_action = (self.label[indices] + self.rng.integers(1, 4, len(indices))) % 4
        # One agent in four never sets a mask.
        self.masked_action[indices] = np.where(self.ids[indices] % 4, wrong_action, -1)

    def collect_observations(self, indices):
        tag = self.ids[indices] % 1000 / 1000  # uninformative to a policy; lets a test identify the agent
        return [np.column_stack([np.eye(4)[self.label[indices]], self.age[indices] / self.episode_length, tag])]

    def get_disabled_actions(self, indices):
        return self.masked_action[indices, None] == np.arange(4)

    def select_deciding_agents(self, step):
        return self.rng.permutation(self.sample_agents(self.is_active, 0.4))

    def apply_actions(self, indices):
        discrete_actions = self.discrete_actions[indices, 0]
        if (discrete_actions == self.masked_action[indices]).any() or not np.isin(discrete_actions, range(4)).all():
            raise ValueError("An agent received a masked action")
        self.reward[indices] = (discrete_actions == self.label[indices]) / self.episode_length
        self.age[indices] += 1
        self.sample_targets(indices)

    def fixed_update(self):
        is_expired = self.is_active & (self.age == self.episode_length)
        self.disable_agents(self.sample_agents(is_expired, self.disable_probability))
        self.destroy_agents(np.flatnonzero(is_expired & self.is_active))
        spawned = self.sample_agents(~self.is_active, 0.5)
        self.spawn_agents(spawned)
        # These send a terminal step without a prior decision step.
        self.destroy_agents(spawned[self.rng.random(len(spawned)) < 0.02])

    def sample_agents(self, candidates, probability):
        return np.flatnonzero(candidates & (self.rng.random(len(candidates)) < probability))


def create_swarm(player, agents=32, disable_probability=0.1):
    """Agents spawn, classify a one-hot observation at four random ticks, and are destroyed.

    A fraction `disable_probability` sends no terminal step. A masked action crashes the player.
    Return: random 0.31, optimal 1.
    """
    return [Swarm(player, agents, disable_probability)]


class Matching(AgentBatch):
    """For three decisions, each action is rewarded for matching its part of the observation."""

    spawn_message_index = 0
    episode_length = 3

    def __init__(self, player, count, **attributes):
        vars(self).update(attributes)
        size = self.continuous + sum(self.branches)
        self.sensors = [Sensor(f"VectorSensor_size{size}", (size,))]
        super().__init__(player, count)
        self.continuous_targets = np.zeros_like(self.continuous_actions)
        self.discrete_targets = np.zeros_like(self.discrete_actions)
        self.decision_count = np.zeros(count, int)

    def load_scene(self):
        pass

    def select_deciding_agents(self, step):
        if (
            not self.is_active.any()
            and self.spawn_message_index is not None
            and self.player.message_count >= self.spawn_message_index
        ):
            super().load_scene()
        return super().select_deciding_agents(step) if self.is_active.any() else NO_AGENTS

    def begin_episode(self, indices):
        self.decision_count[indices] = 0
        self.sample_targets(indices)

    def sample_targets(self, indices):
        self.continuous_targets[indices] = self.rng.choice([-0.5, 0.5], self.continuous_targets[indices].shape)
        self.discrete_targets[indices] = self.rng.random(self.discrete_targets[indices].shape) * self.branches

    def collect_observations(self, indices):
        one_hots = [np.eye(size)[targets] for size, targets in zip(self.branches, self.discrete_targets[indices].T)]
        return [np.hstack([self.continuous_targets[indices], *one_hots])]

    def apply_actions(self, indices):
        errors = abs(self.continuous_actions[indices] - self.continuous_targets[indices])
        scores = np.hstack([1 - errors, self.discrete_actions[indices] == self.discrete_targets[indices]])
        self.reward[indices] = scores.mean(axis=1) / self.episode_length
        self.decision_count[indices] += 1
        self.sample_targets(indices)
        self.end_episode(indices[self.decision_count[indices] == self.episode_length])


def create_zoo(player, agents=8, late=200):
    """Three behaviors with different decision periods. The optimal return of each is 1.

    `Chooser?team=0` has two branches (random 0.42), `Hybrid Agent?team=1` has both kinds of action (random 0.44),
    and `Late?team=0` is continuous (random 0.38). It appears after `late` messages, or never if that is None.
    """
    return [
        Matching(player, agents, name="Chooser", branches=(3, 2), decision_period=2),
        Matching(
            player,
            agents,
            name="Hybrid Agent",
            team_id=1,
            continuous=1,
            branches=(2,),
            decision_period=3,
            decision_step=1,
        ),
        Matching(player, agents, name="Late", continuous=2, spawn_message_index=late),
    ]


class Team(Classification):
    name = "Team"
    class_count = 2
    sensors = (Sensor("VectorSensor_size2", (2,)),)
    group_size = 2

    def load_scene(self):
        super().load_scene()
        self.group[:] = 1 + np.arange(len(self.ids)) // self.group_size

    def collect_observations(self, indices):
        return [np.eye(2)[self.label[indices]]]

    def apply_actions(self, indices):
        is_correct = self.discrete_actions[:, 0] == self.label
        self.group_reward[:] = is_correct.reshape(-1, self.group_size).mean(axis=1).repeat(self.group_size)
        self.end_episode(indices)


def create_team(player, groups=8, size=2):
    """Each member copies its bit. The group reward is the fraction correct. Return: random 0.5, optimal 1."""
    return [Team(player, groups * size, group_size=size)]

"""PettingZoo environments with known optimal returns."""

import numpy as np
from gymnasium import spaces


class TwoStep:
    """The QMIX paper's game. The first agent selects a payoff matrix: always 7, or 8 if both agents then play 1."""

    possible_agents = ("first", "second")

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.state_index = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {}

    def step(self, actions):
        agents, terminated = self.agents, self.state_index > 0
        team_reward = [0, 7, [0, 1, 8][sum(actions.values())]][self.state_index]
        self.state_index, self.agents = 1 + actions["first"], [] if terminated else agents
        return *(dict.fromkeys(agents, value) for value in (self.state_index, team_reward / 2, terminated, False)), {}


class SpeakerListener(TwoStep):
    """The speaker observes a bit and sends a message. Both get a reward of 1 if the listener's sign matches the bit."""

    possible_agents = ("speaker", "listener")

    def observation_space(self, agent):
        return spaces.Discrete(2 if agent == "speaker" else 3)

    def action_space(self, agent):
        return spaces.Discrete(2) if agent == "speaker" else spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.agents, self.is_message_sent = list(self.possible_agents), False
        self.bit = int(np.random.default_rng(seed).integers(2))
        return {"speaker": self.bit, "listener": 2}, {}

    def step(self, actions):
        agents, terminated = self.agents, self.is_message_sent
        reward = float(terminated and (actions["listener"][0] > 0) == self.bit)
        self.is_message_sent, self.agents = True, [] if terminated else agents
        observations = {"speaker": self.bit, "listener": actions["speaker"]}
        return observations, *(dict.fromkeys(agents, value) for value in (reward, terminated, False)), {}


class IndexReward(TwoStep):
    """Three agents in one state. At every step, each agent's observation and reward are its index."""

    possible_agents = ("agent_0", "agent_1", "agent_2")

    def __init__(self, length=10**9):
        self.length = length

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = list(self.possible_agents), 0
        return self.get_observations(), {}

    def get_observations(self):
        return {agent: int(agent[-1]) for agent in self.possible_agents}

    def step(self, actions):
        self.step_count += 1
        agents, terminated = self.agents, self.step_count >= self.length
        self.agents = [] if terminated else agents
        terminations, truncations = dict.fromkeys(agents, terminated), dict.fromkeys(agents, False)
        return self.get_observations(), self.get_observations(), terminations, truncations, {}


class DrawnGame(IndexReward):
    """agent_1 terminates with a penalty at step 1. The others terminate with no reward at step 3."""

    def step(self, actions):
        self.step_count += 1
        terminations = {agent: agent == "agent_1" or self.step_count == 3 for agent in self.agents}
        rewards = {agent: -float(agent == "agent_1") for agent in self.agents}
        self.agents = [agent for agent in self.agents if not terminations[agent]]
        return self.get_observations(), rewards, terminations, dict.fromkeys(terminations, False), {}


class BitRecall(IndexReward):
    """Each agent observes a bit, and gets a reward of 1 for repeating it two decisions later."""

    def __init__(self, length=3):
        super().__init__(length)

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        self.bits = dict(zip(self.possible_agents, np.random.default_rng(seed).integers(2, size=3).tolist()))
        return super().reset()

    def get_observations(self):
        return {agent: min(self.step_count + 1, 3) if self.step_count else bit for agent, bit in self.bits.items()}

    def step(self, actions):
        observations, _, *flags_and_infos = super().step(actions)
        rewards = {agent: float(self.step_count == 3 and actions.get(agent) == bit) for agent, bit in self.bits.items()}
        return observations, rewards, *flags_and_infos


class GrowingTeam(BitRecall):
    """Each agent is rewarded for repeating its bit immediately. The third agent joins in the 40th episode."""

    def __init__(self):
        super().__init__(length=1)
        self.episode_count = 0

    def reset(self, seed=None, options=None):
        observations, infos = super().reset(seed)
        self.episode_count += 1
        self.agents = self.agents[: 2 + (self.episode_count >= 40)]
        return observations, infos

    def step(self, actions):
        observations, _, *flags_and_infos = super().step(actions)
        return observations, {agent: float(actions[agent] == self.bits[agent]) for agent in actions}, *flags_and_infos

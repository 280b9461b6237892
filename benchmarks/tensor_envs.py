"""Cart-pole and pendulum as batches of tensors, with the constants of Gymnasium's tasks and same-step autoreset."""

from math import pi

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv


class TensorTask(VectorEnv):
    """All state changes in place. With `is_captured`, a step is one CUDA graph, as fast as a fused simulator's."""

    def __init__(self, num_envs, device="cpu", is_captured=False):
        self.num_envs, self.device, self.graph = num_envs, device, None
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.generator = None if is_captured else torch.Generator(device)
        self.state, self.episode_length_buf = self.sample_states(), torch.zeros(num_envs, device=device)
        if is_captured:
            self.actions = torch.as_tensor(np.stack([self.single_action_space.sample()] * num_envs), device=device)
            self.advance(self.actions)
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.results = self.advance(self.actions)

    def reset(self, seed=None, options=None):
        if self.generator and seed is not None:
            self.generator.manual_seed(seed)
        self.state.copy_(self.sample_states())
        self.episode_length_buf.zero_()
        return self.observe(self.state), {}

    def step(self, actions):
        if not self.graph:
            return self.advance(actions)
        self.actions.copy_(actions)
        self.graph.replay()
        return self.results

    def advance(self, actions):
        state, rewards, is_terminated = self.simulate(actions)
        is_truncated = self.episode_length_buf.add_(1) >= self.max_episode_length
        is_done = is_terminated | is_truncated
        self.state.copy_(torch.where(is_done[:, None], self.sample_states(), state))
        self.episode_length_buf.mul_(~is_done)
        return self.observe(self.state), rewards, is_terminated, is_truncated, {"final_obs": self.observe(state)}

    def sample_uniform(self, size):
        return 2 * torch.rand(self.num_envs, size, device=self.device, generator=self.generator) - 1


class TensorCartPole(TensorTask):
    single_observation_space, single_action_space = spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2)
    max_episode_length = 500

    def sample_states(self):
        return 0.05 * self.sample_uniform(4)

    def observe(self, state):
        return state

    def simulate(self, actions):
        _, velocity, angle, spin = self.state.unbind(1)
        sine, cosine = angle.sin(), angle.cos()
        thrust = (20 * actions - 10 + 0.05 * spin**2 * sine) / 1.1
        angular_acceleration = (9.8 * sine - cosine * thrust) / (2 / 3 - cosine**2 / 22)
        acceleration = thrust - angular_acceleration * cosine / 22
        state = self.state + 0.02 * torch.stack([velocity, acceleration, spin, angular_acceleration], 1)
        return state, torch.ones_like(angle), (state[:, 0].abs() > 2.4) | (state[:, 2].abs() > pi / 15)


class TensorPendulum(TensorTask):
    single_observation_space, single_action_space = spaces.Box(-8, 8, (3,)), spaces.Box(-2, 2, (1,))
    max_episode_length = 200

    def sample_states(self):
        return torch.cat([pi * self.sample_uniform(1), self.sample_uniform(1)], 1)

    def observe(self, state):
        return torch.stack([state[:, 0].cos(), state[:, 0].sin(), state[:, 1]], 1)

    def simulate(self, actions):
        (angle, spin), torque = self.state.unbind(1), actions[:, 0]
        cost = ((angle + pi) % (2 * pi) - pi) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = (spin + 0.75 * angle.sin() + 0.15 * torque).clamp(-8, 8)
        return torch.stack([angle + 0.05 * spin, spin], 1), -cost, cost < 0

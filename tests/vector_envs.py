"""Vector environments whose every value can be checked, and fakes of the documented interfaces of GPU simulators."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv

OBSERVATION_SPACE = spaces.Box(0, np.inf, (2,))


class Counter(gymnasium.Env):
    """Observes (index, step). The reward is 10 * step + action. Even indices terminate, and odd ones are truncated."""

    observation_space, action_space = OBSERVATION_SPACE, spaces.Discrete(2)

    def __init__(self, index=0):
        self.index = index

    def reset(self, seed=None, options=None):
        self.step_count, self.offset = 0, (options or {}).get("offset", 0)
        return np.float32([self.index + self.offset, 0]), {}

    def step(self, action):
        self.step_count += 1
        is_done, info = self.step_count == 3 + self.index, {"length": self.step_count}
        observation, reward = np.float32([self.index + self.offset, self.step_count]), 10 * self.step_count + action
        return observation, reward, is_done and self.index % 2 == 0, is_done and self.index % 2 == 1, info


class TensorCounters:
    """`Counter` as a batch of tensors, all of which are reused."""

    def __init__(self, num_envs=3):
        self.num_envs, self.indices = num_envs, torch.arange(num_envs)
        self.single_observation_space, self.single_action_space = OBSERVATION_SPACE, spaces.Discrete(2)
        self.state, self.rewards = torch.stack([self.indices, self.indices], 1).float(), torch.zeros(num_envs)
        self.is_done = torch.zeros(num_envs, dtype=bool)

    def reset_rows(self, rows=slice(None)):
        self.state[rows, 1], self.is_done[rows] = 0, False

    def advance(self, actions):
        assert isinstance(actions, torch.Tensor) and not self.is_done.any()
        self.state[:, 1] += 1
        self.rewards[:], self.is_done[:] = 10 * self.state[:, 1] + actions, self.state[:, 1] == 3 + self.indices
        return self.rewards, self.is_done & (self.indices % 2 == 0), self.is_done & (self.indices % 2 == 1)

    def close(self):
        pass


class TensorVectorEnv(TensorCounters, VectorEnv):
    def __init__(self, num_envs=3, mode="NextStep"):
        super().__init__(num_envs)
        self.mode = AutoresetMode(mode)
        self.metadata = {"autoreset_mode": self.mode}

    def reset(self, seed=None, options=None):
        is_partial = self.mode == AutoresetMode.DISABLED and options
        self.reset_rows(options["reset_mask"] if is_partial else slice(None))
        return self.state, {}

    def step(self, actions):
        is_resetting = self.is_done.clone() & (self.mode == AutoresetMode.NEXT_STEP)
        self.reset_rows(is_resetting)
        results, info = self.advance(actions), {"length": self.state[:, 1].clone()}
        self.state[is_resetting, 1] = self.rewards[is_resetting] = 0
        if self.mode == AutoresetMode.SAME_STEP:
            info = {"final_obs": self.state.clone(), "final_info": info}
            self.reset_rows(self.is_done.clone())
        return self.state, *results, info


class FakeIsaacLab(TensorCounters):
    __module__ = "isaaclab.envs"

    def __init__(self, compute_final_obs=True):
        super().__init__()
        self.single_observation_space = spaces.Dict(policy=OBSERVATION_SPACE, critic=spaces.Box(0, 1, (5,)))
        self.compute_final_obs, self.groups = compute_final_obs, {"policy": self.state, "critic": torch.zeros(3, 5)}

    def reset(self, seed=None, options=None):
        self.reset_rows()
        return self.groups, {}

    def step(self, actions):
        results, extras = self.advance(actions), {"log": {"terrain": torch.tensor(2.0)}}
        if self.compute_final_obs:
            extras["final_obs"] = {name: group.clone() for name, group in self.groups.items()}
        self.reset_rows(self.is_done.clone())
        return self.groups, *results, extras


class FakeMjlab(TensorCounters):
    __module__ = "mjlab.envs"

    def __init__(self):
        super().__init__()
        box = type("Box", (SimpleNamespace,), {})(shape=(2,), low=-np.inf, high=np.inf, dtype="float32")
        self.single_observation_space, self.cfg = (
            SimpleNamespace(spaces={"actor": box}),
            SimpleNamespace(auto_reset=False),
        )

    def reset(self, *, seed=None, env_ids=None, options=None):
        self.reset_rows(slice(None) if env_ids is None else env_ids)
        return {"actor": self.state}, {}

    def step(self, actions):
        return {"actor": self.state}, *self.advance(actions), {}


class FakeManiSkill(TensorCounters):
    __module__ = "mani_skill.vector"

    def __init__(self, auto_reset=True):
        super().__init__()
        self.auto_reset = auto_reset

    def reset(self, seed=None, options=None):
        self.reset_rows((options or {}).get("env_idx", slice(None)))
        return self.state, {}

    def step(self, actions):
        results, info = self.advance(actions), {}
        if self.auto_reset and self.is_done.any():
            info = {"final_observation": self.state.clone(), "_final_observation": self.is_done.clone()}
            self.reset_rows(self.is_done.clone())
        return self.state, *results, info


class TensorCue(VectorEnv):
    """Episodes of `length` steps. The last action earns 1 if its sign matches a cue in the first observation."""

    def __init__(self, num_envs=16, kind="discrete", device="cpu", length=1, mode="SameStep"):
        self.num_envs, self.device, self.length, self.mode = num_envs, device, length, mode
        self.metadata = {"autoreset_mode": AutoresetMode(mode)}
        self.single_observation_space = spaces.Box(-1, 1, (2,))
        self.single_action_space = spaces.Discrete(2) if kind == "discrete" else spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self.cue, self.time = self.sample_cues(), torch.zeros(self.num_envs, device=self.device)
        return self.get_observations(), {}

    def step(self, actions):
        self.time = self.time + 1
        is_done = self.time == self.length
        rewards = is_done * ((actions.reshape(-1) > 0) == (self.cue > 0)).float()
        final_observations, is_reset = self.get_observations(), self.time >= self.length + (self.mode == "NextStep")
        self.cue, self.time = torch.where(is_reset, self.sample_cues(), self.cue), self.time * ~is_reset
        info = {"final_obs": final_observations} if self.mode == "SameStep" else {}
        return self.get_observations(), rewards, is_done, torch.zeros_like(is_done), info | {"success": rewards}

    def sample_cues(self):
        return torch.randn(self.num_envs, device=self.device).sign()

    def get_observations(self):
        return torch.stack([self.cue * (self.time == 0), self.time / self.length], 1)


class Structured(Counter):
    observation_space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 4, 4)), pair=spaces.Tuple([spaces.Discrete(6), spaces.Box(0, 9, (1, 2))])
    )
    action_space = spaces.Dict(move=spaces.Box(2, 4, (2,)), pick=spaces.Discrete(3, start=-1))

    def reset(self, **kwargs):
        return self.convert(super().reset(**kwargs)[0]), {"action_mask": self.get_mask()}

    def step(self, action):
        observation, *results, _ = super().step(action["pick"] + action["move"].sum())
        return self.convert(observation), *results, {"action_mask": self.get_mask()}

    def get_mask(self):
        return np.arange(3) != self.step_count % 3

    def convert(self, observation):
        image = np.arange(32, dtype=np.float32).reshape(2, 4, 4) + observation[1]
        return {"image": image, "pair": (self.step_count, observation[None])}

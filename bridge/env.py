"""A scene with one agent as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np

from unigym.bridge.base import UnityBridge
from unigym.bridge.synchronous import SynchronousAgents
from unigym.core.errors import UsageError
from unigym.core.types import Rows


class UnityGymEnv(UnityBridge, gymnasium.Env[Any, Any]):
    """The result of `unigym.make_env`. With discrete actions, `info` holds `action_mask`."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode. A `seed` relaunches the build, and `options` are environment parameters."""
        self._prepare_reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        self._agent.reset()
        self._needs_reset = False
        return self._build_observation(self._agent.deciding)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Run until the agent's next decision step or terminal step."""
        self._check_can_step()
        agent = self._agent
        actions = agent.spaces.convert_actions(action, 1)
        self._needs_reset = True
        agent.send(actions)
        while not (agent.receive() or agent.ended):
            agent.scene.send({})
        is_done = self._needs_reset = bool(agent.ended)
        rows = agent.ended[0] if is_done else agent.deciding
        (observation, info), is_terminated = self._build_observation(rows), bool(rows.terminal[0])
        return observation, float(rows.reward[0]), is_terminated, is_done and not is_terminated, info

    def action_masks(self) -> np.ndarray:
        """Return bool (sum of the branch sizes,), true where an action is allowed, as sb3-contrib expects."""
        return self._agent.deciding.mask[0].copy()

    def _inspect_scenes(self) -> None:
        self._agent = SynchronousAgents(self._scenes[0])
        if (count := self._agent.count * len(self._scenes)) > 1:
            raise UsageError(
                f"make_env requires one agent, but there are {count} of {self._agent.behavior}. "
                "Open the scene with unigym.make_vector_env."
            )
        self.observation_space = self._agent.spaces.create_observation_space()
        self.action_space = self._agent.spaces.create_action_space()

    def _build_observation(self, rows: Rows) -> tuple[Any, dict[str, Any]]:
        return self._agent.spaces.copy_observation(rows.obs, 0), self._agent.spaces.build_mask_info(rows.mask[0])

"""A scene whose agents decide together as a Gymnasium vector environment."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from unigym.bridge.base import UnityBridge
from unigym.bridge.synchronous import SynchronousAgents
from unigym.core.errors import UsageError
from unigym.core.types import Actions, Rows


class UnityVectorEnv(UnityBridge, VectorEnv[Any, Any, np.ndarray]):
    """The result of `unigym.make_vector_env`.

    Where an episode ends, `step` returns the next one's first observation, and the final one in `info["final_obs"]`.
    With discrete actions, `info["action_mask"]` is `action_masks()` as int8.
    """

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start an episode for every agent. A `seed` relaunches the build, and `options` are environment parameters."""
        if options and "reset_mask" in options:
            raise UsageError("Unity cannot apply reset_mask: it resets all agents, and restarts ended ones by itself.")
        self._prepare_reset(seed, options)
        super().reset(seed=None if seed is None else int(seed))
        for batch in self._batches:
            batch.reset()
        self._needs_reset = False
        return self._build_observations(Rows.concatenate(*(batch.deciding for batch in self._batches)))

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Run until the agents' next decision step."""
        self._check_can_step()
        continuous, discrete = self._spaces.convert_actions(actions, self.num_envs)
        self._needs_reset = True
        for batch, start in zip(self._batches, self._start_indices):
            batch.send(Actions(continuous[start : start + batch.count], discrete[start : start + batch.count]))
        pending = self._batches
        while pending := [batch for batch in pending if not batch.receive()]:
            for batch in pending:
                batch.scene.send({})
        self._needs_reset = False

        deciding = Rows.concatenate(*(batch.deciding for batch in self._batches))
        observations, info = self._build_observations(deciding)
        rewards, is_done, is_terminated = deciding.reward, deciding.first, np.zeros(self.num_envs, bool)
        if is_done.any():
            final_obs = np.full(self.num_envs, None, object)
            for batch, start in zip(self._batches, self._start_indices):
                indices = start + (ended := Rows.concatenate(*batch.ended)).slot
                rewards[indices], is_terminated[indices] = ended.reward, ended.terminal
                for row, index in enumerate(indices.tolist()):
                    final_obs[index] = self._spaces.copy_observation(ended.obs, row)
            info |= {"final_obs": final_obs, "_final_obs": is_done, "final_info": {}, "_final_info": is_done.copy()}
        return observations, rewards, is_terminated, is_done & ~is_terminated, info

    def action_masks(self) -> np.ndarray:
        """Return bool (num_envs, sum of the branch sizes), true where an action is allowed."""
        return np.concatenate([batch.deciding.mask for batch in self._batches])

    def close(self, **_: Any) -> None:
        super().close()
        self.closed = True

    def _inspect_scenes(self) -> None:
        self._batches = [SynchronousAgents(scene) for scene in self._scenes]
        self._spaces = self._batches[0].spaces
        *self._start_indices, self.num_envs = np.cumsum([0, *(batch.count for batch in self._batches)]).tolist()
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
        self.single_observation_space = self._spaces.create_observation_space()
        self.single_action_space = self._spaces.create_action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def _build_observations(self, rows: Rows) -> tuple[Any, dict[str, Any]]:
        info = {"action_mask": rows.mask.astype(np.int8), "_action_mask": np.ones(self.num_envs, bool)}
        return self._spaces.copy_observation(rows.obs, slice(None)), info if self._spaces.spec.branches else {}

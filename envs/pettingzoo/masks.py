"""Action masks from an environment's `action_masks` method or attribute."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from inspect import signature
from typing import Any

import numpy as np

from unigym.envs.gym.wrapper_chain import list_layers


class MaskReader:
    """Create it after the first reset, which may set the attribute."""

    def __init__(self, env: Any, mask_sizes: dict[Any, int]) -> None:
        """`mask_sizes` is the length of each agent's flat mask."""
        self.mask_sizes, layers = mask_sizes, list_layers(env)
        self.agent_indices = {agent: index for index, agent in enumerate(mask_sizes)}
        self.owner: Any = next((layer for layer in layers if "action_masks" in dir(layer)), None)
        masks = getattr(self.owner, "action_masks", None)
        self.has_agent_parameter = callable(masks) and bool(signature(masks).parameters)
        self.aec_env = next((layer for layer in layers[::-1] if "agent_selection" in dir(layer)), None)

    def read_masks(self, agents: Iterable[Any]) -> dict[Any, Any]:
        if self.owner is None:
            return {}
        if self.has_agent_parameter:
            return {agent: self.owner.action_masks(agent) for agent in agents}
        if self.aec_env is not None:
            return {agent: self._select_agent_mask(self._read_as_selected(agent), agent) for agent in agents}
        masks = self._read_attribute()
        return {agent: self._select_agent_mask(masks, agent) for agent in agents}

    def _read_attribute(self) -> Any:
        masks = self.owner.action_masks
        return masks() if callable(masks) else masks

    def _read_as_selected(self, agent: Any) -> Any:
        """An AEC environment returns the mask of `agent_selection`, also when it is wrapped as a parallel one."""
        env: Any = self.aec_env
        selected_agent = env.agent_selection
        if selected_agent == agent:
            return self._read_attribute()
        env.agent_selection = agent
        try:
            return self._read_attribute()
        finally:
            env.agent_selection = selected_agent

    def _select_agent_mask(self, masks: Any, agent: Any) -> Any:
        """`masks` is a mapping by agent, an array with a row for each possible agent, or one mask for all agents."""
        if isinstance(masks, Mapping):
            return masks.get(agent) if any(key in self.mask_sizes for key in masks) else masks or None
        if masks is not None and len(masks) == len(self.mask_sizes):
            row: Any = masks[self.agent_indices[agent]]
            if np.iterable(row) and len(list(row)) == self.mask_sizes[agent]:
                return row
        return masks

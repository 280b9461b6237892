"""POGEMA (Skrynnik et al. 2022). Its PettingZoo class ignores seeds, omits positions and drops the metrics."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import numpy as np

_CELL_PIXELS = 12


class Pogema:
    """A PettingZoo parallel environment. `config` holds fields of `pogema.GridConfig`."""

    def __init__(self, render_mode: str | None = None, **config: Any) -> None:
        pogema = import_module("pogema")
        if unknown_keys := config.keys() - pogema.GridConfig.__fields__.keys():
            raise TypeError(f"GridConfig has no {', '.join(sorted(unknown_keys))}")
        self.config = pogema.GridConfig(**{"observation_type": "POMAPF", **config})
        self.env, self.has_fixed_map = pogema.pogema_v0(self.config), self.config.seed is not None
        self.possible_agents = list(range(self.config.num_agents))

    def observation_space(self, agent: int) -> Any:
        return self.env.observation_space

    def action_space(self, agent: int) -> Any:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[Any, dict[int, Any]]:
        if options:
            self.config.update_config(**options)
        if not self.has_fixed_map:
            self.config.seed = seed
        self.agents = self.possible_agents
        return dict(enumerate(self.env.reset()[0])), {}

    def step(self, actions: dict[int, int]) -> tuple[dict[int, Any], ...]:
        *results, infos = self.env.step([actions.get(agent, 0) for agent in self.possible_agents])
        _, _, terminated, truncated = results
        metrics = {self.agents[0]: infos[0]["metrics"]} if "metrics" in infos[0] else {}
        self.agents = [agent for agent in self.agents if not (terminated[agent] or truncated[agent])]
        return (*[dict(enumerate(result)) for result in results], metrics)

    def render(self) -> np.ndarray:
        """Draw each agent as a square, and its goal as a dot of the same color."""
        grid = self.env.unwrapped.grid
        gray_levels = (240 - 170 * grid.obstacles).astype(np.uint8)
        image = gray_levels[..., None].repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1).repeat(3, 2)
        colors = np.random.default_rng(0).integers(220, size=(len(self.possible_agents), 3))
        for positions, margin in ((grid.finishes_xy, 4), (grid.positions_xy, 1)):
            for agent in self.agents:
                top, left = np.multiply(positions[agent], _CELL_PIXELS)
                end = _CELL_PIXELS - margin
                image[top + margin : top + end, left + margin : left + end] = colors[agent]
        return image

"""Neural MMO 2 (Suárez et al. 2023), configured from plain values, with a lifetime metric, rendering and replays."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_CELL_PIXELS = 10
# By material: void, water, grass, scrub, foliage and stone. All others are profession resources.
_TERRAIN_COLORS = np.array(
    [(0, 0, 0), (60, 110, 200), (140, 190, 100), (170, 170, 110), (30, 110, 40), (110, 110, 110)]
)
_RESOURCE_COLOR, _PLAYER_COLOR, _NPC_COLOR = (150, 110, 60), (255, 255, 255), (200, 40, 40)


class NeuralMMO:
    """A PettingZoo parallel environment.

    Args:
        config: Names of the classes in `nmmo.config` to combine.
        replays: Directory for one replay file per episode.
        overrides: Values for the constants of those classes.
    """

    def __init__(
        self,
        config: Sequence[str] = ("Small", "Terrain", "Resource", "Combat"),
        map_seed: int = 1,
        replays: str | None = None,
        render_mode: str | None = None,
        **overrides: Any,
    ) -> None:
        if "CURRICULUM_FILE_PATH" in overrides:
            raise TypeError("CURRICULUM_FILE_PATH names a pickle, which can execute arbitrary code")
        nmmo = import_module("nmmo")
        bases = tuple(vars(nmmo.config).get(name, object) for name in config)
        unknown = [name for name, base in zip(config, bases) if getattr(base, "__module__", "") != "nmmo.core.config"]
        if unknown := unknown + [key for key in overrides if not any(hasattr(base, key) for base in bases)]:
            raise TypeError(f"nmmo.config has no {', '.join(unknown)}")
        self.map_directory = tempfile.TemporaryDirectory()  # or copies would overwrite each other's maps
        self.env = nmmo.Env(type("Config", bases, {"PATH_CWD": self.map_directory.name, **overrides})(), map_seed)
        self.possible_agents, self.close = self.env.possible_agents, self.map_directory.cleanup
        self.replay_directory = replays
        if replays:
            Path(replays).mkdir(parents=True, exist_ok=True)
            self.recorder = import_module("nmmo.render.replay_helper").FileReplayHelper()
            self.env.reset()  # record_replay requires a reset
            self.env.realm.record_replay(self.recorder)

    @property
    def agents(self) -> list[int]:
        return self.env.agents

    def observation_space(self, agent: int) -> Any:
        return self.env.observation_space(agent)

    def action_space(self, agent: int) -> Any:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.seed, self.lifetimes = seed, dict.fromkeys(self.possible_agents, 0)
        result = self.env.reset(seed=seed, options=options)
        if self.replay_directory:
            self.recorder.reset()
        return result

    def step(self, actions: dict[int, Any]) -> tuple[Any, ...]:
        *results, _ = self.env.step(actions)
        self.lifetimes.update(dict.fromkeys(actions, self.env.realm.tick))
        if self.agents:
            return (*results, {})
        if self.replay_directory:
            self.recorder.save(str(Path(self.replay_directory) / str(self.seed)), compress=True)
        # One mean over all agents, since those that terminate first are a biased sample.
        return (*results, {next(iter(actions)): {"lifetime": np.mean(list(self.lifetimes.values()))}})

    def render(self) -> np.ndarray:
        realm = self.env.realm
        materials = self.env.tile_map[:, :, 2]
        image = np.vstack([_TERRAIN_COLORS, _RESOURCE_COLOR]).astype(np.uint8)[materials.clip(0, len(_TERRAIN_COLORS))]
        for entities, color in ((realm.npcs, _NPC_COLOR), (realm.players, _PLAYER_COLOR)):
            for _, entity in entities.items():
                image[entity.pos] = color
        return image.repeat(_CELL_PIXELS, 0).repeat(_CELL_PIXELS, 1)

"""Reading and writing Minari datasets."""

import json
import logging
import re
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from unigym.core.environment import Environment
from unigym.core.errors import UnigymError, UsageError
from unigym.core.paths import get_behavior_directory
from unigym.core.recordings import Recording, build_episode_rows
from unigym.core.types import Actions, Spec
from unigym.envs.gym import trajectories
from unigym.envs.gym.actions import ActionDecoder
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.settings.gym import GymSettings
from unigym.wrappers.recorder import Recorder

try:
    import h5py  # noqa: F401
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage
except ImportError:
    raise UsageError('Minari datasets require additional packages: pip install "minari[hdf5]"') from None

_METADATA_KEY = "unigym"  # holds the behavior name, the mask key and, without Gymnasium spaces, the spec

log = logging.getLogger("unigym")


def read_minari_dataset(directory: Path, gym: GymSettings) -> Recording:
    """Return all episodes of the dataset whose `metadata.json` is in `directory`."""
    try:
        return _read_dataset(directory, gym)
    except Exception as error:  # Minari validates little, so a corrupt dataset may raise any exception
        cause = str(error).rstrip(".") or repr(error)
        raise UsageError(f"Cannot read the Minari dataset {directory}: {cause}.") from None


def _read_dataset(directory: Path, gym: GymSettings) -> Recording:
    metadata = json.loads((directory / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= metadata.keys():
        # Minari would otherwise construct the environment, which executes the entry point named in the file.
        raise ValueError("its metadata.json does not hold the observation and action spaces")
    storage, extras = MinariStorage.read(directory), metadata.get(_METADATA_KEY, {})
    behavior, has_spec = str(extras.get("behavior", "agent")), "spec" in extras
    decoder = ActionDecoder(storage.action_space, gym.unbounded_action)
    sensor_settings = None if has_spec else gym.model_dump()["sensors"]
    encoder = ObservationEncoder(storage.observation_space, decoder, extras.get("mask", gym.mask), sensor_settings)
    spec, description = (Spec.from_dict(extras["spec"]), None) if has_spec else (encoder.spec, encoder.description)

    recordings = []
    for episode in storage.get_episodes(range(storage.total_episodes)):
        length, observations = len(episode["rewards"]), episode["observations"]
        obs = observations if has_spec else trajectories.encode_observations(encoder, observations, length + 1)
        if any(array.shape != (length + 1, *sensor.shape) for array, sensor in zip(obs, spec.sensors, strict=True)):
            raise ValueError(f"episode {episode['id']} has {length} steps, so it must have {length + 1} observations")
        if length:
            masks = trajectories.extract_masks(encoder, observations, episode.get("infos"), length + 1)
            terminated, truncated = bool(episode["terminations"][-1]), bool(episode["truncations"][-1])
            actions = trajectories.encode_actions(decoder, episode["actions"], length)
            actions = Actions(*(np.concatenate([array, array[-1:]]) for array in actions))
            rows, is_final = build_episode_rows(obs, episode["rewards"], terminated, masks), np.zeros(length + 1, bool)
            is_final[-1] = terminated or truncated
            recordings.append(Recording(str(directory), behavior, spec, rows, actions, is_final, description))
    if not recordings:
        raise ValueError("it contains no steps")
    return Recording.concatenate(recordings)


def _build_spaces(spec: Spec) -> tuple[spaces.Space, spaces.Space]:
    """Return a `Tuple` of the sensors, and the action space, which is a `Tuple` only for hybrid actions."""
    limits = {"uint8": (0, 255), "float32": (-np.inf, np.inf)}
    boxes = [spaces.Box(*limits[sensor.dtype], sensor.shape, np.dtype(sensor.dtype).type) for sensor in spec.sensors]
    low, high = np.array(spec.bounds or [(-1, 1)] * spec.continuous, np.float32).reshape(-1, 2).T
    action_spaces: list[Any] = [spaces.Box(low, high)] if spec.continuous else []
    action_spaces += [spaces.MultiDiscrete(list(spec.branches))] if spec.branches else []
    return spaces.Tuple(boxes), spaces.Tuple(action_spaces) if action_spaces[1:] else action_spaces[0]


def _can_restore_mask(encoder: ObservationEncoder) -> bool:
    """Return False if the observation contains a mask in a form other than one flag per action, such as 0/1/2."""
    return not encoder.has_mask or spaces.flatdim(encoder.space[encoder.mask_key]) == encoder.action_decoder.mask_size


class MinariRecorder(Recorder):
    """Writes each episode when it ends. With several behaviors, each has a dataset inside `directory`."""

    def __init__(self, open_environment: Callable[[], Environment], directory: Path, gym: GymSettings) -> None:
        if directory.is_file() or (directory.is_dir() and any(directory.iterdir())):
            raise UsageError(f"--record-demo: {directory} exists. Choose a new or empty directory.")
        super().__init__(open_environment(), self._write_episode)
        self.directory, self.mask_key = directory, gym.mask
        self.is_encoding_invertible = not (gym.sensors or gym.grid_memory)
        self.storages: dict[str, MinariStorage] = {}

    def close(self) -> None:
        super().close()
        for storage in self.storages.values():
            log.info("Recorded %s episodes in %s", f"{storage.total_episodes:,}", storage.data_path.parent)
        if not self.storages:
            log.warning("No episode ended, so nothing was recorded in %s. Use --max-step to truncate.", self.directory)

    def _write_episode(self, episode: Recording) -> None:
        rows, description = episode.rows, episode.spaces if self.is_encoding_invertible else None
        if description and _can_restore_mask(encoder := ObservationEncoder.from_description(description)):
            observation_space, decoder = encoder.space, encoder.action_decoder
            observations = trajectories.decode_observations(encoder, rows.obs, rows.mask)
        else:
            observation_space, action_space = _build_spaces(episode.spec)
            episode, decoder, observations = episode._replace(spaces=None), ActionDecoder(action_space, 1), rows.obs
        buffer = EpisodeBuffer(
            observations=observations,
            actions=trajectories.decode_actions(decoder, Actions(*(array[:-1] for array in episode.actions))),
            rewards=rows.reward[1:].tolist(),
            terminations=rows.terminal[1:].tolist(),
            truncations=(episode.is_episode_end & ~rows.terminal)[1:].tolist(),
            infos={self.mask_key: rows.mask.astype(np.int8)} if rows.mask.size else {},
        )
        try:
            if episode.behavior not in self.storages:
                self.storages[episode.behavior] = self._create_storage(episode, observation_space, decoder.space)
            self.storages[episode.behavior].update_episodes([buffer])
        except OSError as error:
            raise UnigymError(f"Cannot record in {self.directory}: {error}.") from None

    def _create_storage(
        self, episode: Recording, observation_space: spaces.Space, action_space: spaces.Space
    ) -> MinariStorage:
        path = self.directory if len(self.env.specs) == 1 else get_behavior_directory(self.directory, episode.behavior)
        path.mkdir(parents=True, exist_ok=True)
        path = path.resolve()
        storage = MinariStorage.new(path / "data", observation_space, action_space, jpeg_encoding=False)  # lossless
        name = re.sub(r"-v\d+$", "", re.sub(r"[^-\w]", "_", path.name))
        extras: dict[str, Any] = {"behavior": episode.behavior, "mask": self.mask_key}
        if not episode.spaces:
            extras["spec"] = asdict(episode.spec)
        metadata = {"dataset_id": f"{name}-v0", "minari_version": minari.__version__, _METADATA_KEY: extras}
        storage.update_metadata(metadata)
        return storage

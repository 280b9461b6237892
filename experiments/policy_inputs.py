"""Converts a caller's observations to a model's inputs, with the preprocessing that was used in training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unigym.core.environment import Interface
from unigym.core.errors import UsageError
from unigym.core.types import Spec
from unigym.envs.gym.normalization import get_normalization_arrays
from unigym.envs.gym.observations import ObservationEncoder
from unigym.envs.gym.spaces import get_space_kind

Inputs = tuple[tuple[np.ndarray, ...], np.ndarray]  # one frame per sensor, and the masks


def split_batch(space: Any, batch: Any) -> list[Any]:
    """Return the elements of a list, or of a batch in the layout of Gymnasium's vector environments."""
    kind = get_space_kind(space)
    if kind == "Dict" and isinstance(batch, Mapping):
        columns = {key: split_batch(space[key], batch[key]) for key in space if key in batch}
        return [dict(zip(columns, row)) for row in zip(*columns.values(), strict=True)]
    if kind == "Tuple" and isinstance(batch, tuple):
        return list(zip(*map(split_batch, space.spaces, batch), strict=True))
    if not isinstance(batch, list) and np.ndim(batch) != len(space.shape or ()) + 1:
        raise UsageError(
            f"Expected a batch of shape {('batch', *(space.shape or ()))}, got {np.shape(batch)}. For one "
            "observation, call policy(observation)."
        )
    return list(batch)


class InputConverter:
    """Has an `encoder` if the model was trained on Gymnasium spaces.

    Attributes:
        normalization: The mean, std, low and high of `NormalizeObservation`, or empty if it is not to be applied.
        unsupported_wrapper: The name of a wrapper that prevents applying it.
    """

    def __init__(self, spec: Spec, interface: Interface, optional_sensors: Sequence[str] = ()) -> None:
        self.spec, self.interface = spec, interface
        self.encoder = ObservationEncoder.from_description(interface["spaces"]) if interface["spaces"] else None
        # The policy ignores privileged observations. Any use of an omitted one gives NaN.
        self.placeholders = {
            path[0]: np.full(sensor.shape, np.nan)
            for path, sensor, _ in (self.encoder.fields if self.encoder else ())
            if sensor.name in optional_sensors and len(path) == 1
        }
        self.normalization: tuple[Any, ...] = ()
        self.unsupported_wrapper = (interface.get("normalization") or {}).get("unsupported_wrapper")
        if self.encoder and interface.get("normalization") and not self.unsupported_wrapper:
            self.normalization = get_normalization_arrays(interface, self.encoder.space.shape)

    def convert_batch(self, observations: Any, masks: Any) -> Inputs:
        if not self.encoder:
            return self._check_arrays(observations, masks)
        if masks is None and self._is_sensor_batch(self.encoder, observations):
            self._check_mask(None)
            obs, masks = self.encoder.allocate_arrays(len(observations))
            obs[0][:] = observations
            return obs, masks
        return self.convert_elements(split_batch(self.encoder.space, observations), masks)

    def convert_elements(self, observations: Sequence[Any], masks: Any) -> Inputs:
        if not (encoder := self.encoder):
            return self._check_arrays([np.stack(arrays) for arrays in zip(*observations)], masks)
        if not observations or (masks is not None and len(masks) != len(observations)):
            raise UsageError("Expected at least one observation, and as many masks as observations.")
        obs, mask_array = encoder.allocate_arrays(len(observations))
        for row, observation in enumerate(observations):
            mask = None if masks is None else masks[row]
            if self.placeholders and isinstance(observation, Mapping):
                observation = {**self.placeholders, **observation}
            if encoder.has_mask and isinstance(observation, Mapping):
                mask = observation.get(encoder.mask_key, mask)
                observation = {**observation, encoder.mask_key: mask}
            self._check_mask(mask)
            encoder.write_row(obs, mask_array, row, self._normalize_observation(observation), mask)
        return obs, mask_array

    def _is_sensor_batch(self, encoder: ObservationEncoder, observations: Any) -> bool:
        """Return whether `observations` is a non-empty numeric array that the only sensor takes without conversion."""
        (path, sensor, convert), *other_fields = encoder.fields
        if path or convert or other_fields or self.normalization or self.unsupported_wrapper:
            return False
        is_numeric = isinstance(observations, np.ndarray) and observations.dtype.kind in "biuf"
        return is_numeric and observations.shape[1:] == sensor.shape and observations.size > 0

    def _check_mask(self, mask: Any) -> None:
        if mask is None and self.interface.get("uses_masks"):
            raise UsageError(
                "The policy was trained with action masks, and would choose illegal actions without one. Call "
                f"policy(observation, mask), where mask has {sum(self.spec.branches)} entries, true where allowed."
            )

    def _normalize_observation(self, observation: Any) -> Any:
        if self.unsupported_wrapper:
            raise UsageError(
                f"The policy cannot normalize observations itself, because of the wrapper {self.unsupported_wrapper}. "
                "Wrap the environment as in training, and call policy.restore_wrappers(env) first."
            )
        if not self.normalization:
            return observation
        mean, std, low, high = self.normalization
        if np.shape(observation) != mean.shape:
            raise UsageError(f"The policy expects an observation of shape {mean.shape}, got {np.shape(observation)}.")
        return np.clip((np.asarray(observation) - mean) / std, low, high).astype(np.float32)

    def _check_arrays(self, arrays: Any, masks: Any) -> Inputs:
        self._check_mask(masks)
        obs, sensors = tuple(map(np.asarray, arrays)), self.spec.sensors
        shapes = [(*sensor.shape[:-1], sensor.shape[-1] // sensor.frames) for sensor in sensors]
        if [array.shape[1:] for array in obs] != shapes:
            raise UsageError(f"The policy expects a list of arrays with the shapes {shapes}, per observation.")
        for array, sensor in zip(obs, sensors):
            if sensor.dtype == "uint8" and array.dtype != np.uint8:
                raise UsageError(f"The policy expects the image {sensor.name!r} as uint8, from 0 to 255.")
        shape = len(obs[0]), sum(self.spec.branches)
        masks = np.ones(shape, bool) if masks is None else np.array(masks, bool)
        if masks.shape != shape:
            raise UsageError(f"The policy expects a mask of shape {shape[1:]}, got {masks.shape[1:]}.")
        return obs, masks

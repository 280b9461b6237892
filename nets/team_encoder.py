"""Encodes a team's observations. A role is the set of members that share one behavior."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from unigym.core.batch import Action, EncoderInput
from unigym.core.teams import ACTING, ALIVE, SPAWNED, TeamSpec
from unigym.core.types import Sensor
from unigym.nets.encoder import Encoder, ObservationSampler, ObservationScaler

_MAX_STATE_SAMPLE_ROWS = 4096


class RoleFeatures(NamedTuple):
    """Each tensor is (rows * the role's members, size)."""

    features: Tensor
    flags: Tensor
    last_action: Action

    @property
    def acting_mask(self) -> Tensor:
        return self.flags[:, ACTING : ACTING + 1]


class TeamFeatures(NamedTuple):
    """The output of `TeamEncoder`. The masks are (rows, members), of zeros and ones."""

    team_spec: TeamSpec
    roles: list[RoleFeatures]
    state: Tensor  # the global state, (rows, size)

    @property
    def alive_mask(self) -> Tensor:
        return self.join_roles([role.flags[:, ALIVE] for role in self.roles])

    @property
    def acting_mask(self) -> Tensor:
        return self.join_roles([role.flags[:, ACTING] for role in self.roles])

    def join_roles(self, role_tensors: Sequence[Tensor]) -> Tensor:
        """Combine one (rows * the role's members, ...) tensor per role into (rows, members, ...)."""
        parts = [tensor.unflatten(0, (len(self.state), -1)) for tensor in role_tensors]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def split_roles(self, x: Tensor) -> list[Tensor]:
        """The inverse of `join_roles`, for (rows, members)."""
        return [part.squeeze(1) for part in self._split_columns(x, [1] * len(self.roles))]

    def split_actions(self, action: Action) -> list[Action]:
        continuous = self._split_columns(action.continuous, [role.spec.continuous for role in self.team_spec.roles])
        discrete = self._split_columns(action.discrete, [len(role.spec.branches) for role in self.team_spec.roles])
        return list(map(Action, continuous, discrete))

    def apply_actors[T](self, actors: Iterable[Callable[[Tensor, Tensor], T]], mask: Tensor) -> list[T]:
        """Call each role's actor on its features and its part of the team's action `mask`."""
        masks = self._split_columns(mask, [sum(role.spec.branches) for role in self.team_spec.roles])
        return [actor(role.features, role_mask) for actor, role, role_mask in zip(actors, self.roles, masks)]

    def detach(self) -> "TeamFeatures":
        return self._replace(roles=[role._replace(features=role.features.detach()) for role in self.roles])

    def _split_columns(self, x: Tensor, widths: list[int]) -> list[Tensor]:
        shapes = [(role.member_count, width) for role, width in zip(self.team_spec.roles, widths)]
        sizes = [member_count * width for member_count, width in shapes]
        parts = x.split(sizes, 1) if len(sizes) > 1 and x.numel() else [x] * len(sizes)
        return [part.reshape(len(x) * member_count, width) for part, (member_count, width) in zip(parts, shapes)]


class TeamEncoder(nn.Module):
    """Applies each role's encoder to its members. The observations have the layout of `TeamSpec.spec`."""

    def __init__(self, team_spec: TeamSpec, encoders: Sequence[Encoder], normalize: bool) -> None:
        super().__init__()
        self.team_spec, self.roles = team_spec, nn.ModuleList(encoders)
        state_sensor = Sensor("state", "vector", (team_spec.state_size,))
        self.state = ObservationScaler(state_sensor, normalize and team_spec.state_size > 0)
        self.feature_sizes = [encoder.size for encoder in encoders]
        self.memory_sizes = [
            role.member_count * encoder.memory_size for role, encoder in zip(team_spec.roles, encoders)
        ]
        self.memory_size = sum(self.memory_sizes)

    def forward(self, inputs: EncoderInput) -> TeamFeatures:
        roles = []
        for index, (encoder, sensors) in enumerate(self._iterate_roles()):
            *obs, flags, last_action = inputs.obs[sensors]
            if encoder.memory_size:
                start = sum(self.memory_sizes[:index])
                features = _unroll_members(
                    encoder, obs, flags, inputs.memory[:, start : start + self.memory_sizes[index]]
                )
            else:
                features = encoder(EncoderInput(tuple(x.flatten(0, 1) for x in obs), inputs.memory))
                features = features.unflatten(0, flags.shape[:2])
            features, flags, last_action = (
                _gather_outputs(x, inputs.output_indices).flatten(0, 1) for x in (features, flags, last_action)
            )
            size = self.team_spec.roles[index].spec.continuous
            roles.append(RoleFeatures(features, flags, Action(last_action[:, :size], last_action[:, size:].long())))
        return TeamFeatures(self.team_spec, roles, self.state(_gather_outputs(inputs.obs[-1], inputs.output_indices)))

    def update_normalizers(self, sample: ObservationSampler) -> None:
        def sample_acting_members(sensors: slice, member_count: int, sensor_index: int, max_count: int) -> Tensor:
            row_count = max_count // member_count + 1
            flags = sample(sensors.stop - 2, row_count)
            return sample(sensors.start + sensor_index, row_count)[flags[:, :, ACTING] > 0]

        for (encoder, sensors), role in zip(self._iterate_roles(), self.team_spec.roles):
            encoder.update_normalizers(partial(sample_acting_members, sensors, role.member_count))
        self.state.update(sample(sensors.stop, _MAX_STATE_SAMPLE_ROWS))

    def _iterate_roles(self) -> Iterator[tuple[Encoder, slice]]:
        """Yield each role's encoder and its sensor indices, of which the last two are the flags and last actions."""
        start = 0
        for encoder, role in zip(self.roles, self.team_spec.roles):
            stop = start + len(role.spec.sensors) + 2
            yield cast(Encoder, encoder), slice(start, stop)
            start = stop


def _gather_outputs(x: Tensor, indices: Tensor | None) -> Tensor:
    """Select the positions `indices`, (windows, length), from each window of `x`."""
    if indices is None or not x.numel():
        return x if indices is None else x[: indices.numel()]
    windows = x.reshape(len(indices), -1, x[0].numel())
    return windows.gather(1, indices.unsqueeze(2).expand(-1, -1, x[0].numel())).reshape(-1, *x.shape[1:])


def _unroll_members(encoder: Encoder, obs: Sequence[Tensor], flags: Tensor, memory: Tensor) -> Tensor:
    """A member's recurrent state advances only when it decides, and is reset when it spawns."""
    window_count, outputs = len(memory), []
    memory = memory.reshape(-1, encoder.memory_size)
    for step in zip(*(x.unflatten(0, (window_count, -1)).unbind(1) for x in (*obs, flags))):
        *step_obs, step_flags = (x.flatten(0, 1) for x in step)
        memory = memory * (1 - step_flags[:, SPAWNED : SPAWNED + 1])
        features, next_memory = encoder.step(EncoderInput(tuple(step_obs), memory))
        memory = memory + step_flags[:, ACTING : ACTING + 1] * (next_memory - memory)
        outputs.append(features.unflatten(0, (window_count, -1)))
    return torch.stack(outputs, 1).flatten(0, 1)

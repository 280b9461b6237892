"""Transfers the weights of an algorithm's networks, by the class of each network and not of the algorithm.

New inputs get zero weights. A new continuous action is 0. A new discrete action gets the mean output of its branch, so
it is explored but not greedy, and the actions of a new branch get equal outputs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unigym.nets.actors import DeterministicActor, GaussianActor, SquashedActor
from unigym.nets.critics import Critics, QNetwork, ValueNetwork
from unigym.nets.encoder import Encoder
from unigym.nets.optimizer import Adam, Target
from unigym.nets.team_critic import TeamCritic
from unigym.nets.tokens import TokenActor
from unigym.nets.transfer.copier import TensorCopier
from unigym.nets.transfer.correspondence import Correspondence
from unigym.nets.transfer.encoders import EncoderTransfer
from unigym.nets.transfer.index_map import NEW, IndexMap

_MLP_ACTORS = GaussianActor, SquashedActor, DeterministicActor
_FLAG_COUNT = 3  # the last inputs of a `TeamCritic`


def _map_padded_actions(correspondence: Correspondence, extra_count: int = 0) -> IndexMap:
    """Return the map of the layout of `Branches`, with `extra_count` more entries after each branch."""
    width, saved_width = (max(spec.branches, default=1) for spec in (correspondence.current, correspondence.saved))
    blocks, saved_size = [], saved_width + extra_count
    for source, actions in zip(correspondence.branches.sources, correspondence.actions):
        padding = [index if actions.saved_size <= index < saved_width else NEW for index in range(actions.size, width)]
        blocks.append((source, IndexMap((*actions.sources, *padding, *range(saved_width, saved_size)), saved_size)))
    return IndexMap.join_blocks(blocks, dict.fromkeys(range(correspondence.branches.saved_size), saved_size))


def _create_action_matrix(correspondence: Correspondence, extra_count: int = 0) -> Tensor:
    """Return the matrix, (saved outputs, outputs), that fills each new output with a mean of kept ones."""
    index_map = _map_padded_actions(correspondence, extra_count)
    matrix = torch.eye(index_map.saved_size, index_map.saved_size + 1)[:, list(index_map.sources)]
    if not (branch_count := correspondence.branches.size):
        return matrix
    branches = matrix.unflatten(1, (branch_count, -1))
    means = [
        branch[:, : actions.size].sum(1, keepdim=True) / max(actions.size - actions.new_count, 1)
        for branch, actions in zip(branches.unbind(1), correspondence.actions)
    ]
    kept_count = max(branch_count - correspondence.branches.new_count, 1)
    overall_mean = torch.stack(means).sum(0) / kept_count
    extra_mean = branches[:, :, branches.shape[2] - extra_count :].sum(1) / kept_count
    for branch, mean, source in zip(branches.unbind(1), means, correspondence.branches.sources):
        branch[:, branch.sum(0) == 0] = overall_mean if source == NEW else mean
        if source == NEW and extra_count:
            branch[:, -extra_count:] = extra_mean
    return matrix


class NetworkTransfer:
    """Writes one behavior's saved networks into its current ones, which may belong to another algorithm.

    A tensor that has no source of a suitable shape keeps its initial value, and is not in `copier.written`.
    """

    def __init__(self, correspondence: Correspondence) -> None:
        self.correspondence, self.copier = correspondence, TensorCopier()
        self.features = IndexMap((), 0)

    @torch.no_grad()
    def transfer_encoder(self, encoder: Encoder, saved: Encoder) -> None:
        if type(encoder) is type(saved):
            self.features = EncoderTransfer(encoder, saved, self.correspondence, self.copier).features

    @torch.no_grad()
    def transfer_algorithm(self, algorithm: Any, saved: Any) -> None:
        """Transfer all but the optimizers, whose flat moments have another layout. `saved` must be on the CPU."""
        self.transfer_encoder(algorithm.encoder, saved.encoder)
        features = self.features
        for name, module in algorithm.named_children():
            saved_module = getattr(saved, name, None)
            if isinstance(module, Adam | Target) or module is algorithm.encoder:
                continue
            if isinstance(module, Encoder):
                self.transfer_encoder(module, saved_module or saved.encoder)
            elif saved_module is not None and type(module) is type(saved_module):
                reads_actor = isinstance(module, ValueNetwork) and getattr(algorithm.settings, "shared_critic", False)
                if not (reads_actor and len(algorithm.actor.body)):
                    self._map_network(module, saved_module)
                self.copier.copy_modules(module, saved_module, [features])
        saved_state = saved.state_dict()
        for name, tensor in algorithm.state_dict(keep_vars=True).items():
            if "." not in name and name in saved_state and saved_state[name].shape == tensor.shape:
                self.copier.write_tensor(tensor, saved_state[name])

    def map_team_inputs(self) -> IndexMap:
        """Return the map of this behavior's inputs to a `TeamCritic`."""
        actions = self.correspondence.continuous, _map_padded_actions(self.correspondence)
        return IndexMap.concatenate([self.features, *actions, IndexMap.create_identity(_FLAG_COUNT)])

    def _map_network(self, module: Any, saved: Any) -> None:
        copier, correspondence = self.copier, self.correspondence
        if isinstance(module, QNetwork):
            copier.map_inputs(module.net[0], saved.net[0], self.features)
            matrix = _create_action_matrix(correspondence, int(module.settings.dueling)).contiguous()
            copier.mix_outputs(module.net[-1], saved.net[-1], torch.kron(matrix, torch.eye(module.atom_count)))
        elif isinstance(module, Critics):
            self._map_critics(module, saved)
        elif isinstance(module, ValueNetwork):
            copier.map_inputs(module[0], saved[0], self.features)
        elif isinstance(module, _MLP_ACTORS) and not isinstance(module, TokenActor):  # which acts per token
            self._map_actor(module, saved)

    def _map_actor(self, actor: Any, saved: Any) -> None:
        copier, continuous = self.copier, self.correspondence.continuous
        if has_body := len(actor.body) and len(saved.body):
            copier.map_inputs(actor.body[0], saved.body[0], self.features)
        for name in ("mean", "log_std_head", "logits"):
            if (head := getattr(actor, name, None)) is None:
                continue
            if not has_body:
                copier.map_inputs(head, getattr(saved, name), self.features)
            if name == "logits":
                copier.mix_outputs(head, saved.logits, _create_action_matrix(self.correspondence))
            else:
                copier.map_outputs(head, getattr(saved, name), continuous)
        if hasattr(actor, "log_std"):
            copier.map_axis(actor.log_std, saved.log_std, 0, continuous, keep_new=True)

    def _map_critics(self, critics: Any, saved: Any) -> None:
        copier, weight, continuous = self.copier, critics.net[0].weight, self.correspondence.continuous
        copier.map_inputs(critics.net[0], saved.net[0], IndexMap.concatenate([self.features, continuous]))
        source = copier.get_source(weight, saved.net[0].weight).clone()
        source[:, source.shape[1] - continuous.size :] *= saved.action_gain / critics.action_gain
        copier.set_source(weight, source)
        matrix = torch.block_diag(_create_action_matrix(self.correspondence), torch.ones(1, 1))  # the state value
        copier.mix_outputs(critics.net[-1], saved.net[-1], torch.kron(torch.eye(critics.quantile_count or 1), matrix))


@torch.no_grad()
def transfer_team_critics(algorithm: nn.Module, saved: nn.Module, roles: Sequence[NetworkTransfer]) -> bool:
    """Transfer what a centralized algorithm holds besides its members' policies, and return whether all of it fits."""
    copier, saved_modules, is_complete = TensorCopier(), dict(saved.named_modules()), True
    for name, module in algorithm.named_modules():
        if isinstance(module, TeamCritic) and isinstance(saved_critic := saved_modules.get(name), TeamCritic):
            for layer, saved_layer, role in zip(module.embed, saved_critic.embed, roles):
                copier.map_inputs(layer, saved_layer, role.map_team_inputs())
    for name, module in algorithm.named_children():
        if not isinstance(module, Adam | Target) and name != "actors":
            path = "encoder.state" if name == "encoder" else name
            copier.copy_modules(part := algorithm.get_submodule(path), saved_modules.get(path, nn.Module()))
            is_complete &= copier.written.issuperset(part.parameters())
    return is_complete


def reset_targets(algorithm: nn.Module) -> None:
    """Make each target network a copy of its online network."""
    for module in algorithm.modules():
        if isinstance(module, Target):
            module.follow(tau=1)

"""Copies tensors into a network, and records which ones it has written."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unigym.nets.layers import Dense
from unigym.nets.transfer.index_map import NEW, IndexMap


def _pair_parameters(layer: nn.Module, saved_layer: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """Pair the parameters that the two layers have in common, by name."""
    saved = dict(saved_layer.named_parameters())
    return [(tensor, saved[name]) for name, tensor in layer.named_parameters() if name in saved]


class TensorCopier:
    """Rearrangements apply to copies of the saved tensors, which `copy_modules` then writes where the shapes match."""

    def __init__(self) -> None:
        self._sources: dict[Tensor, Tensor] = {}  # by destination
        self.written: set[Tensor] = set()

    def get_source(self, tensor: Tensor, saved: Tensor) -> Tensor:
        """Return `saved` with the rearrangements so far."""
        return self._sources.get(tensor, saved)

    def set_source(self, tensor: Tensor, source: Tensor) -> None:
        self._sources[tensor] = source

    def map_axis(
        self, tensor: Tensor, saved: Tensor, axis: int, index_map: IndexMap, *, keep_new: bool = False
    ) -> None:
        """Rearrange one axis, if it has the sizes of `index_map`. New entries are 0, or with `keep_new`, unchanged."""
        source = self.get_source(tensor, saved)
        if index_map.is_identity or (tensor.shape[axis], source.shape[axis]) != (index_map.size, index_map.saved_size):
            return
        source, indices = source.movedim(axis, -1), torch.tensor(index_map.sources, dtype=torch.int64)
        source = nn.functional.pad(source, (0, 1))[..., indices]  # `NEW` selects the padding
        if keep_new:
            source = torch.where(indices == NEW, tensor.movedim(axis, -1).cpu(), source)
        self.set_source(tensor, source.movedim(-1, axis))

    def map_inputs(self, layer: nn.Module | None, saved_layer: nn.Module | None, index_map: IndexMap) -> None:
        """Rearrange the inputs of a `Dense`, linear or convolutional layer. New inputs get zero weights."""
        if layer is None or saved_layer is None:
            return
        saved = dict(saved_layer.named_parameters(recurse=False))
        for name, tensor in layer.named_parameters(recurse=False):
            if name.startswith("weight") and name in saved and tensor.dim() == saved[name].dim() > 1:
                self.map_axis(tensor, saved[name], -2 if isinstance(layer, Dense) else 1, index_map)

    def map_outputs(self, layer: nn.Module, saved_layer: nn.Module, index_map: IndexMap) -> None:
        """Rearrange the outputs of a `Dense` layer. New outputs are 0."""
        for tensor, saved in _pair_parameters(layer, saved_layer):
            self.map_axis(tensor, saved, -1, index_map)

    def mix_outputs(self, layer: nn.Module, saved_layer: nn.Module, matrix: Tensor) -> None:
        """Make a `Dense` layer's outputs the saved ones times `matrix`, (saved outputs, outputs)."""
        for tensor, saved in _pair_parameters(layer, saved_layer):
            if (saved.shape[-1], tensor.shape[-1]) == matrix.shape:
                self.set_source(tensor, self.get_source(tensor, saved) @ matrix)

    def copy_modules(self, module: nn.Module, saved_module: nn.Module, candidates: Sequence[IndexMap] = ()) -> None:
        """Write each parameter and buffer of `module` that has a source of its shape.

        Args:
            candidates: For layers that nothing has rearranged, such as a user's. One applies to an axis whose size
                has changed in the same way.
        """
        saved_state = saved_module.state_dict(keep_vars=True)
        for name, tensor in module.state_dict(keep_vars=True).items():
            saved = saved_state.get(name)
            if tensor in self.written or saved is None or saved.dim() != tensor.dim():
                continue
            for axis in range(tensor.dim()):
                for index_map in candidates:
                    if self.get_source(tensor, saved).shape[axis] != tensor.shape[axis]:
                        self.map_axis(tensor, saved, axis, index_map)
            if (source := self.get_source(tensor, saved)).shape == tensor.shape:
                self.write_tensor(tensor, source)

    def write_tensor(self, tensor: Tensor, source: Tensor) -> None:
        tensor.copy_(source)
        self.written.add(tensor)

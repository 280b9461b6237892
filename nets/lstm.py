"""An LSTM over windows of consecutive rows."""

import torch
from torch import Tensor, nn


class LSTM(nn.Module):
    """Its `memory`, (agents or windows, memory_size), is the concatenation of the hidden state and the cell state."""

    def __init__(self, input_size: int, memory_size: int, *, has_hidden_layer: bool = True) -> None:
        super().__init__()
        self.size = size = memory_size // 2
        layers = [nn.Linear(input_size, size), nn.ReLU()] if has_hidden_layer else []
        self.input_projection = nn.Sequential(*layers, nn.Linear(size if layers else input_size, 4 * size))
        self.hidden_projection = nn.Linear(size, 4 * size, bias=False)

    def step(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the next `memory` for one decision per agent."""
        hidden, cell = self._apply_cell(self.input_projection(x), memory[:, : self.size], memory[:, self.size :])
        return hidden, torch.cat([hidden, cell], 1)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        """Unroll the windows in `x`, (windows * length, input_size), each from its row of `memory`."""
        hidden, cell = memory.chunk(2, 1)
        outputs = []
        for gates in self.input_projection(x).unflatten(0, (len(memory), -1)).unbind(1):
            hidden, cell = self._apply_cell(gates, hidden, cell)
            outputs.append(hidden)
        return torch.stack(outputs, 1).flatten(0, 1)

    def _apply_cell(self, gates: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        gates = gates + self.hidden_projection(hidden)
        input_gate, forget_gate, output_gate, cell_candidate = gates.split(self.size, 1)
        cell = (forget_gate + 1).sigmoid() * cell + input_gate.sigmoid() * cell_candidate.tanh()  # forget bias of 1
        return output_gate.sigmoid() * cell.tanh(), cell

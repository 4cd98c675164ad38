"""LSTMs along a sequence or a tree of each image's boxes. They take padded tensors [G, L, *], and need no lengths.

In a tree, every position comes after its parent. The position L stands for a missing parent or child.
"""

import torch
from torch import Tensor, nn

from sgp.batch import Packing
from sgp.graph import UNKNOWN
from sgp.models.layers.padding import sorting_rows, to_packed, to_padded


class BiLSTM(nn.Module):
    """Reads each image's rows forwards and backwards, and maps the two states to `width`."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.forwards, self.backwards = (nn.LSTM(inputs, width, batch_first=True) for _ in range(2))
        self.output = nn.Linear(2 * width, width)

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """[N, width] from packed rows [N, *]."""

        def read(lstm: nn.Module, rows: Tensor) -> Tensor:
            # In fp32: not every CPU has an LSTM kernel for bf16, and CUDA's autocast would choose fp16.
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                return to_packed(lstm(to_padded(rows.to(self.output.weight.dtype), packing)[0])[0], packing)

        flip = sorting_rows(-packing.node_index, packing)  # so that the padding comes last in both directions
        return self.output(torch.cat([read(self.forwards, rows), read(self.backwards, rows[flip])[flip]], dim=1))


class TreeLSTMCell(nn.Module):
    """The N-ary cell of Tai et al. (2015), with a forget gate for each branch. With one branch it is an LSTM's."""

    def __init__(self, inputs: int, width: int, branches: int) -> None:
        super().__init__()
        self.width = width
        self.input = nn.Linear(inputs, (3 + branches) * width)
        self.hidden = nn.Linear(branches * width, (3 + branches) * width, bias=False)

    def forward(self, projected: Tensor, states: Tensor) -> Tensor:
        """The state (h, c) [G, 2 D], from `self.input` of the inputs and the branches' states [G, branches, 2 D]."""
        h, c = states.chunk(2, dim=2)
        gates = (projected + self.hidden(h.flatten(1))).unflatten(1, (-1, self.width))
        update, gates = gates.split([1, gates.shape[1] - 1], dim=1)
        output, weights = gates.sigmoid().split([1, gates.shape[1] - 1], dim=1)
        c = (weights * torch.cat([update.tanh(), c], dim=1)).sum(1)
        return torch.cat([output[:, 0] * c.tanh(), c], dim=1)

    def empty_states(self, x: Tensor) -> Tensor:
        """[G, L + 1, 2 D] zeros for inputs [G, L, *]."""
        return self.input.weight.new_zeros(len(x), x.shape[1] + 1, 2 * self.width)

    def along(self, x: Tensor, branches: Tensor, positions: range) -> Tensor:
        """h [G, L, D], visiting `positions` in turn. Each reads the states at its `branches` [G, L, branches]."""
        projected, states = self.input(x).unbind(1), self.empty_states(x)
        images = torch.arange(len(x), device=x.device)[:, None]
        for t in positions:
            states[:, t] = self(projected[t], states[images, branches[:, t]])
        return states[:, :-1, : self.width]


class BiTreeLSTM(nn.Module):
    """One pass from the root of a binary tree to its leaves, and one from the leaves to the root."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.down, self.up = TreeLSTMCell(inputs, width, 1), TreeLSTMCell(inputs, width, 2)
        self.output = nn.Linear(2 * width, width)

    def forward(self, x: Tensor, parent: Tensor, children: Tensor) -> Tensor:
        """[G, L, width] from x [G, L, *], and each position's parent [G, L] and two children [G, L, 2]."""
        positions = range(x.shape[1])
        down, up = self.down.along(x, parent[..., None], positions), self.up.along(x, children, positions[::-1])
        return self.output(torch.cat([down, up], dim=2))


class LabelDecoder(nn.Module):
    """Labels one box after another. Each reads the state and the label of its parent: in a sequence, the box before."""

    def __init__(self, inputs: int, width: int, num_labels: int, dropout: float) -> None:
        super().__init__()
        self.cell = TreeLSTMCell(inputs, width, 1)
        self.embedding = nn.Embedding(num_labels + 1, 4 * width)  # the last row starts a sequence
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.output = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, num_labels))

    def forward(self, x: Tensor, parent: Tensor, logits: Tensor, known: Tensor) -> Tensor:
        """`logits` [G, L, C] with its corrections. A `known` label [G, L] is passed on in place of the likeliest."""
        projected, states = self.cell.input(x).unbind(1), self.cell.empty_states(x)
        images, corrected = torch.arange(len(x), device=x.device), []
        labels = known.new_full(states.shape[:2], self.embedding.num_embeddings - 1)
        for t, before in enumerate(logits.unbind(1)):
            source = images, parent[:, t]
            states[:, t] = state = self.cell(projected[t] + self.embedding(labels[source]), states[source][:, None])
            corrected.append(before + self.output(state[:, : self.cell.width]))
            labels[:, t] = torch.where(known[:, t] == UNKNOWN, corrected[t].argmax(1), known[:, t])
        return torch.stack(corrected, dim=1)

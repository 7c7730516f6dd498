"""Sequence encoders and attention over ragged sequences.

Both take a table of distinct items and the table index of each sequence element, so that per-item computation is not
repeated for duplicates.
"""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional

from .packing import compute_offsets, compute_segment_softmax, compute_weighted_sums, concatenate_ranges


class Attention(nn.Module):
    """An attention scorer: tanh and a context vector in the DANN paper, ReLU and a dense layer in MHAN."""

    def __init__(self, input_size: int, hidden_size: int, tanh: bool) -> None:
        super().__init__()
        self.hidden = nn.Linear(input_size, hidden_size)
        self.activation = nn.Tanh() if tanh else nn.ReLU()
        self.context = nn.Linear(hidden_size, 1, bias=not tanh)

    def forward(self, states: Tensor) -> Tensor:
        """Return the unnormalized scores, `(len(states), 1)`."""
        return self.context(self.activation(self.hidden(states)))


class Dense(nn.Module):
    """The parameters of a position-wise ReLU layer."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.inputs = nn.Linear(input_size, hidden_size)
        self.output_size = hidden_size


class Gru(nn.Module):
    """The unidirectional or bidirectional `torch.nn.GRU` recurrence, on input products computed per distinct item."""

    def __init__(self, input_size: int, hidden_size: int, direction_count: int) -> None:
        super().__init__()
        self.inputs = nn.Linear(input_size, direction_count * 3 * hidden_size)
        self.weight = nn.Parameter(torch.empty(direction_count, hidden_size, 3 * hidden_size))
        self.bias = nn.Parameter(torch.empty(direction_count, 1, 3 * hidden_size))
        self.output_size = direction_count * hidden_size

    def reset_parameters(self) -> None:
        """Initialize the recurrent weights and biases uniformly."""
        bound = self.weight.shape[1] ** -0.5
        nn.init.uniform_(self.weight, -bound, bound)
        nn.init.uniform_(self.bias, -bound, bound)

    @property
    def is_fused(self) -> bool:
        """Whether torch's fused kernel runs the recurrence. On a GPU, a Python loop has kernel launch overhead."""
        return not self.weight.is_cpu

    def project_items(self, items: Tensor) -> Tensor:
        """Return the input products, or `items` unchanged if the fused kernel computes them."""
        return items if self.is_fused else self.inputs(items)

    def forward(self, table: Tensor, indices: Tensor, lengths: Tensor) -> Tensor:
        """Return the hidden states, `(len(indices), output_size)`.

        Sequences run in parallel, sorted by descending length, and leave the batch when they end.
        """
        if not len(indices):
            return table.new_zeros(0, self.output_size)
        sorted_lengths, order = lengths.sort(descending=True, stable=True)
        batch_sizes = len(lengths) - lengths.bincount().cumsum(0)[:-1]  # active sequences per time step
        time_steps, ranks = (
            torch.repeat_interleave(batch_sizes),
            concatenate_ranges(torch.zeros_like(batch_sizes), batch_sizes),
        )
        starts = compute_offsets(lengths)[order][ranks]
        forward_order, backward_order = starts + time_steps, starts + sorted_lengths[ranks] - 1 - time_steps
        if self.is_fused:
            states = self.compute_fused_states(table.index_select(0, indices[forward_order]), batch_sizes.cpu())
            return torch.empty_like(states).index_copy(0, forward_order, states)
        return self.compute_looped_states(
            table, indices, torch.stack([forward_order, backward_order])[: len(self.weight)], batch_sizes
        )

    def compute_fused_states(self, packed_items: Tensor, batch_sizes: Tensor) -> Tensor:
        """Return the hidden states of items in `PackedSequence` layout, using the kernel of `torch.nn.GRU`."""
        direction_count, hidden_size, _ = self.weight.shape
        input_weights, input_biases = self.inputs.weight.chunk(direction_count), self.inputs.bias.chunk(direction_count)
        weights = []
        for direction in range(direction_count):
            weights += [
                input_weights[direction],
                self.weight[direction].T.contiguous(),
                input_biases[direction],
                self.bias[direction, 0],
            ]
        initial_state = self.weight.new_zeros(direction_count, int(batch_sizes[0]), hidden_size)
        layer_count, dropout, needs_backward = 1, 0.0, torch.is_grad_enabled()
        # cuDNN warns that it copies the weights into contiguous memory, which is negligible at these sizes.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            states, _ = torch.gru(
                packed_items.to(initial_state),
                batch_sizes,
                initial_state,
                weights,
                True,
                layer_count,
                dropout,
                needs_backward,
                direction_count == 2,
            )
        return states

    def compute_looped_states(
        self, products: Tensor, indices: Tensor, item_order: Tensor, batch_sizes: Tensor
    ) -> Tensor:
        """Return the hidden states. `item_order` lists each direction's items by time step."""
        direction_count, hidden_size, _ = self.weight.shape
        direction_indices = torch.arange(direction_count, device=indices.device)[:, None]
        gathered = products.view(-1, 3 * hidden_size).index_select(
            0, (indices[item_order] * direction_count + direction_indices).flatten()
        )

        state, states = self.weight.new_zeros(direction_count, int(batch_sizes[0]), hidden_size), []
        for step in gathered.view(direction_count, -1, 3 * hidden_size).split(batch_sizes.tolist(), 1):
            state = state[:, : step.shape[1]]
            gates, candidate = step.split([2 * hidden_size, hidden_size], -1)
            hidden_gates, hidden_candidate = torch.baddbmm(self.bias, state, self.weight).split(
                [2 * hidden_size, hidden_size], -1
            )
            reset, update = (gates + hidden_gates).sigmoid_().chunk(2, -1)
            candidate = torch.addcmul(candidate, reset, hidden_candidate).tanh_()
            state = torch.lerp(candidate.to(state.dtype), state, update.to(state.dtype))
            states.append(state)

        state_indices = torch.empty(item_order.numel(), dtype=torch.long, device=indices.device)
        state_indices[(item_order * direction_count + direction_indices).flatten()] = torch.arange(
            item_order.numel(), device=indices.device
        )
        return torch.cat(states, 1).view(-1, hidden_size).index_select(0, state_indices).view(len(indices), -1)


def make_encoder(layer: str, input_size: int, hidden_size: int) -> Dense | Gru:
    """Create the encoder of one level. `layer` is `dense`, `gru` or `bigru`."""
    return Dense(input_size, hidden_size) if layer == "dense" else Gru(input_size, hidden_size, 1 + (layer == "bigru"))


class Level:
    """An encoder with attention pooling, or mean pooling if `attention` is `None`.

    It is not an `nn.Module`, because levels may share their parameters.
    """

    def __init__(self, encoder: Dense | Gru, attention: Attention | None) -> None:
        self.encoder, self.attention = encoder, attention

    def parameters(self) -> list[Tensor]:
        """Return the parameters of the encoder and the attention."""
        return [*self.encoder.parameters(), *(self.attention.parameters() if self.attention else [])]

    def compute_attention_scores(self, states: Tensor) -> Tensor:
        """Return the scores, `(len(states), 1)`. Without attention they are 0, which gives mean pooling."""
        return self.attention(states) if self.attention else states.new_zeros(len(states), 1)

    def project_items(self, items: Tensor) -> Tensor:
        """Compute the context-independent values of each item: for a dense encoder, its state and attention score."""
        if isinstance(self.encoder, Gru):
            return self.encoder.project_items(items)
        states = functional.relu(self.encoder.inputs(items))
        return torch.cat([states, self.compute_attention_scores(states)], 1)

    def pool(self, table: Tensor, indices: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Pool sequences of `project_items` rows.

        Returns:
            The sequence vectors, `(len(lengths), output_size)`, and the attention weights, `(len(indices),)`.
        """
        if isinstance(self.encoder, Gru):
            table, indices = self.encoder(table, indices, lengths), torch.arange(len(indices), device=indices.device)
            scores = self.compute_attention_scores(table)[:, 0]
        else:
            scores = table[:, -1].index_select(0, indices)
        weights = compute_segment_softmax(scores, torch.repeat_interleave(lengths), len(lengths))
        return compute_weighted_sums(table.float(), indices, lengths, weights)[:, : self.encoder.output_size], weights

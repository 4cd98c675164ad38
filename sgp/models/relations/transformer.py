"""The Transformer of Tang's Scene Graph Benchmark: Neural Motifs with self-attention in place of its LSTMs."""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Packing, Targets
from sgp.errors import SgpError
from sgp.models.base import Parts
from sgp.models.layers.heads import UnionGate
from sgp.models.layers.padding import to_packed, to_padded
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel
from sgp.settings import Fraction


class Transformer(TwoStageModel):
    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
        heads: PositiveInt,
        object_layers: PositiveInt,
        edge_layers: PositiveInt,
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        if width % heads:
            raise SgpError(f"model.width={width} must be a multiple of model.heads={heads}")
        self.object_context = SelfAttention(self.box_encoder.width, width, heads, object_layers)
        self.labels = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.num_labels))
        self.edge_context = SelfAttention(width + self.box_encoder.width, width, heads, edge_layers)
        self.predicates = UnionGate(width, self.pair_encoder.width, 2 * width, self.num_predicates, dropout)
        self.of_subject, self.of_object = (nn.Linear(width, self.num_predicates, bias=False) for _ in range(2))

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        packing = batch.packing
        c_i = self.object_context(inputs.x_i, packing)
        entities = self.entities(batch, inputs.label_logits + self.labels(c_i))
        d_i = self.edge_context(torch.cat([c_i, self.box_encoder(batch, entities.argmax(1))], dim=1), packing)
        from_context = self.of_subject(d_i)[packing.subject] + self.of_object(d_i)[packing.object]
        return Outputs(entities, self.predicates(d_i, inputs.x_ij, packing) + from_context)


class SelfAttention(nn.Module):
    """Encoder layers over each image's boxes. There is no positional encoding, so their order does not matter."""

    def __init__(self, inputs: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.input = nn.Linear(inputs, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, heads, 2 * width, batch_first=True) for _ in range(layers)
        )

    def forward(self, rows: Tensor, packing: Packing) -> Tensor:
        """[N, width] from [N, *]."""
        sequences, padding = to_padded(self.input(rows), packing)
        for layer in self.layers:
            sequences = layer(sequences, src_key_padding_mask=padding)
        return to_packed(sequences, packing)

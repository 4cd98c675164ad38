"""Neural Motifs (Zellers et al., 2018): LSTMs read an image's boxes in a fixed order.

A bidirectional LSTM gives the object context c_i, a decoder labels the boxes one after another, and a second
bidirectional LSTM over c_i and those labels gives the edge context d_i.
"""

from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from sgp.batch import Batch, Targets
from sgp.graph import UNKNOWN
from sgp.models.base import Parts
from sgp.models.layers.heads import UnionGate
from sgp.models.layers.padding import sorting_rows, to_packed, to_padded
from sgp.models.layers.recurrent import BiLSTM, LabelDecoder
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel
from sgp.settings import Fraction


class NeuralMotifs(TwoStageModel):
    permutation_invariant = False  # boxes that tie in the sort key are read in the order given

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
        order: Literal["left_to_right", "size", "confidence", "given"],
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        self.order = order
        self.object_context = BiLSTM(self.box_encoder.width, width)
        self.decoder = LabelDecoder(width, width, self.num_labels, dropout) if parts.feature_dim else None
        self.edge_context = BiLSTM(width + self.box_encoder.width, width)
        self.predicates = UnionGate(width, self.pair_encoder.width, 2 * width, self.num_predicates, dropout)

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        """Training uses teacher forcing: the decoder, the edge context and the frequency bias get the true labels."""
        packing, rows = batch.packing, sorting_rows(self.sort_keys(batch, inputs), batch.packing)
        unsort, known = rows.argsort(), (batch if targets is None else batch.with_labels(targets.labels)).labels
        c_i, logits = self.object_context(inputs.x_i[rows], packing), inputs.label_logits
        if self.decoder is not None:
            c, before, fed = (to_padded(each, packing)[0] for each in (c_i, logits[rows], known[rows]))
            previous = torch.arange(-1, packing.max_nodes - 1, device=rows.device) % (packing.max_nodes + 1)
            logits = to_packed(self.decoder(c, previous.expand_as(fed), before, fed), packing)[unsort]
        entities = self.entities(batch, logits)
        labels = torch.where(known == UNKNOWN, entities.argmax(1), known)
        d_i = self.edge_context(torch.cat([c_i, self.box_encoder(batch, labels)[rows]], dim=1), packing)[unsort]
        return Outputs(entities, self.predicates(d_i, inputs.x_ij, packing), labels=labels)

    def sort_keys(self, batch: Batch, inputs: Inputs) -> Tensor:
        """[N] the lowest is read first."""
        x1, y1, x2, y2 = batch.boxes.unbind(1)
        return {
            "left_to_right": x1 + x2,
            "size": (x1 - x2) * (y2 - y1),
            "confidence": -inputs.probabilities.amax(1),
            "given": batch.packing.node_index,
        }[self.order]

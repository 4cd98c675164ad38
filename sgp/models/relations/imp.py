"""Iterative message passing (Xu et al., 2017): a GRU for the boxes and one for the pairs exchange gated messages.

m_i  = sum over j of sigmoid(v_1 [h_i, h_ij]) h_ij + sum over j of sigmoid(v_2 [h_i, h_ji]) h_ji
m_ij = sigmoid(w_1 [h_i, h_ij]) h_i + sigmoid(w_2 [h_j, h_ij]) h_j
"""

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Targets, Topology
from sgp.models.base import Parts
from sgp.models.layers.scatter import sum_by
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel
from sgp.settings import Fraction


class IterativeMessagePassing(TwoStageModel):
    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
        iterations: NonNegativeInt,
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        self.iterations = iterations
        self.node_input = nn.Linear(self.box_encoder.width, width)
        self.edge_input = nn.Sequential(nn.Linear(self.pair_encoder.width, width), nn.ReLU())
        self.node_gru, self.edge_gru = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.node_gates, self.edge_gates = nn.Linear(width, 4), nn.Linear(width, 4, bias=False)  # v_1, w_1, v_2, w_2
        self.labels = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.num_labels))
        self.predicates = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, self.num_predicates))

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        h_i, h_ij = self.node_gru(self.node_input(inputs.x_i)), self.edge_gru(self.edge_input(inputs.x_ij))
        for _ in range(self.iterations):
            m_i, m_ij = self.messages(h_i, h_ij, batch.packing)
            h_i, h_ij = self.node_gru(m_i, h_i), self.edge_gru(m_ij, h_ij)
        return Outputs(self.entities(batch, inputs.label_logits + self.labels(h_i)), self.predicates(h_ij))

    def messages(self, h_i: Tensor, h_ij: Tensor, graph: Topology) -> tuple[Tensor, Tensor]:
        """m_i [N, D] and m_ij [P, D]."""
        of_subject, of_object = self.node_gates(h_i).chunk(2, dim=1)
        of_nodes = torch.cat([of_subject[graph.subject], of_object[graph.object]], dim=1)
        outbound, subject, inbound, object_ = (of_nodes + self.edge_gates(h_ij)).sigmoid().split(1, dim=1)
        m_i = sum_by(outbound * h_ij, graph.subject, len(h_i)) + sum_by(inbound * h_ij, graph.object, len(h_i))
        return m_i, subject * h_i.index_select(0, graph.subject) + object_ * h_i.index_select(0, graph.object)

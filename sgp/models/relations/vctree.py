"""VCTree (Tang et al., 2019): Neural Motifs along a tree that is built for each image.

A network scores how related each two boxes are. The maximum spanning tree of those scores becomes a binary tree, whose
left branches lead to a first child and whose right branches to the next sibling. Bidirectional TreeLSTMs run on that.
"""

from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Packing, Targets
from sgp.models.base import Parts
from sgp.models.layers.heads import UnionGate
from sgp.models.layers.padding import box_counts, sorting_rows, to_matrices, to_packed, to_padded
from sgp.models.layers.pair_linear import PairLinear
from sgp.models.layers.recurrent import BiTreeLSTM, LabelDecoder
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel, is_related, relatedness_loss
from sgp.settings import Fraction


@dataclass(frozen=True)
class Trees:
    """A binary tree for each image. Its nodes are numbered as they joined it, and the number L means none."""

    number: Tensor  # [G, L] of each box
    parent: Tensor  # [G, L] of each node
    children: Tensor  # [G, L, 2] left and right


class VCTree(TwoStageModel):
    permutation_invariant = False  # boxes whose scores tie join the tree in the order given

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        node_width, edge_width = self.box_encoder.width, self.pair_encoder.width
        self.score_input = PairLinear(node_width, edge_width, node_width, label_width)
        self.score = nn.Sequential(nn.ReLU(), nn.Linear(label_width, 1))
        self.object_context = BiTreeLSTM(node_width, width)
        self.decoder = LabelDecoder(width, width, self.num_labels, dropout) if parts.feature_dim else None
        self.edge_context = BiTreeLSTM(width + node_width, width)
        self.predicates = UnionGate(width, edge_width, 2 * width, self.num_predicates, dropout)

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        packing, relatedness = batch.packing, self.relatedness(inputs, batch.packing)
        trees = spanning_trees(to_matrices(relatedness.detach().float().sigmoid(), packing, 0), box_counts(packing))
        rows = sorting_rows(to_packed(trees.number, packing), packing)
        unsort = rows.argsort()

        def in_tree_order(values: Tensor) -> Tensor:
            return to_padded(values[rows], packing)[0]

        c, logits = self.object_context(in_tree_order(inputs.x_i), trees.parent, trees.children), inputs.label_logits
        if self.decoder is not None:
            decoded = self.decoder(c, trees.parent, in_tree_order(logits), in_tree_order(batch.labels))
            logits = to_packed(decoded, packing)[unsort]
        entities = self.entities(batch, logits)
        labelled = torch.cat([c, in_tree_order(self.box_encoder(batch, entities.argmax(1)))], dim=2)
        d_i = to_packed(self.edge_context(labelled, trees.parent, trees.children), packing)[unsort]

        losses = {}
        if targets is not None:
            related = is_related(targets)
            losses["tree"] = relatedness_loss(relatedness, related | related[packing.reverse], targets)
        return Outputs(entities, self.predicates(d_i, inputs.x_ij, packing), losses)

    def relatedness(self, inputs: Inputs, packing: Packing) -> Tensor:
        """[P] the logits of the symmetric score matrix S. Its loss does not reach the encoders."""
        x_i = inputs.x_i.detach()
        directed = self.score(self.score_input(x_i, inputs.x_ij.detach(), x_i, packing))[:, 0]
        return (directed + directed[packing.reverse]) / 2


def spanning_trees(scores: Tensor, counts: Tensor) -> Trees:
    """Prim's algorithm on scores [G, L, L] from 0 to 1, for images with `counts` [G] boxes, all at once.

    The root is the box with the highest sum of scores.
    """
    length = scores.shape[1]
    images, positions = (torch.arange(size, device=scores.device) for size in scores.shape[:2])
    waiting = positions < counts[:, None]
    number, parent = (torch.full_like(waiting, length, dtype=torch.int64) for _ in range(2))
    last_child = number.new_full((len(images), length + 1), length)
    children = number.new_full((len(images), length + 1, 2), length)
    best, link = scores.sum(2), number.clone()  # each waiting box's best score, and the node that it is with
    for node in range(length):
        box, is_real = best.masked_fill(~waiting, -1).argmax(1), node < counts
        chosen = (positions == box[:, None]) & waiting
        number, waiting = number.masked_fill(chosen, node), waiting & ~chosen
        above = link[images, box].masked_fill(~is_real, length)
        sibling = last_child[images, above]
        has_sibling = (sibling < length) & is_real
        parent[:, node] = torch.where(has_sibling, sibling, above)
        children[images, parent[:, node], has_sibling.long()] = torch.full_like(box, node)
        last_child[images, above] = torch.full_like(box, node)
        closer = (scores[images, box] > best) | (node == 0)
        best, link = torch.where(closer, scores[images, box], best), link.masked_fill(closer, node)
    return Trees(number, parent, children[:, :length])

"""PE-Net (Zheng et al., 2023): a relation is matched to the nearest prototype of a predicate, in a space of words.

s = W_s t_s + g_s * h(x_s), and likewise o        a label's prototype, plus what is particular to this box
r = F(s, o) - g_p * h(x_u)                        F(s, o) = relu(s + o) - (s - o)^2
logit_k = cos(r, c_k) / tau                       c_k = W_p t_k is the prototype of predicate k
"""

import math

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import normalize

from sgp.batch import Batch, Targets
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Parts
from sgp.models.layers.encoders import EMBEDDING_SCALE, standardised
from sgp.models.layers.heads import mlp
from sgp.models.relations.two_stage import Inputs, Outputs, TwoStageModel
from sgp.settings import Fraction

# The authors' values.
TAU = 0.07  # at the start; it is learned
GAMMA_1, K_1 = 1.0, 10  # a relation's own prototype must be this much nearer than the mean of so many nearest others
GAMMA_2 = 7.0  # the least squared distance between two prototypes


class PENet(TwoStageModel):
    predicate_words: Tensor  # [R, W]

    def __init__(
        self,
        parts: Parts,
        *,
        width: PositiveInt,
        label_width: PositiveInt,
        dropout: Fraction,
        prior_weight: NonNegativeFloat,
        prototype_weight: NonNegativeFloat,
    ) -> None:
        super().__init__(parts, label_width, prior_weight)
        self.prototype_weight = prototype_weight
        self.register_buffer("predicate_words", torch.zeros(self.num_predicates, parts.word_width))
        self.predicate_embedding = nn.Parameter(torch.randn(self.num_predicates, label_width))
        self.word_embedding = nn.Linear(parts.word_width, label_width) if parts.word_width else None
        self.w_s, self.w_o, self.w_p = (mlp(label_width, width, width) for _ in range(3))
        self.subject, self.object = (Instance(self.box_encoder.width, width, dropout) for _ in range(2))
        self.relation = Instance(self.pair_encoder.width, width, dropout)
        self.project = nn.Sequential(nn.ReLU(), mlp(width, width, width))
        self.log_scale = nn.Parameter(torch.tensor([-math.log(TAU)]))

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        super().prepare(train, words)
        if words is not None:
            self.predicate_words.copy_(standardised(words.predicates))

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        entities = self.entities(batch, inputs.label_logits)
        t = self.box_encoder.embed(entities.argmax(1)) * (not batch.blank)
        s = self.subject(self.w_s(t), inputs.x_i).index_select(0, batch.packing.subject)
        o = self.object(self.w_o(t), inputs.x_i).index_select(0, batch.packing.object)
        r, c = self.project(self.relation((s + o).relu() - (s - o).square(), inputs.x_ij)), self.prototypes()
        logits = normalize(r, dim=1) @ normalize(c, dim=1).T * self.log_scale.exp()
        if targets is None:
            return Outputs(entities, logits)
        terms = prototype_losses(r, c, targets.predicates)
        return Outputs(entities, logits, {name: self.prototype_weight * term for name, term in terms.items()})

    def prototypes(self) -> Tensor:
        """c [R, D]"""
        t: Tensor = self.predicate_embedding
        if self.word_embedding is not None:
            t = EMBEDDING_SCALE * t + self.word_embedding(self.predicate_words)
        return self.project(self.w_p(t))


class Instance(nn.Module):
    """prototype + g * h(x), then a residual layer. For a relation, h learns the paper's minus sign."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.h, self.gate = mlp(inputs, width, width), nn.Linear(2 * width, width)
        self.residual = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, prototype: Tensor, x: Tensor) -> Tensor:
        h = self.h(x)
        instance = prototype + self.gate(torch.cat([prototype, h], dim=1)).sigmoid() * h
        return self.norm(instance + self.residual(instance))


def prototype_losses(r: Tensor, c: Tensor, soft_targets: Tensor) -> dict[str, Tensor]:
    """For relations r [P, D], prototypes c [R, D] and `soft_targets` [P, R].

    The authors add each term once to a mean over pairs. Our losses are sums, so each counts once for every pair.
    """
    r, c = r.to(soft_targets.dtype), c.to(soft_targets.dtype)
    weight, count = soft_targets.sum(1), len(c)
    g = _squared_distances(r, c)
    nearest = g.masked_fill(soft_targets > 0, torch.inf).topk(min(K_1, count - 1), largest=False).values
    is_other = nearest.isfinite()
    g_minus = nearest.masked_fill(~is_other, 0).sum(1) / is_other.sum(1).clamp(min=1)
    margin = ((g * soft_targets).sum(1) - g_minus + GAMMA_1).relu()

    unit, is_self = normalize(c, dim=1), torch.eye(count, dtype=torch.bool, device=c.device)
    d_minus = _squared_distances(c, c.detach()).masked_fill(is_self, torch.inf).amin(1)
    return {
        "prototype_margin": (margin * weight).sum(),
        "prototype_similarity": weight.sum() * (unit @ unit.detach().T).norm(dim=1).sum() / count**2,
        "prototype_distance": weight.sum() * (GAMMA_2 - d_minus).relu().mean(),
    }


def _squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return a.square().sum(1, keepdim=True) - 2 * a @ b.T + b.square().sum(1)

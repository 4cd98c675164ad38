"""What IMP, Graph R-CNN, Neural Motifs, the Transformer, VCTree and PE-Net have in common.

Their papers start from a detector's features and label distribution for each box. Here the baseline's label classifier
gives that distribution, and a model's context adds a correction to its logits.
"""

from dataclasses import dataclass, field

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, nll_loss

from sgp.batch import Batch, Scores, Targets, log_probabilities
from sgp.graph import UNKNOWN
from sgp.models.base import Model, Parts
from sgp.models.layers.encoders import BoxEncoder, PairEncoder
from sgp.models.layers.frequency_bias import FrequencyBias
from sgp.models.layers.heads import EntityHead, with_detector_evidence

ENTITY_WIDTH = 512  # of the label classifier's hidden layer, as in the baseline
ENTITY_DROPOUT = 0.4
FEATURE_DROPOUT = 0.5
PRIOR_SMOOTHING = 200


@dataclass(frozen=True)
class Inputs:
    """The first stage's output."""

    label_logits: Tensor  # [N, C] without context
    probabilities: Tensor  # [N, C] their softmax, or the given label; no gradient
    x_i: Tensor  # [N, *] a box's expected label embedding, geometry and features
    x_ij: Tensor  # [P, *] a pair's geometry and union features


@dataclass(frozen=True)
class Outputs:
    """The second stage's."""

    entities: Tensor  # [N, C] log-probabilities, from `TwoStageModel.entities`
    predicate_logits: Tensor  # [P, R] without the frequency bias
    losses: dict[str, Tensor] = field(default_factory=dict)  # auxiliary terms, if there were targets
    labels: Tensor | None = None  # [N] for the frequency bias; by default the likeliest


class TwoStageModel(Model):
    """Subclasses define `second_stage`."""

    builds_on = "backbone"

    def __init__(self, parts: Parts, label_width: int, prior_weight: float) -> None:
        super().__init__(parts)
        self.entity_head = EntityHead(parts, ENTITY_WIDTH, ENTITY_DROPOUT, FEATURE_DROPOUT)
        self.box_encoder = BoxEncoder(parts, label_width, FEATURE_DROPOUT)
        self.pair_encoder = PairEncoder(parts, label_width, FEATURE_DROPOUT)
        self.prior_weight, self.prior = prior_weight, FrequencyBias(parts.vocabulary, PRIOR_SMOOTHING)

    def second_stage(self, batch: Batch, inputs: Inputs, targets: Targets | None) -> Outputs:
        """`targets` is None except in `loss`."""
        raise NotImplementedError

    def first_stage(self, batch: Batch) -> Inputs:
        logits = self.entity_head.logits(batch)
        probabilities = batch.entity_scores(logits).detach().exp()
        return Inputs(logits, probabilities, self.box_encoder(batch, probabilities), self.pair_encoder(batch))

    def forward(self, batch: Batch) -> Scores:
        return self._scores(batch, self.second_stage(batch, self.first_stage(batch), None))

    def loss(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        inputs = self.first_stage(batch)
        outputs = self.second_stage(batch, inputs, targets)
        first = nll_loss(log_probabilities(inputs.label_logits), targets.labels, ignore_index=UNKNOWN, reduction="sum")
        return self.criterion(self._scores(batch, outputs), targets) | {"first_stage": first} | outputs.losses

    def entities(self, batch: Batch, logits: Tensor) -> Tensor:
        """[N, C] log-probabilities from the final label logits."""
        return batch.entity_scores(logits if self.training else with_detector_evidence(batch, logits))

    def _scores(self, batch: Batch, outputs: Outputs) -> Scores:
        labels = outputs.entities.argmax(1) if outputs.labels is None else outputs.labels
        prior = self.prior(labels[batch.packing.subject], labels[batch.packing.object])
        return Scores(outputs.entities, log_probabilities(outputs.predicate_logits + self.prior_weight * prior))


def relatedness_loss(logits: Tensor, related: Tensor, targets: Targets) -> Tensor:
    """The binary cross-entropy of `logits` [P] against `related` [P], summed over the pairs that are not padding."""
    weight = targets.predicates.sum(1)
    return binary_cross_entropy_with_logits(logits.to(weight.dtype), related.to(weight.dtype), weight, reduction="sum")


def is_related(targets: Targets) -> Tensor:
    """[P] whether each pair has an annotated predicate."""
    return targets.predicates[:, 1:].sum(1) > 0

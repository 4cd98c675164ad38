"""Visual relationship detection with language priors (Lu et al., 2016).

A predicate's score is the product of a visual module V, which reads the pair's union box, and a language module f,
which reads the word vectors of its two labels. Both are linear, and neither sees the rest of the image.
"""

from pydantic import PositiveInt
from torch import Tensor, nn

from sgp.batch import Batch, Scores, log_probabilities
from sgp.models.base import Model, Parts
from sgp.models.layers.encoders import LabelEncoder, PairEncoder
from sgp.models.layers.heads import EntityHead
from sgp.models.relations.two_stage import ENTITY_DROPOUT, ENTITY_WIDTH, FEATURE_DROPOUT


class LanguagePriors(Model):
    builds_on = "backbone"

    def __init__(self, parts: Parts, *, width: PositiveInt, language: bool) -> None:
        super().__init__(parts)
        self.entity_head = EntityHead(parts, ENTITY_WIDTH, ENTITY_DROPOUT, FEATURE_DROPOUT)
        self.pair_encoder = PairEncoder(parts, width, FEATURE_DROPOUT)
        self.visual = nn.Linear(self.pair_encoder.width, self.num_predicates)
        self.language = LanguageModule(parts, width) if language else None

    def forward(self, batch: Batch) -> Scores:
        entities = self.entity_head(batch)
        logits = self.visual(self.pair_encoder(batch))
        if self.language is not None:
            logits = logits + self.language(batch, entities.argmax(1))  # a sum of logits is a product of scores
        return Scores(entities, log_probabilities(logits))


class LanguageModule(LabelEncoder):
    """f = w_k . [word(subject), word(object)] + b_k, for each predicate k."""

    def __init__(self, parts: Parts, width: int) -> None:
        super().__init__(parts, width)
        self.subject = nn.Linear(width, len(parts.vocabulary.predicates))
        self.object = nn.Linear(width, len(parts.vocabulary.predicates), bias=False)

    def forward(self, batch: Batch, labels: Tensor) -> Tensor:
        """[P, R] from the boxes' labels [N]."""
        words = self.embed(labels)
        return self.subject(words)[batch.packing.subject] + self.object(words)[batch.packing.object]

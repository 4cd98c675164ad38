"""The inputs of a relation head: a vector z_i for each box, and z_ij for each ordered pair."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from sgp.batch import Batch
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Floats, Graphs
from sgp.models.base import Parts
from sgp.models.layers.geometry import BOX_GEOMETRY, PAIR_GEOMETRY, box_geometry, pair_geometry
from sgp.models.layers.prepared import Prepared

EMBEDDING_SCALE = 0.3  # of a label's learned embedding beside its word vector, so that rare labels rely on their words


class LabelEncoder(Prepared):
    """A learned embedding of each label, added to a projection of its word vector if the run has word vectors."""

    label_words: Tensor  # [C, W]; W is 0 without word vectors

    def __init__(self, parts: Parts, width: int) -> None:
        super().__init__()
        self.register_buffer("label_words", torch.zeros(len(parts.vocabulary.labels), parts.word_width))
        self.label_embedding = nn.Embedding(len(parts.vocabulary.labels), width)
        self.word_embedding = nn.Linear(parts.word_width, width) if parts.word_width else None

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        if words is not None:
            self.label_words.copy_(standardised(words.labels))

    def embed(self, labels: Tensor) -> Tensor:
        """[N, width] for labels [N], or the expected embedding for label probabilities [N, C]."""
        table: Tensor = self.label_embedding.weight
        if self.word_embedding is not None:
            table = EMBEDDING_SCALE * table + self.word_embedding(self.label_words)
        return labels @ table if labels.ndim == 2 else embedding(labels, table)


class BoxEncoder(LabelEncoder):
    """A box's label embedding, its geometry and, with a backbone, its projected features."""

    def __init__(self, parts: Parts, width: int, dropout: float) -> None:
        super().__init__(parts, width)
        self.box_projection = projection(parts.feature_dim, width, dropout) if parts.feature_dim else None
        self.width = width + BOX_GEOMETRY + (width if parts.feature_dim else 0)

    def forward(self, batch: Batch, labels: Tensor) -> Tensor:
        """[N, self.width] for boxes with these labels [N], or label probabilities [N, C]."""
        if batch.blank:
            return batch.boxes.new_zeros(len(batch.boxes), self.width)
        columns = [self.embed(labels), box_geometry(batch)]
        if self.box_projection is not None and batch.features is not None:
            columns.append(self.box_projection(batch.features.boxes))
        return torch.cat(columns, dim=1)


class PairEncoder(nn.Module):
    """A pair's geometry and, with a backbone, the projected features of its union box."""

    def __init__(self, parts: Parts, width: int, dropout: float) -> None:
        super().__init__()
        self.union_projection = projection(parts.feature_dim, width, dropout) if parts.feature_dim else None
        self.width = PAIR_GEOMETRY + (width if parts.feature_dim else 0)

    def forward(self, batch: Batch) -> Tensor:
        """[P, self.width]"""
        if batch.blank:
            return batch.boxes.new_zeros(len(batch.packing.subject), self.width)
        if self.union_projection is None or batch.features is None:
            return pair_geometry(batch)
        return torch.cat([pair_geometry(batch), self.union_projection(batch.features.unions)], dim=1)


def projection(feature_dim: int, width: int, dropout: float) -> nn.Module:
    """Narrows a backbone's pooled features, so that they do not outweigh labels and geometry."""
    return nn.Sequential(nn.LayerNorm(feature_dim), nn.Linear(feature_dim, width), nn.Dropout(dropout))


def standardised(word_vectors: Floats) -> Tensor:
    """Centred on their mean, with entries of unit spread."""
    centred = torch.from_numpy(word_vectors - word_vectors.mean(0))
    return centred / centred.std(correction=0).clamp(min=1e-6)

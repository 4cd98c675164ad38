"""The inputs of a relation head: a vector z_i for each box, and z_ij for each ordered pair."""

import torch
from torch import Tensor, nn

from sgp.batch import Batch
from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs
from sgp.models.base import Parts
from sgp.models.layers.geometry import BOX_GEOMETRY, PAIR_GEOMETRY, box_geometry, pair_geometry
from sgp.models.layers.prepared import Prepared

EMBEDDING_SCALE = 0.3  # of a label's learned embedding beside its word vector, so that rare labels rely on their words


class BoxEncoder(Prepared):
    """A box's label embedding, its geometry and, with a backbone, its projected features."""

    label_words: Tensor  # [C, W]; W is 0 without word vectors

    def __init__(self, parts: Parts, width: int, dropout: float) -> None:
        super().__init__()
        self.register_buffer("label_words", torch.zeros(len(parts.vocabulary.labels), parts.word_width))
        self.label_embedding = nn.Embedding(len(parts.vocabulary.labels), width)
        self.word_embedding = nn.Linear(parts.word_width, width) if parts.word_width else None
        self.box_projection = projection(parts.feature_dim, width, dropout) if parts.feature_dim else None
        self.width = width + BOX_GEOMETRY + (width if parts.feature_dim else 0)

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        if words is not None:
            centred = torch.from_numpy(words.labels - words.labels.mean(0))
            self.label_words.copy_(centred / centred.std(correction=0).clamp(min=1e-6))

    def forward(self, batch: Batch, labels: Tensor) -> Tensor:
        """[N, self.width] for boxes with these labels [N]."""
        embedded = self.label_embedding(labels)
        if self.word_embedding is not None:
            embedded = EMBEDDING_SCALE * embedded + self.word_embedding(self.label_words)[labels]
        columns = [embedded, box_geometry(batch)]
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
        if self.union_projection is None or batch.features is None:
            return pair_geometry(batch)
        return torch.cat([pair_geometry(batch), self.union_projection(batch.features.unions)], dim=1)


def projection(feature_dim: int, width: int, dropout: float) -> nn.Module:
    """Narrows a backbone's pooled features, so that they do not outweigh labels and geometry."""
    return nn.Sequential(nn.LayerNorm(feature_dim), nn.Linear(feature_dim, width), nn.Dropout(dropout))

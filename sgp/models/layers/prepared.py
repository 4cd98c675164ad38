"""Layers with buffers that come from the training split."""

from torch import nn

from sgp.data.text.word_vectors import WordVectors
from sgp.graph import Graphs


class Prepared(nn.Module):
    """`Model.prepare` finds these among a model's layers, and calls each once before training."""

    def prepare(self, train: Graphs, words: WordVectors | None) -> None:
        raise NotImplementedError

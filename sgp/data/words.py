"""The released name of `WordVectors`, which a model's `prepare` receives."""

from sgp.data.text.word_vectors import WordVectors

__all__ = ["WordVectors"]

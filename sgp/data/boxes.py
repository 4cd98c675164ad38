"""The boxes that a model is given. Annotated boxes are the trivial case; a detector's come with scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sgp.graph import Floats, Graphs, Ints, SceneGraph, Vocabulary


@dataclass(frozen=True, eq=False)
class Boxes:
    """The boxes of some images, as columns."""

    graphs: Graphs  # the labels may be UNKNOWN; the relations, if any, are what training learns
    scores: Floats | None = None  # [N] a detector's confidence in each box
    label_bias: Floats | None = None  # [N, C] added to the label logits of the boxes that it leaves UNKNOWN
    has_relations: NDArray[np.bool_] | None = None  # [G] whether the truth has any, where `graphs` is not the truth
    true_labels: Ints | None = None  # [N] what the boxes that are UNKNOWN should get, where `graphs` is not the truth

    @classmethod
    def of(cls, vocabulary: Vocabulary, graphs: Sequence[SceneGraph], label_bias: Floats | None = None) -> Self:
        """From one graph an image, whose `label_scores` are its boxes' scores."""
        scores = [np.ones(len(each.boxes)) if each.label_scores is None else each.label_scores for each in graphs]
        return cls(Graphs.of(vocabulary, graphs), np.concatenate([[], *scores], dtype=np.float32), label_bias)

    @classmethod
    def joined(cls, parts: Sequence["Boxes"]) -> Self:
        """The images of one or more parts, in order."""
        graphs = [part.graph(index) for part in parts for index in range(len(part.graphs))]
        logits = [part.label_bias for part in parts if part.label_bias is not None]
        return cls.of(parts[0].graphs.vocabulary, graphs, np.concatenate(logits) if logits else None)

    def graph(self, index: int) -> SceneGraph:
        rows = slice(*self.graphs.box_starts[index : index + 2])
        return replace(self.graphs[index], label_scores=None if self.scores is None else self.scores[rows])

"""What the training graphs say about labels and predicates, before any network is trained."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from sgp.graph import Floats, Graphs


def label_counts(graphs: Graphs) -> csr_array:
    """[G, C] how many boxes of each label each image has."""
    image = np.repeat(np.arange(len(graphs)), graphs.box_counts)
    return csr_array((np.ones(len(image)), (image, graphs.labels)), (len(graphs), len(graphs.vocabulary.labels)))


def pair_counts(graphs: Graphs, *, with_relations: bool = False) -> Floats:
    """[C, C] how many ordered pairs of different boxes have these labels: in all images, or in those with relations."""
    counts = label_counts(graphs)[np.flatnonzero(graphs.relation_counts)] if with_relations else label_counts(graphs)
    return (counts.T @ counts).toarray() - np.diag(counts.sum(0))


def triple_counts(graphs: Graphs) -> coo_array:
    """[C * C, R] relations by subject label * C + object label, and by predicate. None from a box to itself counts."""
    subject, object_, predicate = graphs.triples[graphs.relations[:, 0] != graphs.relations[:, 1]].T
    labels, predicates = len(graphs.vocabulary.labels), len(graphs.vocabulary.predicates)
    counts = coo_array((np.ones(len(subject)), (subject * labels + object_, predicate)), (labels**2, predicates))
    counts.sum_duplicates()
    return counts

"""A run with the user's own labels and predicates, and no training. Names are compared by their text vectors.

A new label is read as a mixture of the known labels near it. A new predicate is only another name for known ones, and
gets the sum of their probabilities. R and C count the run's own words, and R' and C' the user's.
"""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Annotated

import numpy as np
import torch
from pydantic import BeforeValidator, Field, StringConstraints
from scipy.special import softmax
from torch import Tensor

from sgp.batch import Batch, Scores
from sgp.data.text.encoder import encode_names
from sgp.data.text.word_vectors import WordSettings
from sgp.errors import SgpError, first_few
from sgp.evaluation.final_graph import Calibration
from sgp.evaluation.ranking import debias
from sgp.graph import Floats, Ints, Task, Vocabulary
from sgp.models.base import Model, Parts
from sgp.models.network import SceneGraphNet
from sgp.runs.run import Run

log = logging.getLogger(__name__)

NEAR = 0.6  # the least cosine of two predicates that mean the same
# A known label's share of a new one follows exp(cosine / TEMPERATURE) x its training boxes to this power.
TEMPERATURE, COUNT_POWER = 0.05, 0.5
DRAWS = 8  # known labels that make up a mixture; each takes a pass through the relation model
DEBIAS = 0.25  # with other labels, since a mixture of labels drifts towards the commonest predicates
# Text vectors put opposites close together, so two predicates must also name the same side, or none.
SIDES = (
    "left",
    "right",
    "above|over|atop|top",
    "below|under|beneath|underneath|bottom",
    "front|ahead",
    "behind|back",
    "near|next|beside|adjacent|alongside|close",
    "outside",
)

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1), Field(coerce_numbers_to_str=True)]
Names = Annotated[
    list[Name],
    Field(min_length=1),
    BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names),
]


class Translator(Model):
    """A network's relation model and refiner, as one relation model in other words."""

    stand_ins: Tensor | None
    behind: Tensor
    log_frequency: Tensor  # [R'] of all that stands behind each predicate

    def __init__(self, known: SceneGraphNet, run: "RunInOwnWords") -> None:
        super().__init__(Parts(run.vocabulary))
        self.known = known
        self.reads_maps = any(model.reads_maps for model in (known.relation_model, known.refiner) if model)
        self.register_buffer("stand_ins", None if run.stand_ins is None else torch.from_numpy(run.stand_ins))
        self.register_buffer("behind", torch.from_numpy(run.behind))
        frequency = known.predicate_log_frequency.exp() @ self.behind
        self.register_buffer("log_frequency", frequency.where(frequency > 0, 1).log())

    def forward(self, batch: Batch) -> Scores:
        scores = self._known_scores(batch) if self.stand_ins is None else self._mixed_scores(batch, self.stand_ins)
        probabilities = scores.predicates.exp() @ self.behind
        return Scores(scores.entities, probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log())

    def _known_scores(self, batch: Batch) -> Scores:
        return self.known.last_scores(self.known.with_baseline(batch))

    def _mixed_scores(self, batch: Batch, stand_ins: Tensor) -> Scores:
        """Entities [N, C'], and predicates [P, R]. Those that stand behind one word are debiased as one."""
        draws = [self._known_scores(replace(batch, labels=labels)).predicates for labels in stand_ins[:, batch.labels]]
        entities = batch.entity_scores(batch.boxes.new_zeros(len(batch.boxes), self.num_labels))
        word = self.behind.argmax(1)
        log_frequency = torch.where(word > 0, self.log_frequency[word], self.known.predicate_log_frequency)
        return debias(Scores(entities, torch.stack(draws).logsumexp(0) - math.log(len(draws))), log_frequency, DEBIAS)


@dataclass(frozen=True, kw_only=True)
class RunInOwnWords(Run):
    """Its record and its network have the user's words. Nothing of it is ever saved."""

    known: Run
    stand_ins: Ints | None = field(compare=False)  # [DRAWS, C'] known labels; None if the labels are the run's
    behind: Floats = field(compare=False)  # [R, R'] 1 where a known predicate stands behind a new one

    def load_network(self, *, any_code: bool = False) -> SceneGraphNet:
        known = self.known.load_network(any_code=any_code)
        translator = Translator(known, self)
        spec = replace(known.spec, relation_model=known.spec.last, refiner=None)
        net = SceneGraphNet(spec, self.vocabulary, dict(known.named_children(), relation_model=translator))
        net.detector_share, net.predicate_log_frequency = known.detector_share, translator.log_frequency
        return net.eval()


def in_own_words(
    run: Run, labels: Sequence[str] | None, predicates: Sequence[str] | None, *, annotated: Collection[str] = ()
) -> Run:
    """None keeps the run's own. A predicate that is near no known one is refused, unless it is `annotated`."""
    known, counts = run.vocabulary, run.record.label_counts
    asked = Vocabulary.of(labels or known.labels, predicates or known.predicates[1:])
    words = Vocabulary(
        known.labels if {*asked.labels} == {*known.labels} else asked.labels,
        known.predicates if {*asked.predicates} == {*known.predicates} else asked.predicates,
    )
    if words == known:
        return run
    if words.labels != known.labels and not takes_labels(run):
        raise SgpError(
            f"{run.path} cannot take labels=: it names boxes from their pixels, and has learned only its own labels. "
            "A run with backbone=none and no detector can, such as that of sgp photos. init_from=RUN teaches new ones"
        )
    if Task.PREDCLS not in run.tasks:
        raise SgpError(f"{run.path} cannot take predicates=: it is a detector, and has learned no relation")

    stand_ins, behind = None, np.eye(len(known.predicates), dtype=np.float32)
    nearest_label, nearest_predicate = ({name: name for name in names} for names in (known.labels, known.predicates))
    if words.predicates != known.predicates:
        behind, nearest_predicate = _match_predicates(words.predicates[1:], known.predicates[1:], annotated)
    if words.labels != known.labels:
        stand_ins, nearest_label = _match_labels(words.labels, known.labels, counts)
        counts = ()  # what annotators prefer says nothing of what the user looks for
    calibration = {
        task: _carried_over(each, nearest_label, nearest_predicate) for task, each in run.record.calibration.items()
    }
    record = replace(run.record, vocabulary=words, label_counts=counts, calibration=calibration)
    return RunInOwnWords(run.path, record, run.which, known=run, stand_ins=stand_ins, behind=behind)


def takes_labels(run: Run) -> bool:
    """Only a run whose boxes always come with their labels."""
    return run.tasks == (Task.PREDCLS,)


def _match_labels(new: Sequence[str], known: Sequence[str], counts: Sequence[int]) -> tuple[Ints, dict[str, str]]:
    """The stand-ins [DRAWS, C'], and each new label's commonest one. A known label stands only for itself."""
    logits = _cosines(new, known) / TEMPERATURE + COUNT_POWER * np.log(np.maximum(counts or 1, 1))
    shares = softmax(np.where(np.equal.outer(new, known), 1e3, logits), axis=1)
    quantiles, orders = (np.arange(DRAWS) + 0.5) / DRAWS, np.argsort(-shares, kind="stable")
    rows = [order[share[order].cumsum().searchsorted(quantiles)] for share, order in zip(shares, orders, strict=True)]
    nearest = {name: known[row[0]] for name, row in zip(new, rows, strict=True)}
    if unseen := [f"{name} as {other}" for name, other in nearest.items() if name != other]:
        log.info("For their relations, new labels are read mostly as known ones: %s", first_few(unseen, 20))
    return np.stack(rows, axis=1), nearest


def _match_predicates(
    new: Sequence[str], known: Sequence[str], annotated: Collection[str]
) -> tuple[Floats, dict[str, str]]:
    """Each known predicate stands behind its nearest new one, or else behind "no relation": [R, R'].

    A new one that is left with none shares its own nearest. Also gives each new one's nearest.
    """
    cosines = _cosines(new, known)
    same_side = np.equal.outer([_side(name) for name in new], [_side(name) for name in known])
    is_plain = np.array([_is_only_a_side(name) for name in new])  # such as "under", which "sit below" implies
    cosines = np.where(same_side, cosines.clip(min=np.where(is_plain, NEAR, -1)[:, None]), -1)
    cosines[np.equal.outer(new, known)] = 2  # before other spellings, which may have the same vector
    is_near = cosines >= NEAR
    chosen = is_near & (np.arange(len(new))[:, None] == cosines.argmax(0))
    shared = is_near & (np.arange(len(known)) == cosines.argmax(1)[:, None]) & ~chosen.any(1, keepdims=True)
    chosen |= shared

    far = list(compress(new, ~chosen.any(1)))
    if refused := [name for name in far if name not in annotated]:
        raise SgpError(
            f"no known predicate is near {', '.join(map(repr, refused))}. Without training, a new predicate can only "
            f"be another name for one of the run's: {first_few(known, 100)}"
        )
    for name, row, is_shared in zip(new, chosen, shared.any(1), strict=True):
        if row.any():
            note = " (shared with another of your words, which may hide this one)" * bool(is_shared)
            log.info("Behind %r: %s%s", name, ", ".join(compress(known, row)), note)
    if far:
        log.warning("No known predicate is near these, so their relations count as missed: %s", ", ".join(far))
    behind = np.zeros((len(known) + 1, len(new) + 1), np.float32)
    behind[1:, 1:], behind[:, 0] = chosen.T, np.append(True, ~chosen.any(0))
    return behind, {name: known[row.argmax()] for name, row in zip(new, cosines, strict=True) if name not in far}


def _side(predicate: str) -> int:
    words = re.findall("[a-z]+", predicate.lower())
    return next((index for index, side in enumerate(SIDES) if {*side.split("|")} & {*words}), -1)


def _is_only_a_side(predicate: str) -> bool:
    words = {*re.findall("[a-z]+", predicate.lower())} - {"at", "in", "is", "of", "on", "the", "to"}
    return len(words) == 1 and _side(predicate) >= 0


def _cosines(new: Sequence[str], known: Sequence[str]) -> Floats:
    """[len(new), len(known)]"""
    vectors, _ = encode_names([*new, *known], WordSettings.encoder, remedy="labels= and predicates= need it")
    vectors = vectors.astype(np.float64) / np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors[: len(new)] @ vectors[len(new) :].T


def _carried_over(calibration: Calibration, labels: dict[str, str], predicates: dict[str, str]) -> Calibration:
    """Each new word is treated as its nearest known one was."""
    read_as = defaultdict(list)
    for name, known in labels.items():
        read_as[known].append(name)
    pairs = [(first, second) for a, b in calibration.overlapping for first in read_as[a] for second in read_as[b]]
    if edges := calibration.edges:
        edges = replace(edges, offsets={name: edges.offsets.get(known, 0) for name, known in predicates.items()})
    return replace(calibration, edges=edges, overlapping=tuple(pairs))

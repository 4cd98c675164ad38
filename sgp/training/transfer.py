"""Fine-tuning: start a network from a trained one, matching classes by name where the vocabularies differ."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from sgp.errors import SgpError, first_few
from sgp.graph import Ints, Vocabulary
from sgp.models.network import SceneGraphNet, build
from sgp.models.spec import NetworkSpec

log = logging.getLogger(__name__)


@torch.no_grad()
def transfer(old: SceneGraphNet, new: SceneGraphNet, stages: Collection[str]) -> None:
    """Copy `old`'s trained weights into these stages of `new`, where it has them. Counted priors are not copied."""
    was, now = old.vocabulary, new.vocabulary
    more_labels = _shapes(new.spec, replace(now, labels=(*now.labels, "\0")))
    more_predicates = _shapes(new.spec, replace(now, predicates=(*now.predicates, "\0")))
    kinds = (was.labels, now.labels), (was.predicates, now.predicates)

    trained, misfits = dict(old.named_parameters()), []
    shared = {name.partition(".")[0] for name in trained} & set(stages)
    weights = {name: weight for name, weight in new.named_parameters() if name.partition(".")[0] in shared}
    for name, weight in weights.items():
        # How an axis grows with one more class tells how many blocks of labels and of predicates it begins with.
        growth = zip(weight.shape, more_labels[name], more_predicates[name], strict=True)
        axes = [_rows(size, (grown - size for grown in sizes), kinds) for size, *sizes in growth]
        if name not in trained or trained[name].shape != tuple(old_size for old_size, _, _ in axes):
            misfits.append(name)
            continue
        source, target = np.ix_(*(rows for _, rows, _ in axes)), np.ix_(*(rows for _, _, rows in axes))
        weight[target] = trained[name][source]

    if len(misfits) == len(weights) and any(name.partition(".")[0] in stages for name, _ in new.named_parameters()):
        raise SgpError("init_from: none of that run's weights fit this model")
    if misfits:
        log.warning("Reset, as that run has none of their shape: the weights %s", first_few(misfits, 20))
    for kind, before, after in ("labels", was.labels, now.labels), ("predicates", was.predicates, now.predicates[1:]):
        reset = [name for name in after if name not in before]
        log.info("Kept the weights of %d %s; reset %d: %s", len(after) - len(reset), kind, len(reset), ", ".join(reset))


def _shapes(spec: NetworkSpec, vocabulary: Vocabulary) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in build(spec, vocabulary).named_parameters()}


def _rows(
    size: int, blocks: Iterable[int], kinds: Iterable[tuple[Sequence[str], Sequence[str]]]
) -> tuple[int, Ints, Ints]:
    """For one axis of a new weight: the old weight's length on it, and the old and the new rows that correspond."""
    pairs, old_start, new_start = [], 0, 0
    for count, (before, after) in zip(blocks, kinds, strict=True):
        for _ in range(count):
            pairs += [(old_start + before.index(name), new_start + i) for i, name in enumerate(after) if name in before]
            old_start, new_start = old_start + len(before), new_start + len(after)
    pairs += [(old_start + i, new_start + i) for i in range(size - new_start)]
    rows = np.array(pairs, np.int64).reshape(-1, 2)
    return old_start + size - new_start, rows[:, 0], rows[:, 1]

"""The evaluation protocol, stated plainly, one image at a time. The evaluator is tested and timed against it.

It shares no code with `sgp.evaluation`, and follows the steps of Tang's metric classes: sort every entry, then compare
each true relation with the entries that have its labels.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from statistics import fmean

import numpy as np

from sgp.graph import Floats, Graphs, SceneGraph, Task, Vocabulary

KS = (20, 50, 100)

Entry = tuple[int, int, int]  # subject, object, predicate
Box = tuple[float, ...]
Relation = tuple[Entry, Box, Box]  # the subject's label, the object's and the predicate; then the two boxes
Detection = tuple[float, bool, int]  # an entry's score, whether it is a true positive, and its predicate


def decode(vocabulary: Vocabulary, boxes: Floats, entities: Floats, predicates: Floats) -> SceneGraph:
    """Every pair with every real predicate, from one image's log-probabilities [N, C] and [P, R]."""
    entities, predicates = (np.exp(logs.astype(np.float64)).astype(np.float32) for logs in (entities, predicates))
    real = np.arange(1, predicates.shape[1])
    pairs = np.argwhere(~np.eye(len(boxes), dtype=bool))
    relations = np.column_stack([pairs.repeat(len(real), 0), np.tile(real, len(pairs))])
    return SceneGraph(vocabulary, boxes, entities.argmax(1), relations, entities.max(1), predicates[:, 1:].ravel())


def ranked_lists(graph: SceneGraph) -> tuple[list[Entry], list[Entry]]:
    """The constrained list and the unconstrained one."""
    assert graph.label_scores is not None and graph.relation_scores is not None
    subject, object, predicate = graph.relations.T
    label_scores = graph.label_scores.astype(np.float64)
    score = label_scores[subject] * label_scores[object] * graph.relation_scores
    order = np.lexsort((predicate, object, subject, -score))

    by_pair = np.lexsort((predicate, -graph.relation_scores, object, subject))
    best = by_pair[np.unique((subject * len(graph.boxes) + object)[by_pair], return_index=True)[1]]
    return graph.relations[order[np.isin(order, best)]].tolist(), graph.relations[order[:100]].tolist()


def iou(a: Sequence[float], b: Sequence[float]) -> float:
    width = max(min(a[2], b[2]) - max(a[0], b[0]) + 1, 0)
    height = max(min(a[3], b[3]) - max(a[1], b[1]) + 1, 0)
    areas = (a[2] - a[0] + 1) * (a[3] - a[1] + 1) + (b[2] - b[0] + 1) * (b[3] - b[1] + 1)
    return width * height / (areas - width * height)


def hits(truth: SceneGraph, graph: SceneGraph, entries: list[Entry]) -> list[bool]:
    """Whether each true row is matched by any of the entries."""
    true_labels, true_boxes = truth.labels.tolist(), truth.boxes.tolist()
    labels, boxes = graph.labels.tolist(), graph.boxes.tolist()
    return [
        any(
            (labels[i], labels[j], q) == (true_labels[s], true_labels[o], p)
            and iou(boxes[i], true_boxes[s]) >= 0.5
            and iou(boxes[j], true_boxes[o]) >= 0.5
            for i, j, q in entries
        )
        for s, o, p in truth.relations.tolist()
    ]


def triples(graph: SceneGraph) -> list[Entry]:
    return [(graph.labels[s], graph.labels[o], p) for s, o, p in graph.relations.tolist()]


def described(graph: SceneGraph, entries: list[Entry]) -> list[Relation]:
    labels, boxes = graph.labels.tolist(), graph.boxes.tolist()
    return [((labels[s], labels[o], p), tuple(boxes[s]), tuple(boxes[o])) for s, o, p in entries]


def pair_iou(a: Relation, b: Relation) -> float:
    return min(iou(a[1], b[1]), iou(a[2], b[2]))


def phrase_iou(a: Relation, b: Relation) -> float:
    return iou(*([min(s[0], o[0]), min(s[1], o[1]), max(s[2], o[2]), max(s[3], o[3])] for _, s, o in (a, b)))


def entry_scores(graph: SceneGraph, entries: list[Entry]) -> list[float]:
    table = np.zeros((len(graph.boxes), len(graph.boxes), len(graph.vocabulary.predicates)))
    table[*graph.relations.T] = graph.triple_scores()
    return table[*np.array(entries, int).reshape(-1, 3).T].tolist()


def judged(
    truth: SceneGraph,
    graph: SceneGraph,
    entries: list[Entry],
    overlap: Callable[[Relation, Relation], float],
    enough: Callable[[float], bool],
) -> list[Detection]:
    """In turn, each entry is compared with the true relation of its names that it overlaps most, as in PASCAL VOC."""
    relations, taken, detections = described(truth, truth.relations.tolist()), set(), []
    for entry, score in zip(described(graph, entries), entry_scores(graph, entries), strict=True):
        overlaps = {relation: overlap(entry, relation) for relation in relations if relation[0] == entry[0]}
        nearest = max(overlaps, key=overlaps.__getitem__, default=None)
        correct = nearest is not None and enough(overlaps[nearest]) and nearest not in taken
        if correct:
            taken.add(nearest)
        detections.append((score, correct, entry[0][2]))
    return detections


def average_precision(detections: list[Detection], relations: int) -> float:
    """Lower a threshold through the scores. Each gain in recall counts with the best precision from there on."""
    points, kept, found = [], 0, 0
    for _, group in groupby(sorted(detections, reverse=True), key=lambda detection: detection[0]):
        correct = [detection[1] for detection in group]
        kept, found = kept + len(correct), found + sum(correct)
        points.append((sum(correct) / relations, found / kept))
    area = best = 0.0
    for gain, precision in reversed(points):
        best = max(best, precision)
        area += gain * best
    return 100 * area


def open_images(truths: Graphs, predictions: Iterable[SceneGraph]) -> dict[str, float]:
    """The Open Images benchmark's metrics, in percent."""
    detections: dict[str, list[Detection]] = {"wmAP_rel": [], "wmAP_phr": []}
    found: list[bool] = []
    for truth, graph in zip(truths, predictions, strict=True):
        rows = graph.relations.tolist()
        listed: Counter[tuple[int, int]] = Counter()
        entries = []
        for negated, (s, o, p) in sorted(zip((-score for score in entry_scores(graph, rows)), rows, strict=True)):
            listed[s, o] += 1
            if listed[s, o] <= 2 and -negated > 1e-5:
                entries.append((s, o, p))
        found += hits(truth, graph, entries[:50])
        for name, overlap in (("wmAP_rel", pair_iou), ("wmAP_phr", phrase_iou)):
            detections[name] += judged(truth, graph, entries[:100], overlap, lambda value: value > 0.5)

    counts = Counter(truths.relations[:, 2].tolist())
    metrics = {
        name: sum(n * average_precision([d for d in every if d[2] == p], n) for p, n in counts.items()) / counts.total()
        for name, every in detections.items()
    }
    metrics["micro-R@50"] = 100 * fmean(found)
    return metrics | {"score_wtd": 0.2 * metrics["micro-R@50"] + 0.4 * metrics["wmAP_rel"] + 0.4 * metrics["wmAP_phr"]}


def matched(ours: list[tuple], true: list[tuple]) -> int:
    """Each is its names and then its boxes. In turn, each of ours takes the free true one that it overlaps most."""
    free = list(true)
    for names, *boxes in ours:
        overlaps = [min(map(iou, boxes, other[1:])) if other[0] == names else 0 for other in free]
        if max(overlaps, default=0) >= 0.5:
            del free[overlaps.index(max(overlaps))]
    return len(true) - len(free)


def final_metrics(truths: Graphs, finals: Iterable[SceneGraph]) -> dict[str, float]:
    """Of graphs in which every box is a node and every relation an edge, in percent."""
    edges, nodes, exact = [], [], []
    for truth, graph in zip(truths, finals, strict=True):
        rows = graph.relations.tolist()
        by_score = [row for _, row in sorted(zip((-score for score in entry_scores(graph, rows)), rows, strict=True))]
        true_edges = described(truth, list(dict.fromkeys(map(tuple, truth.relations.tolist()))))
        edges.append((matched(described(graph, by_score), true_edges), len(rows), len(true_edges)))

        ours, true = (list(zip(each.labels.tolist(), each.boxes.tolist(), strict=True)) for each in (graph, truth))
        ours = [ours[i] for i in sorted(range(len(ours)), key=lambda i: -graph.label_scores[i])]
        nodes.append((matched(ours, true), len(ours), len(true)))
        exact.append(len(set(edges[-1])) == len(set(nodes[-1])) == 1)
    (right, predicted, annotated), (right_nodes, *all_nodes) = np.sum(edges, 0), np.sum(nodes, 0)
    return {
        "precision": 100 * right / predicted if predicted else 0,
        "recall": 100 * right / annotated,
        "F1": 200 * right / (predicted + annotated),
        "node-F1": 200 * right_nodes / sum(all_nodes),
        "exact": 100 * fmean(exact),
    }


def evaluate(truths: Graphs, predictions: Iterable[SceneGraph], task: Task, train: Graphs) -> dict[str, float]:
    """Every recall, the entity accuracy and AP, in percent. `predictions` are in the order of `truths`."""
    seen = {tuple(triple) for triple in train.triples.tolist()}
    terms: dict[str, list[float]] = defaultdict(list)
    per_predicate: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    detections: list[Detection] = []
    distinct = 0
    for truth, graph in zip(truths, predictions, strict=True):
        constrained, unconstrained = ranked_lists(graph)
        detections += judged(truth, graph, constrained[:100], pair_iou, lambda value: value >= 0.5)
        distinct += len(set(described(truth, truth.relations.tolist())))
        if task != Task.SGDET:
            right = graph.labels == truth.labels if len(graph.labels) else np.zeros(len(truth.labels))
            terms["entity_accuracy"] += right.tolist()
        if not len(truth.relations):
            continue
        predicates = truth.relations[:, 2].tolist()
        unseen = [triple not in seen for triple in triples(truth)]
        for k in KS:
            for prefix, entries in (("", constrained), ("ng-", unconstrained)):
                found = hits(truth, graph, entries[:k])
                terms[f"{prefix}R@{k}"].append(fmean(found))
                if any(unseen):
                    terms[f"{prefix}zR@{k}"].append(fmean(hit for hit, new in zip(found, unseen, strict=True) if new))
                for p in set(predicates):
                    recall = fmean(hit for hit, q in zip(found, predicates, strict=True) if q == p)
                    per_predicate[f"{prefix}mR@{k}"][p].append(recall)
        if task != Task.SGDET:
            annotated = {(s, o) for s, o, _ in truth.relations.tolist()}
            entries = [entry for entry in constrained if (entry[0], entry[1]) in annotated]
            for k in KS:
                terms[f"A@{k}"] += hits(truth, graph, entries[:k])

    metrics = {name: 100 * fmean(values) for name, values in terms.items()}
    for name, recalls in per_predicate.items():
        metrics[name] = 100 * sum(map(fmean, recalls.values())) / (len(truths.vocabulary.predicates) - 1)
    metrics["AP"] = average_precision(detections, distinct)
    counts, groups = Counter(train.relations[:, 2].tolist()), defaultdict(list)
    for p in range(1, len(truths.vocabulary.predicates)):
        on_vg150 = counts[p] * 405_860 / counts.total()  # the count, in a training split of VG150's size
        groups["head" if on_vg150 > 10_000 else "body" if on_vg150 >= 500 else "tail"].append(p)
    for k in KS:
        for group, members in groups.items():
            metrics[f"{group}-mR@{k}"] = 100 * fmean(fmean(per_predicate[f"mR@{k}"].get(p, [0])) for p in members)
        recall, mean_recall = metrics[f"R@{k}"], metrics[f"mR@{k}"]
        metrics[f"F@{k}"] = 2 * recall * mean_recall / (recall + mean_recall) if recall + mean_recall else 0
    return metrics

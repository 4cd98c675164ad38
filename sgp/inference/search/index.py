"""The index of a file in the graph format: its entities and relations as columns, the relations sorted by predicate."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sgp.data.graph_file import MAX_LINE, line_error
from sgp.errors import SgpError
from sgp.files import atomic
from sgp.graph import Floats, Ints, SceneGraph, starts
from sgp.progress import tqdm

log = logging.getLogger(__name__)

VERSION = 1
COLUMNS = ("offsets", "box_starts", "labels", "label_scores", "predicate_starts", "ends", "relation_scores")


@dataclass(frozen=True, eq=False)
class GraphIndex:
    path: Path  # of the graphs
    label_names: list[str]  # "" stands for an entity without a label
    predicate_names: list[str]
    offsets: Ints  # [G] the byte at which each graph's line starts
    box_starts: Ints  # [G + 1]
    labels: Ints  # [N]
    label_scores: Floats  # [N]
    predicate_starts: Ints  # predicate p owns the relation rows predicate_starts[p]:predicate_starts[p + 1]
    ends: Ints  # [T, 2] subject and object, as rows of `labels`
    relation_scores: Floats  # [T]

    @classmethod
    def open(cls, path: Path) -> Self:
        """From FILE.index beside the graphs, which is written if it is absent, damaged or older than they are."""
        saved, state = path.with_name(f"{path.name}.index"), path.stat()
        stamp = f"{VERSION} {state.st_size} {state.st_mtime_ns}"
        try:
            with safe_open(saved, "numpy") as file:
                if (metadata := file.metadata() or {}).get("stamp") == stamp:
                    return cls(path, *json.loads(metadata["names"]), *map(file.get_tensor, COLUMNS))
        except (OSError, SafetensorError):
            pass
        index = cls.build(path)
        metadata = {"stamp": stamp, "names": json.dumps([index.label_names, index.predicate_names])}
        try:
            with atomic(saved) as scratch:
                scratch.write_bytes(save({name: getattr(index, name) for name in COLUMNS}, metadata))
        except OSError as error:
            log.warning("Cannot write %s (%s), so the next search reads every graph again", saved, error.strerror)
        return index

    @classmethod
    def build(cls, path: Path) -> Self:
        label_ids: dict[str, int] = {}
        predicate_ids: dict[str, int] = {}
        offsets, box_starts = [], [0]
        labels, label_scores = [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        relations, relation_scores = [np.empty((0, 3), np.int32)], [np.empty(0, np.float32)]
        size = path.stat().st_size
        bar = tqdm(desc="indexing", total=size, unit="B", unit_scale=True, leave=False, delay=1)
        with path.open("rb") as file, bar:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 1):
                bar.update(len(line))
                if line.isspace():
                    continue
                try:
                    if len(line) == MAX_LINE:
                        raise SgpError(f"longer than the limit of {MAX_LINE:,} bytes")
                    graph = SceneGraph.from_json(_text(line))
                except SgpError as error:
                    raise line_error(path, number, str(error)) from error
                offsets.append(file.tell() - len(line))
                labels.append(_ids((*graph.vocabulary.labels, ""), label_ids)[graph.labels])  # UNKNOWN is -1
                label_scores.append(_scores(graph.label_scores, len(graph.labels)))
                predicates = _ids(graph.vocabulary.predicates[1:], predicate_ids)[graph.relations[:, 2] - 1]
                relations.append(
                    np.column_stack([graph.relations[:, :2] + box_starts[-1], predicates]).astype(np.int32)
                )
                relation_scores.append(_scores(graph.relation_scores, len(predicates)))
                box_starts.append(box_starts[-1] + len(graph.labels))
        rows = np.concatenate(relations)
        order = np.argsort(rows[:, 2], kind="stable")
        return cls(
            path,
            list(label_ids),
            list(predicate_ids),
            np.array(offsets, np.int64),
            np.array(box_starts, np.int64),
            np.concatenate(labels),
            np.concatenate(label_scores),
            starts(np.bincount(rows[:, 2], minlength=len(predicate_ids))),
            rows[order, :2],
            np.concatenate(relation_scores)[order],
        )

    def graph_of(self, entities: Ints) -> Ints:
        return np.repeat(np.arange(len(self.offsets), dtype=np.int32), np.diff(self.box_starts))[entities]

    def lines(self, graphs: Ints) -> list[str]:
        with self.path.open("rb") as file:
            lines = []
            for offset in self.offsets[graphs].tolist():
                file.seek(offset)
                lines.append(_text(file.readline()))
        return lines


def _text(line: bytes) -> str:
    return line.decode("utf-8-sig", errors="replace")


def _ids(names: tuple[str, ...], known: dict[str, int]) -> Ints:
    return np.array([known.setdefault(name, len(known)) for name in names], np.int32)


def _scores(scores: Floats | None, count: int) -> Floats:
    return np.ones(count, np.float32) if scores is None else scores

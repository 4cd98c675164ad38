"""The index of a file in the graph format: its entities and relations as columns, the relations sorted by predicate."""

import json
import logging
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from sgp.data.graph_file import MAX_LINE, line_error
from sgp.errors import SgpError
from sgp.files import atomic
from sgp.graph import Floats, Ints, starts
from sgp.graph_json import GraphLine, decode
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
        label_ids: dict[str, int] = defaultdict(count().__next__)
        predicate_ids: dict[str, int] = defaultdict(count().__next__)
        offsets, box_starts = array("q"), array("q", [0])
        labels, subjects, objects, predicates = (array("i") for _ in range(4))
        label_scores, relation_scores = array("f"), array("f")
        for offset, graph in _read(path):
            offsets.append(offset)
            subjects.extend([len(labels) + each.subject for each in graph.relations])
            objects.extend([len(labels) + each.object for each in graph.relations])
            predicates.extend([predicate_ids[each.predicate] for each in graph.relations])
            relation_scores.extend([each.score for each in graph.relations])
            labels.extend([label_ids[each.label or ""] for each in graph.entities])
            label_scores.extend([1 if each.score is None else each.score for each in graph.entities])
            box_starts.append(len(labels))
        order = np.argsort(predicates, kind="stable")
        return cls(
            path,
            list(label_ids),
            list(predicate_ids),
            np.asarray(offsets),
            np.asarray(box_starts),
            np.asarray(labels),
            np.asarray(label_scores),
            starts(np.bincount(predicates)),
            np.column_stack([subjects, objects])[order],
            np.asarray(relation_scores)[order],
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


def _read(path: Path) -> Iterator[tuple[int, GraphLine]]:
    """Each line's first byte, and its content."""
    bar = tqdm(desc="indexing", total=path.stat().st_size, unit="B", unit_scale=True, leave=False, delay=1)
    with path.open("rb") as file, bar:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 1):
            bar.update(len(line))
            if line.isspace():
                continue
            try:
                if len(line) == MAX_LINE:
                    raise SgpError(f"longer than the limit of {MAX_LINE:,} bytes")
                graph = decode(_text(line))
                assert isinstance(graph, GraphLine)
                boxes = len(graph.entities)
                if any(each.subject >= boxes or each.object >= boxes for each in graph.relations):
                    raise SgpError(f"relations has an end that is not an index from 0 into the {boxes} entities")
            except SgpError as error:
                raise line_error(path, number, str(error)) from error
            yield file.tell() - len(line), graph

"""`errors.csv`: a row for each missed or false edge."""

import csv
from collections.abc import Collection, Iterator
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from sgp.evaluation.causes import Cause, Errors
from sgp.files import write_csv
from sgp.graph import Graphs, Task

HEADER = (
    *("task", "image_id", "file", "error", "cause", "at_fault"),
    *("subject", "predicate", "object", "score", "subject_box", "object_box"),
)


class ErrorFile:
    """The rows wait in a temporary file, since a prediction without a threshold has millions."""

    def __init__(self, truth: Graphs) -> None:
        self.truth, self._waiting = truth, TemporaryFile("w+", encoding="utf-8", newline="")  # noqa: SIM115

    def add(self, task: Task, errors: Errors) -> None:
        truth, names, writer = self.truth, self.truth.vocabulary, csv.writer(self._waiting)
        columns = errors.images, errors.missed, errors.causes, errors.at_fault, errors.triples
        numbers = errors.scores.round(4), errors.boxes.astype(float).round(1)
        order, texts = np.argsort(errors.images, kind="stable"), [cause.text for cause in Cause]
        for image, missed, cause, at_fault, (s, o, p), score, boxes in zip(
            *(column[order].tolist() for column in (*columns, *numbers)), strict=True
        ):
            where = task, truth.image_ids[image], truth.files[image]
            why = "missed" if missed else "false", texts[cause], Cause(cause).classes(names)[at_fault]
            edge = names.labels[s], names.predicates[p], names.labels[o], "" if missed else score
            writer.writerow((*where, *why, *edge, *boxes))

    def write(self, path: Path, earlier: Path, kept: Collection[Task]) -> None:
        """With the `earlier` file's rows of the tasks that are `kept`."""

        def rows() -> Iterator[list[str]]:
            if kept and earlier.is_file():
                with earlier.open(encoding="utf-8", newline="") as file:
                    yield from (row for row in csv.reader(file) if row and row[0] in kept)
            self._waiting.seek(0)
            yield from csv.reader(self._waiting)

        with self._waiting:
            write_csv(path, HEADER, rows())

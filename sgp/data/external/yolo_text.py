"""YOLO's text files. A line is a class, then a box, a polygon or a pose, then perhaps a score and a track's id."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from sgp.errors import SgpError
from sgp.graph import Floats

YOLO_LINE = "YOLO text has `class cx cy w h` or `class x1 y1 x2 y2 x3 y3 ...` on each line, in fractions of the image"
COCO_POSE = 5 + 17 * 3  # numbers on a line: a class, a box, and the key points of a person as x, y, visibility

Line = list[float]


def read_tables(paths: Sequence[Path], *, fractions: bool) -> list[Floats]:
    """For each file, [N, 6] class id, x1, y1, x2, y2, score. One line may not show its kind, so all decide that."""
    files = [_lines(path) for path in paths]
    every = [line for lines in files for line in lines.values()]
    alike = len({len(line) for line in every}) == 1
    flagged = alike and all(len(line) > 8 and len(line) % 3 == 2 and set(line[7::3]) <= {0, 1, 2} for line in every)
    tracks = [line for lines in files if not flagged and _end_in_ids(lines.values()) for line in lines.values()]
    # A polygon may end in 1 too, at the image's lower edge.
    if any(line[-1] > 1 for line in tracks) or (tracks == every and sum(len(line) > 7 for line in every) != 1):
        for line in tracks:
            line.pop()
    poses = flagged or (alike and len(every[0]) in (COCO_POSE, COCO_POSE + 1))
    rows = (
        [_row(line, poses, f"{path}, line {number}", fractions) for number, line in lines.items()]
        for path, lines in zip(paths, files, strict=True)
    )
    return [np.array(each).reshape(-1, 6) for each in rows]


def _lines(path: Path) -> dict[int, Line]:
    lines = {}
    for number, text in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        try:
            lines[number] = [float(cell) for cell in text.split()]
        except ValueError:
            raise SgpError(f"{path}, line {number} is {text[:60]!r}. {YOLO_LINE}") from None
    return {number: line for number, line in lines.items() if line}


def _end_in_ids(lines: Collection[Line]) -> bool:
    """Whether each line of an image ends in its own whole number, after a box, a fraction or a key point's flag."""
    ids = {line[-1] for line in lines if len(line) == 6 or (len(line) > 6 and line[-2] <= 2)}
    return len(ids) == len(lines) and all(each.is_integer() for each in ids) and ids != {0}


def _row(line: Line, pose: bool, where: str, fractions: bool) -> Line:
    class_id, *values = line
    if pose:
        values = values[:4] + values[len(values) - (len(values) - 4) % 3 :]
    score = values.pop() if len(values) % 2 else 1
    valid = len(values) >= 4 and class_id.is_integer() and class_id >= 0 and 0 <= score <= 1
    if not valid or (len(values) == 4 and min(values[2:]) < 0):
        raise SgpError(f"{where} is {' '.join(f'{value:g}' for value in line[:8])!r}. {YOLO_LINE}")
    if not all(-1 <= value <= (2 if fractions else 1e7) for value in values):
        raise SgpError(f"{where} is out of range. {YOLO_LINE}; for pixels, set input.frame=pixels")
    if len(values) > 4:
        return [class_id, min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]), score]
    x, y, width, height = values
    return [class_id, x - width / 2, y - height / 2, x + width / 2, y + height / 2, score]

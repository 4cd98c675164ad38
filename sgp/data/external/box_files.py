"""`boxes=`: a user's boxes in any format that is read, as graphs without relations, for a split or for image files."""

import codecs
import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Literal

from sgp.data.external.box_frames import FrameCheck, to_pixels
from sgp.data.external.detection_files import read_coco, read_label_studio, read_yolo
from sgp.data.external.file_names import match_files, match_images, normalize_path
from sgp.data.external.input_settings import InputSettings
from sgp.data.graph_file import graphs_by_id, line_error, read_graphs, report_other_images
from sgp.data.images import image_size
from sgp.data.vocabularies import without_absent
from sgp.errors import SgpError, first_few
from sgp.graph import Graphs, SceneGraph, Vocabulary

log = logging.getLogger(__name__)

ULTRALYTICS_FILE = "predictions.json"  # its image ids are the images' stems


@dataclass(frozen=True)
class BoxFile:
    path: Path
    settings: InputSettings = field(default_factory=InputSettings)

    def __post_init__(self) -> None:
        if not self.path.exists():
            raise SgpError(f"boxes={self.path} is not a file or a folder")

    def for_split(self, truth: Graphs, images: Path | None = None) -> dict[int, SceneGraph]:
        """By index in the split, whose `images` lie in that folder. An image that the file lacks is left out."""
        if self._format == "graphs":
            lines = graphs_by_id(self.path, truth, relations=False, drop_unknown=self.settings.drop_unknown)
            given = {index: without_absent(graph) for _, index, graph in lines}
        else:
            graphs = self._read(truth.vocabulary, images)
            indices = self._match_split(graphs, truth)
            report_other_images(self.path, list(graphs), indices, truth.image_ids)
            given = {index: graphs[key] for key, index in indices.items()}
        check = FrameCheck(str(self.path), self._frame, enabled=self.settings.frame is None)
        for index, graph in given.items():
            check.add(graph, image := truth[index])
            named = replace(graph, image_id=image.image_id, file=image.file, size=image.size)
            given[index] = to_pixels(named, self._frame, image.size)
        check.finish()
        return given

    def for_files(
        self, paths: Mapping[str, Path] | None, vocabulary: Vocabulary, size: tuple[int, int] | None = None
    ) -> dict[str, SceneGraph]:
        """By key in `paths`, which maps each image's name to its file; or by the names here, for images of `size`."""
        folder = Path(os.path.commonpath([path.parent.absolute() for path in paths.values()])) if paths else None
        if not (graphs := self._read(vocabulary, folder)):
            raise SgpError(f"boxes={self.path} is empty")
        if paths is None:
            keys = {key if self._format == "yolo" else graph.file or key: key for key, graph in graphs.items()}
        else:
            keys = _match_lines(graphs, paths) if self._format == "graphs" else _match_paths(graphs, paths)
            self._report_unmatched(graphs, paths, keys)
        given = {}
        for file, key in keys.items():
            size = image_size(paths[file], upright=True) if paths and self._frame != "pixels" else size
            given[file] = to_pixels(replace(graphs[key], file=file, size=size or graphs[key].size), self._frame, size)
        return given

    @cached_property
    def _format(self) -> Literal["yolo", "results", "annotations", "label_studio", "graphs"]:
        """The graph format may be under any name, so a .txt or .json file is told by how it begins."""
        if self.path.is_dir():
            return "yolo"
        with self.path.open("rb") as file:
            start, suffix = file.read(1 << 20).removeprefix(codecs.BOM_UTF8).lstrip(), self.path.suffix.lower()
        keys = set(re.findall(rb'"(\w+)"\s*:', start))
        if suffix == ".txt" and not start.startswith(b"{"):
            return "yolo"
        if suffix != ".json" or b"entities" in keys:
            return "graphs"
        if start.startswith(b"["):
            return "label_studio" if keys & {b"data", b"annotations", b"annotation_id"} else "results"
        return "annotations" if keys & {b"images", b"annotations", b"categories"} else "graphs"

    @property
    def _frame(self) -> str:
        return self.settings.frame or ("fractions" if self._format == "yolo" else "pixels")

    def _read(self, vocabulary: Vocabulary, images: Path | None) -> dict[str, SceneGraph]:
        """By the file's own name for each image. A graph has its image's `file`, where the format gives that."""
        if self._format == "yolo":
            return read_yolo(self.path, vocabulary, self.settings)
        if self._format == "label_studio":
            return read_label_studio(self.path, vocabulary, self.settings, images)
        if self._format != "graphs":
            return read_coco(self.path, vocabulary, self.settings, annotations=self._format == "annotations")
        numbers: dict[str, int] = {}
        graphs, drop = {}, self.settings.drop_unknown
        for number, graph in read_graphs(self.path, vocabulary, relations=False, drop_unknown=drop):
            if not graph.file.strip():
                raise line_error(self.path, number, "file is missing; it names the image that the boxes belong to")
            if numbers.setdefault(key := normalize_path(graph.file), number) != number:
                raise line_error(self.path, number, f"{graph.file} is repeated from line {numbers[key]}")
            graphs[key] = without_absent(graph)
        return graphs

    def _match_split(self, graphs: Mapping[str, SceneGraph], truth: Graphs) -> dict[str, int]:
        """By file where both sides have files. Otherwise an id is the image id (COCO) or the stem (Ultralytics)."""
        keys = {graph.file: key for key, graph in graphs.items() if graph.file}
        by_file = {keys[file]: index for file, index in match_images(keys, truth).items()}
        if by_file or (keys and any(truth.files)):
            return by_file
        by_id = {image_id: index for index, image_id in enumerate(truth.image_ids) if image_id in graphs}
        stems = _by_stem(graphs, truth.files)
        by_stem = {stems[file]: index for index, file in enumerate(truth.files) if file in stems}
        return max([by_stem, by_id] if self.path.name == ULTRALYTICS_FILE else [by_id, by_stem], key=len)

    def _report_unmatched(self, theirs: Collection[str], ours: Collection[str], keys: Mapping[str, str]) -> None:
        if not keys:
            raise SgpError(
                f"{self.path} has boxes for none of the images: its files are {first_few(theirs, 3)}, and the images "
                f"are {first_few(ours, 3)}. For COCO's image ids, input.names=ANNOTATIONS.json gives the file names"
            )
        without, unused = [file for file in ours if file not in keys], sorted(set(theirs) - set(keys.values()))
        for names, fault in ((without, "files have no boxes"), (unused, "entries name no image")):
            if names:
                log.warning("%s: %d %s, and are left out: %s", self.path, len(names), fault, first_few(names))


def _match_lines(lines: Collection[str], paths: Mapping[str, Path]) -> dict[str, str]:
    """A line may name its image from the folder, or from any folder above that. The fullest name wins."""
    names, keys = {normalize_path(file) for file in paths}, {}
    for file, path in paths.items():
        parts = PurePosixPath(normalize_path(os.path.abspath(path))).parts  # noqa: PTH100 (resolving follows links)
        fuller = (str(PurePosixPath(*parts[start:])) for start in range(len(parts) - file.count("/") - 1))
        key = next((name for name in fuller if name in lines and name not in names), normalize_path(file))
        if key in lines:
            keys[file] = key
    return keys


def _match_paths(graphs: Mapping[str, SceneGraph], paths: Mapping[str, Path]) -> dict[str, str]:
    """Each image's key in `graphs`."""
    if not (keys := {graph.file: key for key, graph in graphs.items() if graph.file}):
        return _by_stem(graphs, paths)
    files = {str(path.absolute()): file for file, path in paths.items()}
    matches = match_files(files, keys)
    return {file: keys[matches[path]] for path, file in files.items() if path in matches}


def _by_stem(keys: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """For each file whose stem no other has, the key that is that stem. Results give 000139.jpg the id 139."""

    def canonical(stem: str) -> str:
        return stem.lstrip("0") or "0" if stem.isdecimal() else normalize_path(stem)

    theirs, stems = {canonical(key): key for key in keys}, {file: canonical(PurePosixPath(file).stem) for file in files}
    uses = Counter(stems.values())
    return {file: theirs[stem] for file, stem in stems.items() if stem in theirs and uses[stem] == 1}

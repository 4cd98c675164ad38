"""`boxes=`: a user's boxes in any format that is read, as graphs without relations, for a split or for image files."""

import codecs
import logging
import os
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from sgp.data.external.box_frames import FrameCheck, to_pixels
from sgp.data.external.detection_files import Detections, read_results, read_yolo, to_graphs
from sgp.data.external.file_names import match_images, match_paths, normalize_path, without_suffix
from sgp.data.external.input_settings import InputSettings
from sgp.data.graph_file import graphs_by_id, line_error, read_graphs, report_other_images
from sgp.data.images import IMAGE_SUFFIXES, image_size
from sgp.data.vocabularies import without_absent
from sgp.errors import SgpError, first_few
from sgp.graph import Graphs, SceneGraph, Vocabulary

log = logging.getLogger(__name__)

ULTRALYTICS_FILE = "predictions.json"  # its image ids are the images' stems


@dataclass(frozen=True)
class BoxFile:
    """A folder or a .txt file is YOLO text; a .json list is COCO or Ultralytics results; the rest is graph format."""

    path: Path
    settings: InputSettings = field(default_factory=InputSettings)

    def __post_init__(self) -> None:
        if not self.path.exists():
            raise SgpError(f"boxes={self.path} is not a file or a folder")

    def for_split(self, truth: Graphs) -> dict[int, SceneGraph]:
        """By index in the split, with the image's size. An image that the file lacks is left out."""
        if detections := self._detections():
            graphs = to_graphs(detections, self.path, truth.vocabulary, self.settings)
            images = self._match_split(detections, truth)
            report_other_images(self.path, list(graphs), images, truth.image_ids)
            given = {index: graphs[key] for key, index in images.items()}
        else:
            lines = graphs_by_id(self.path, truth, relations=False, drop_unknown=self.settings.drop_unknown)
            given = {index: without_absent(graph) for _, index, graph in lines}
        frame = self._frame
        check = FrameCheck(str(self.path), frame, enabled=self.settings.frame is None)
        for index, graph in given.items():
            check.add(graph, image := truth[index])
            named = replace(graph, image_id=image.image_id, file=image.file, size=image.size)
            given[index] = to_pixels(named, frame, image.size)
        check.finish()
        return given

    def for_files(self, paths: Mapping[str, Path] | None, vocabulary: Vocabulary) -> dict[str, SceneGraph]:
        """By key in `paths`, which maps each image's name to its file. Without `paths`, by the names in this file."""
        if detections := self._detections():
            graphs = to_graphs(detections, self.path, vocabulary, self.settings)
            keys = {key: key for key in graphs} if paths is None else _match_stems(detections, paths)
        else:
            graphs = self._lines_by_file(vocabulary)
            keys = {graph.file: key for key, graph in graphs.items()} if paths is None else _match_lines(graphs, paths)
        if not graphs:
            raise SgpError(f"boxes={self.path} is empty")
        if paths is not None:
            self._report_unmatched(graphs, paths, keys)
        given, frame = {}, self._frame
        for file, key in keys.items():
            size = image_size(paths[file], upright=True) if paths and frame != "pixels" else None
            given[file] = to_pixels(replace(graphs[key], file=graphs[key].file or file), frame, size)
        return given

    def is_made_of(self, path: Path) -> bool:
        """Whether a file that lies among the images holds these boxes."""
        return path.resolve() == self.path.resolve() or (path.suffix == ".txt" and self._is_yolo)

    @property
    def _frame(self) -> str:
        return self.settings.frame or ("fractions" if self._is_yolo else "pixels")

    @cached_property
    def _is_yolo(self) -> bool:
        return self.path.is_dir() or (self.path.suffix.lower() == ".txt" and not self._begins_with(b"{"))

    def _begins_with(self, bracket: bytes) -> bool:
        """The graph format may be under any name, so a .txt or .json file that begins with an object stays that."""
        with self.path.open("rb") as file:
            return file.read(1024).removeprefix(codecs.BOM_UTF8).lstrip().startswith(bracket)

    def _detections(self) -> Detections | None:
        if self._is_yolo:
            return read_yolo(self.path, self.settings)
        is_results = self.path.suffix.lower() == ".json" and self._begins_with(b"[")
        return read_results(self.path, self.settings) if is_results else None

    def _match_split(self, detections: Detections, truth: Graphs) -> dict[str, int]:
        """By file where the files are known. Otherwise an id is the image id (COCO) or the stem (Ultralytics)."""
        by_file = match_images(list(detections.files.values()), truth)
        if images := {key: by_file[file] for key, file in detections.files.items() if file in by_file}:
            return images
        ids = {image_id: index for index, image_id in enumerate(truth.image_ids)}
        by_id = {key: ids[key] for key in detections.tables if key in ids}
        stems = _by_stem(detections.tables, truth.files)
        by_stem = {stems[file]: index for index, file in enumerate(truth.files) if file in stems}
        return max([by_stem, by_id] if self.path.name == ULTRALYTICS_FILE else [by_id, by_stem], key=len)

    def _lines_by_file(self, vocabulary: Vocabulary) -> dict[str, SceneGraph]:
        numbers: dict[str, int] = {}
        lines = {}
        for number, graph in read_graphs(
            self.path, vocabulary, relations=False, drop_unknown=self.settings.drop_unknown
        ):
            if not graph.file.strip():
                raise line_error(self.path, number, "file is missing; it names the image that the boxes belong to")
            if numbers.setdefault(key := normalize_path(graph.file), number) != number:
                raise line_error(self.path, number, f"{graph.file} is repeated from line {numbers[key]}")
            lines[key] = without_absent(graph)
        return lines

    def _report_unmatched(self, theirs: Collection[str], ours: Collection[str], keys: Mapping[str, str]) -> None:
        if not keys:
            raise SgpError(
                f"{self.path} has boxes for none of the images: its files are {first_few(theirs, 3)}, and the images "
                f"are {first_few(ours, 3)}. For COCO's image ids, input.names=ANNOTATIONS.json gives the file names"
            )
        if without := [file for file in ours if file not in keys]:
            log.warning(
                "%d files have no boxes in %s, and are left out: %s", len(without), self.path, first_few(without)
            )
        if unused := sorted(set(theirs) - set(keys.values())):
            log.warning(
                "%d entries of %s name no image, and are left out: %s", len(unused), self.path, first_few(unused)
            )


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


def _match_stems(detections: Detections, paths: Mapping[str, Path]) -> dict[str, str]:
    """Each image's key in `detections`. Other files than images get none."""
    images = [file for file in paths if file.lower().endswith(IMAGE_SUFFIXES)]
    if not detections.files:
        return _by_stem(detections.tables, images)
    theirs = {without_suffix(file): key for key, file in detections.files.items()}
    ours = {file: without_suffix(str(paths[file].absolute())) for file in images}
    matches = match_paths(ours.values(), theirs)
    return {file: theirs[matches[stem]] for file, stem in ours.items() if stem in matches}


def _by_stem(keys: Iterable[str], files: Iterable[str]) -> dict[str, str]:
    """For each file whose stem no other has, the key that is that stem. Results give 000139.jpg the id 139."""

    def canonical(stem: str) -> str:
        return stem.lstrip("0") or "0" if stem.isdecimal() else normalize_path(stem)

    theirs, stems = {canonical(key): key for key in keys}, {file: canonical(PurePosixPath(file).stem) for file in files}
    uses = Counter(stems.values())
    return {file: theirs[stem] for file, stem in stems.items() if stem in theirs and uses[stem] == 1}

"""SGDet: a model's graphs for a whole split, on the detector's boxes or on those in a file."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from sgp.data.graph_file import line_error, read_graphs
from sgp.data.images import load_image
from sgp.data.loader import prefetch
from sgp.data.store import Store
from sgp.detection.pretrained import DetectorSettings
from sgp.engine.features import check_vocabulary
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError, first_few
from sgp.graph import UNKNOWN, Graphs, SceneGraph
from sgp.inference.pipeline import Pipeline
from sgp.models.base import Model

log = logging.getLogger(__name__)


def predict_split(
    model: Model,
    store: Store,
    split: str,
    *,
    detector: DetectorSettings,
    boxes: Path | None,
    debias: float,
    runtime: Runtime,
) -> Iterator[tuple[int, SceneGraph]]:
    """Yield each image's index and graph, on process 0. An image that the file `boxes` lacks is left out.

    Every process must run this iterator to its end.
    """
    check_vocabulary(model, store)
    truth, pipeline = store.split(split), Pipeline(model, detector, runtime.device)
    given = dict.fromkeys(range(len(truth))) if boxes is None else _read_boxes(boxes, truth)
    for graph in given.values():
        pipeline.check(graph)
    paths = None if model.backbone is None else store.image_paths(split)

    def picture(index: int) -> Image.Image | None:
        return load_image(paths[index], upright=store.origin.upright) if paths else None

    def work(share: Sequence[int]) -> Iterator[SceneGraph]:
        for index, image in zip(share, prefetch(picture, share, runtime.workers), strict=True):
            graph = pipeline(image, given[index], debias)
            yield replace(graph, image_id=truth.image_ids[index], file=truth.files[index])

    results = runtime.share_out(sorted(given), work)
    yield from tqdm(results, "sgdet", len(given), leave=False, unit="image", delay=1, disable=not runtime.is_main)


def _read_boxes(path: Path, truth: Graphs) -> dict[int, SceneGraph]:
    """The file's graphs by their images' indices in the split."""
    index = {image_id: position for position, image_id in enumerate(truth.image_ids)}
    lines: dict[str, int] = {}
    given = {}
    for number, graph in read_graphs(path, truth.vocabulary, relations=False):
        if not graph.image_id:
            raise line_error(path, number, "image_id is missing")
        if lines.setdefault(graph.image_id, number) != number:
            raise line_error(path, number, f"image {graph.image_id} is repeated from line {lines[graph.image_id]}")
        if (position := index.get(graph.image_id)) is not None:
            given[position] = replace(graph, size=truth[position].size)
    if not given:
        raise SgpError(
            f"{path} has boxes for none of the split's images: its ids are {first_few(lines, 3) or 'none'}, and the "
            f"split's are {first_few(index, 3)}"
        )
    if any((graph.labels != UNKNOWN).any() for graph in given.values()):
        log.info("The labels in %s are kept as they are; the run names only the boxes without one", path)
    return given

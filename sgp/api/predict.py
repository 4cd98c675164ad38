"""`sgp predict`: make scene graphs for a user's pictures."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import FiniteFloat, NonNegativeInt

from sgp.api.config import Config
from sgp.api.shared import AnyPath, import_modules
from sgp.data import label_studio_tasks
from sgp.data.box_files import BoxFile
from sgp.data.input_settings import InputSettings
from sgp.detection.proposals import DetectorSettings
from sgp.engine.runs import Run, new_run_path, newest_finished_run
from sgp.engine.runtime import Runtime
from sgp.errors import SgpError
from sgp.files import digest_tensors
from sgp.inference.inputs import GRAPHS, find_photos
from sgp.inference.pipeline import Pipeline
from sgp.inference.writer import PredictConfig, PredictionWriter
from sgp.settings import typed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    checkpoint: AnyPath | None
    images: AnyPath | None
    boxes: AnyPath | None
    input: InputSettings
    run_dir: AnyPath | None
    resume: bool
    debias: FiniteFloat
    drawings: Literal["jpg", "png", "svg", "pdf", "none"]
    top: NonNegativeInt
    label_studio: bool
    label_studio_url: str | None
    detector: DetectorSettings


@dataclass(frozen=True)
class WrittenGraphs:
    folder: Path
    files: list[str]
    graphs: int  # in the folder
    tried: int  # images, this time
    failed: dict[str, str]  # each file's cause


def predict(config: Config) -> WrittenGraphs | None:
    """Under torchrun, only process 0 has a result."""
    settings: Settings = typed(Settings, config | {"images": config["images"] or config["data"]["images"]}, "")
    if not (settings.images or settings.boxes):
        raise SgpError("images=FILE_OR_DIR is required")
    if settings.resume and not settings.run_dir:
        raise SgpError("resume=true needs the run_dir= to go on in")
    if settings.label_studio:
        label_studio_tasks.check_request(settings.images, None if settings.resume else settings.run_dir)
    boxes = BoxFile(settings.boxes, settings.input) if settings.boxes else None
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    trained = Run.open(settings.checkpoint) if settings.checkpoint else runtime.on_main(newest_finished_run)
    if not settings.checkpoint:
        log.info("No checkpoint= was given, so the newest finished run is used: %s", trained.path)
    if not trained.record.finished:
        log.warning("%s has not finished training; its best checkpoint so far is used", trained.path)

    pipeline = Pipeline(trained, settings.detector, runtime)
    if pipeline.model.backbone is not None and not settings.images:
        raise SgpError("images=FILE_OR_DIR is required: this run looks at pixels")
    photos = runtime.on_main(lambda: find_photos(settings.images, boxes, trained.vocabulary))
    for photo in photos:
        pipeline.check(photo.given)

    recipe = PredictConfig(
        model=trained.model_name,
        backbone=trained.backbone_name,
        weights=digest_tensors(pipeline.model.state_dict()),
        images=str(settings.images.resolve()) if settings.images else None,
        boxes=str(settings.boxes.resolve()) if settings.boxes else None,
        detector=None if settings.boxes else asdict(pipeline.box_finder.settings),
        debias=settings.debias,
        drawings=settings.drawings,
        top=settings.top,
    )
    album = PredictionWriter(
        runtime.on_main(lambda: settings.run_dir or new_run_path("predict")), recipe, trained.vocabulary
    )
    finished = runtime.on_main(lambda: album.finished(resume=settings.resume))
    waiting = [photo for photo in photos if photo.file not in finished]
    if finished:
        log.info("%s has %d graphs already; %d pictures are left", album.path, len(finished), len(waiting))
    if waiting:
        pipeline.warm_up(detector=not settings.boxes)
    failed = album.fill(waiting, pipeline, runtime)
    files = album.contents
    if settings.label_studio and settings.images and runtime.is_main:
        paths = {photo.file: photo.path for photo in photos if photo.path}
        url = settings.label_studio_url or label_studio_tasks.local_files_url(settings.images)
        files += label_studio_tasks.write_beside(album.path / GRAPHS, paths, trained.vocabulary, url, settings.top)

    graphs = len(finished) + len(waiting) - len(failed)
    return WrittenGraphs(album.path, files, graphs, len(waiting), failed) if runtime.is_main else None

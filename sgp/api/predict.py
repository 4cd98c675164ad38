"""`sgp predict`: make scene graphs for a user's images and videos."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat, PositiveInt

from sgp.api.config import Config
from sgp.api.shared import import_modules
from sgp.apps.masks.segmenters import MaskMethod, load_segmenter
from sgp.apps.predict.inputs import Format, Input, find_inputs
from sgp.apps.predict.job import predict_inputs
from sgp.apps.predict.live import Live, live_source
from sgp.apps.predict.pipeline import ImageSize, Pipeline
from sgp.apps.predict.tracking import byte_track
from sgp.apps.predict.writer import PredictConfig, PredictionWriter
from sgp.data.external.box_files import BoxFile
from sgp.data.external.input_settings import InputSettings
from sgp.data.external.label_studio_tasks import SETUP, TASKS, local_files_url, write_tasks
from sgp.errors import SgpError
from sgp.identity import identity
from sgp.models.detectors.selection import DetectorSettings
from sgp.runs.own_words import Names, in_own_words
from sgp.runs.run import Run, new_run_path, newest_finished_run
from sgp.runs.runtime import Runtime
from sgp.settings import Debias, MinScore, UserPath, typed

log = logging.getLogger(__name__)

FRAME_STEP = 30


@dataclass(frozen=True)
class Settings:
    checkpoint: UserPath | None
    images: UserPath | None
    boxes: UserPath | None
    image_size: ImageSize | None
    input: InputSettings
    labels: Names | None
    predicates: Names | None
    run_dir: UserPath | None
    resume: bool
    min_score: MinScore | None
    frame_step: PositiveInt | None
    track: bool
    stall_seconds: PositiveFloat
    debias: Debias
    tde: bool
    drawings: Literal["jpg", "png", "svg", "pdf", "none"] | None
    top: NonNegativeInt
    format: Annotated[list[Format], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
    masks: MaskMethod
    label_studio: bool
    label_studio_url: str | None
    detector: DetectorSettings

    def __post_init__(self) -> None:
        if not (self.images or self.boxes):
            raise SgpError("images=FILE_OR_DIR is required")
        if self.images and self.image_size:
            raise SgpError("image_size stands in for images=: give one or the other")
        if self.masks != "none" and not self.images:
            raise SgpError(f"masks={self.masks} needs images=FILE_OR_DIR")
        if self.label_studio and not self.images:
            raise SgpError("label_studio=true needs images=, since Label Studio's boxes are percentages of an image")
        if self.label_studio and self.run_dir and not self.resume and (self.run_dir / TASKS).exists():
            raise SgpError(f"{self.run_dir} has {TASKS} already: choose another run_dir, or go on with resume=true")
        if self.resume and not self.run_dir:
            raise SgpError("resume=true needs the run_dir= to go on in")
        if self.track and (self.resume or self.boxes or self.masks != "none"):
            raise SgpError(
                "track=true follows the detector's boxes from the first frame: leave out resume, boxes and masks"
            )


@dataclass(frozen=True)
class WrittenGraphs:
    folder: Path
    files: list[str]
    graphs: int  # in the folder
    tried: int  # files, this time
    failed: dict[str, str]  # each file's cause


def predict(config: Config) -> WrittenGraphs | None:
    """Under torchrun, only process 0 has a result."""
    images = config["images"] or config["data"]["images"]
    settings: Settings = typed(Settings, config | {"images": images}, "")
    live = live_source(str(images), settings.stall_seconds)
    if live and (settings.resume or settings.boxes or settings.label_studio):
        raise SgpError(f"{live.name} is live: leave out resume, boxes and label_studio, which are for files")
    if settings.track:
        byte_track(0)  # fails now if it is not installed
    boxes = BoxFile(settings.boxes, settings.input) if settings.boxes else None
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    if runtime.processes > 1 and (live or settings.track):
        raise SgpError("a camera, a stream and track=true need one process: leave out torchrun")
    run = (
        Run.open(settings.checkpoint)
        if settings.checkpoint
        else runtime.on_main(lambda: _newest_run("DIR" if live else images))
    )
    run = run.with_backbone(typed(UserPath | None, config["backbone"]["source"], "backbone.source"))
    run = in_own_words(run, settings.labels, settings.predicates)
    if not run.record.finished:
        log.warning("%s has not finished training; its best checkpoint so far is used", run.path)

    pipeline = Pipeline(run, settings.detector, runtime)
    if pipeline.net.backbone is not None and not settings.images:
        raise SgpError("images=FILE_OR_DIR is required: this run looks at pixels")
    if live:
        inputs = [Input(live.name, live.name, None, live=live)]
    else:
        inputs = runtime.on_main(lambda: find_inputs(settings.images, boxes, run.vocabulary, settings.image_size))
    for each in inputs:
        pipeline.check(each.given)
    path = runtime.on_main(lambda: settings.run_dir or new_run_path("predict"))
    writer = PredictionWriter(path, _predict_config(settings, run, pipeline, live), run.vocabulary)
    runtime.on_main(lambda: writer.folder.check(writer.output))
    pipeline.warm_up(detector=not boxes)
    segmenter = load_segmenter(settings.masks, runtime.device)

    with ExitStack() as held:
        runtime.on_main(lambda: held.enter_context(writer.folder.claim(writer.output)))
        finished = runtime.on_main(lambda: writer.start(inputs, resume=settings.resume))
        added, failed = predict_inputs(inputs, finished, pipeline, writer, segmenter)
        if not runtime.is_main:
            return None
        writer.export(inputs)
        files = writer.contents + _write_label_studio_tasks(settings, inputs, writer)
    return WrittenGraphs(path, files, len(finished) + added, sum(each.key not in finished for each in inputs), failed)


def _newest_run(images: str | None) -> Run:
    try:
        run = newest_finished_run()
    except SgpError as error:
        images = images or "DIR"
        raise SgpError(
            f"{error}. With no run and no data set, use: sgp photos images={images} (or make photos IMAGES={images})"
        ) from error
    log.info("No checkpoint= was given, so the newest finished run is used: %s", run.path)
    return run


def _predict_config(settings: Settings, run: Run, pipeline: Pipeline, live: Live | None) -> PredictConfig:
    return PredictConfig(
        model=run.model_name,
        backbone=run.backbone_name,
        weights=pipeline.weights,
        images=live.name if live else str(settings.images.resolve()) if settings.images else None,
        boxes=str(settings.boxes.resolve()) if settings.boxes else None,
        detector=None if settings.boxes else asdict(pipeline.box_settings),
        debias=settings.debias,
        tde=settings.tde,
        drawings=settings.drawings or ("none" if live else "jpg"),
        top=settings.top,
        min_score=settings.min_score,
        frame_step=settings.frame_step or (1 if live or settings.track else FRAME_STEP),
        track=settings.track,
        image_size=settings.image_size,
        masks=settings.masks,
        calibration=identity(run.record.calibration),
        labels=tuple(settings.labels or ()),
        predicates=tuple(settings.predicates or ()),
        format=tuple(settings.format),
    )


def _write_label_studio_tasks(settings: Settings, inputs: Sequence[Input], writer: PredictionWriter) -> list[str]:
    """If they are asked for."""
    if not (settings.label_studio and settings.images):
        return []
    url = settings.label_studio_url or local_files_url(settings.images)
    write_tasks(writer.path, writer.still_images(inputs), writer.vocabulary, url)
    return [TASKS, SETUP]

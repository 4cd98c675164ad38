"""`sgp export`: write a run as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path

from sgp.api.config import Config
from sgp.api.shared import import_modules, store_of
from sgp.apps.export.exporter import Exporter
from sgp.errors import SgpError
from sgp.files import writing
from sgp.models.detectors.selection import DetectorSettings
from sgp.output_folder import ADVICE, OutputFolder
from sgp.runs.run import Run, new_run_path
from sgp.runs.split_inputs import check_vocabulary
from sgp.settings import Debias, UserPath, typed

MODEL = "model.onnx"


@dataclass(frozen=True)
class Settings:
    checkpoint: UserPath | None
    run_dir: UserPath | None
    debias: Debias
    tde: bool
    int8: bool
    detector: DetectorSettings


def export(config: Config) -> Path:
    """The path of the file."""
    settings: Settings = typed(Settings, config, "")
    if not settings.checkpoint:
        raise SgpError("checkpoint=RUN is required")
    import_modules(config)
    folder = OutputFolder(settings.run_dir or new_run_path("export"), ".export-files.json")
    folder.check([MODEL])
    backbone = typed(UserPath | None, config["backbone"]["source"], "backbone.source")
    run = Run.open(settings.checkpoint).with_backbone(backbone)
    if store := store_of(run, config["data"]) if settings.int8 else None:
        check_vocabulary(run.vocabulary, store)
        for split in ("train", "val"):
            store.image_paths(split)
    exporter = Exporter(run, settings.detector, settings.debias, settings.tde)
    with folder.claim([MODEL]), folder.scratch() as scratch, writing(folder.path, ADVICE):
        exporter.write(Path(scratch, MODEL), store)
        folder.publish(Path(scratch))
    return folder.path / MODEL

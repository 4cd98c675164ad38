"""`sgp review`: list what a store's annotations may lack or have wrong, or rank images to label next."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from sgp.api.config import Config, compose
from sgp.api.shared import import_modules, open_store, store_of
from sgp.apps.predict.pipeline import Pipeline
from sgp.apps.review.findings import DiscoverySettings, Finding, missing_labels, unannotated_objects
from sgp.apps.review.relation_checks import relation_findings
from sgp.apps.review.unlabelled import DoubtedImage, rank_images, unlabelled_inputs, write_ranking
from sgp.apps.review.writer import write_review
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.graph import Task
from sgp.models.backbones.backbone_settings import backbone_settings
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.network import SceneGraphNet, build
from sgp.models.spec import NetworkSpec
from sgp.reporting.listing import Listing
from sgp.runs.calibration import calibration_of
from sgp.runs.run import Run, new_run_path
from sgp.runs.runtime import Runtime
from sgp.settings import Seed, UserPath, typed

log = logging.getLogger(__name__)

DEFAULT_BACKBONE = "dinov2_small"


@dataclass(frozen=True)
class ReviewConfig:
    checkpoint: UserPath | None
    images: UserPath | None
    detector: DetectorSettings
    run_dir: UserPath | None
    split: Literal["all", "train", "val", "test"]
    top: PositiveInt
    discovery: DiscoverySettings
    seed: Seed

    def __post_init__(self) -> None:
        if self.images and not self.checkpoint:
            raise SgpError(
                "images= needs checkpoint=RUN, whose doubt ranks them; a store's own images are data.images="
            )
        if self.images and (self.split != "all"):
            raise SgpError(f"split={self.split} is for a store's annotations, and does not go with images=")


@dataclass(frozen=True)
class Review:
    page: Path
    table: Path
    findings: list[Finding] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # by check: why it was not made
    ranked: list[DoubtedImage] = field(default_factory=list)  # with `images`: the most doubted first
    failed: dict[str, str] = field(default_factory=dict)  # each file's cause


def review(config: Config) -> Review:
    settings: ReviewConfig = typed(ReviewConfig, config, "")
    import_modules(config)
    runtime = Runtime.configured(config["trainer"])
    if runtime.processes > 1:
        raise SgpError("sgp review runs in one process: start it without torchrun")
    run = Run.open(settings.checkpoint) if settings.checkpoint else None
    folder = settings.run_dir or new_run_path("review")
    page, table = folder / "review.html", folder / "review.csv"
    if run and settings.images:
        has_store = config["data"]["store"] or run.store_path.is_file()
        inputs = unlabelled_inputs(
            settings.images, run.vocabulary, store_of(run, config["data"]) if has_store else None
        )
        with Listing.claim(folder, "review") as listing:
            pipeline = Pipeline(run, settings.detector, runtime)
            ranked, failed = rank_images(inputs, pipeline, calibration_of(run, Task.SGDET, settings.detector))
            write_ranking(listing, ranked, failed, inputs, settings.top)
        return Review(page, table, ranked=ranked, failed=failed)
    store = store_of(run, config["data"]) if run else open_store(config["data"])
    with Listing.claim(folder, "review") as listing:
        findings, skipped = _find(store, run, config.get("backbone"), settings, runtime)
        write_review(listing, store, findings, skipped)
    return Review(page, table, findings, skipped)


def _find(
    store: Store, run: Run | None, chosen: Config | None, settings: ReviewConfig, runtime: Runtime
) -> tuple[list[Finding], dict[str, str]]:
    """`chosen` is the backbone's section, if the user named one."""
    splits = list(store.splits) if settings.split == "all" else [settings.split]
    findings: list[Finding] = []
    skipped: dict[str, str] = {}
    net = runtime.place(run.load_network()) if run else None
    if net and net.relation_model:
        findings += relation_findings(store, splits, net, runtime, settings.top)
    else:
        why = "the run is a detector, and has no relations" if run else "it needs checkpoint=RUN"
        skipped |= {"doubtful_relation": why, "missing_relation": why}
    findings += missing_labels(store, splits, settings.top)

    if store.images is None:
        skipped["unannotated_object"] = "the store has no images"
    elif not settings.discovery.images or (chosen and chosen["name"] == "none"):
        skipped["unannotated_object"] = "it was turned off"
    else:
        if chosen or not (net and net.backbone):
            net = backbone_of(chosen or compose("review", [f"backbone={DEFAULT_BACKBONE}"])["backbone"], store, runtime)
        assert net.backbone is not None
        log.info("Looking for unannotated objects with %s; backbone=none skips this", net.backbone.settings.title)
        findings += unannotated_objects(store, splits, net, runtime, settings.discovery, settings.seed)
    return findings, skipped


def backbone_of(section: Config, store: Store, runtime: Runtime) -> SceneGraphNet:
    """A network that ends with its backbone."""
    return runtime.place(build(NetworkSpec(backbone_settings(section)), store.vocabulary))

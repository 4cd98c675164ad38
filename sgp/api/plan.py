"""From a training configuration to a `Job`: the network's stages, where each comes from, and what each phase trains.

A stage is given (by `baseline=` or `detector.source=`) or new. A new detector, relation model and refiner each get a
phase, in that order. If the backbone trains, its detector and its relation model share one, since both read it.
"""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from sgp.api import config_merge
from sgp.api.config import Config, compose, merged, settings_of
from sgp.api.config_merge import FAST_PATH_KEYS, FIRST_PHASES, NETWORK_SECTIONS, picked
from sgp.api.recipes import experiment_of, with_recipe
from sgp.api.shared import open_store
from sgp.api.sizing import LENGTHS, log_sizes, sized, with_canvas
from sgp.data.provenance import images_digest
from sgp.data.store import Store
from sgp.data.text.word_vectors import WordSettings
from sgp.errors import SgpError
from sgp.identity import identity, is_users
from sgp.models.backbones.backbone_settings import backbone_settings
from sgp.models.base import Model, Stage
from sgp.models.detectors.base import Detector
from sgp.models.detectors.selection import DetectorSettings, usual_max_boxes
from sgp.models.losses import Loss
from sgp.models.network import KINDS, SceneGraphNet
from sgp.models.poolers import MeanPooler, Pooler
from sgp.models.spec import STAGES, NetworkSpec, StageName, StageSpec
from sgp.runs.detectors import finder_of, load_detector
from sgp.runs.run import PhaseRecord, Run, RunRecord, is_run
from sgp.runs.runtime import RUNTIME_SETTINGS, Runtime
from sgp.runs.split_inputs import check_vocabulary
from sgp.settings import Seed, call, checked, find_class, typed
from sgp.training.job import Job, Recipe, check
from sgp.training.logger import LoggerSettings
from sgp.training.trainer_settings import OptimizerSettings, TrainerSettings

log = logging.getLogger(__name__)

PHASE_SECTIONS = ("model", "words", "augment", "loss", "optimizer", "trainer", "seed")
ENDLESS = 10_000  # epochs
OF_EVERY_PHASE = ("sized_for", "minutes", "max_pairs", "log_every", "save_minutes")
OF_THE_NAMED_MODEL = ("trainer.monitor", "trainer.stages", "trainer.resample", *FAST_PATH_KEYS)


def new_job(config: Config, overrides: Sequence[str], path: Path, runtime: Runtime) -> Job:
    """Every key is checked here, before any work."""
    began, store = time.monotonic(), open_store(config["data"])
    start = None if config["init_from"] is None else Run.open(Path(config["init_from"]))
    config, overrides = with_recipe(config, overrides, store, start, runtime)
    config = config_merge.fine_tuned(start, config, overrides) if start else config
    return replace(_Planner(config, overrides, store, start, runtime).job(path), began=began)


def resumed_job(run: Run, config: Config) -> Job:
    """`config` has the run's own settings."""
    first = config.get(FIRST_PHASES, {})
    if missing := [phase.last for phase in run.record.phases[:-1] if phase.last not in first]:
        raise SgpError(f"{run.path / 'config.yaml'} is damaged: it lacks {FIRST_PHASES}.{missing[0]}")
    configs = [*(first[phase.last] for phase in run.record.phases[:-1]), config]
    return _job(open_store(config["data"]), run.path, run.record, config, configs, resumes=True)


def model_class(config: Config) -> type[Stage]:
    return find_class(config["model"]["_target_"], Stage, "model")


@dataclass
class _Planner:
    config: Config
    overrides: Sequence[str]
    store: Store
    start: Run | None
    runtime: Runtime
    spec: NetworkSpec = field(default_factory=NetworkSpec)
    given: dict[str, nn.Module] = field(default_factory=dict)
    runs: dict[str, Run] = field(default_factory=dict)  # by the key that names each
    configs: dict[StageName, Config] = field(default_factory=dict)  # of the new detector, relation model and refiner

    @property
    def chosen(self) -> set[str]:
        return config_merge.chosen_keys(self.overrides)

    def job(self, path: Path) -> Job:
        boxes: DetectorSettings = typed(DetectorSettings, settings_of(self.config["detector"], "model"), "detector")
        last, train = self._last_stage(), self.store.split("train")
        if last != "detector" and not len(train.relations):
            raise SgpError(f"{self.store.path} has boxes but no relations, so it can train only model=detector")
        baseline = self._take_baseline()
        if self._take_detector(boxes, last):
            self.configs["detector"] = self._default_config("detector", self.config["detector"]["model"], last)
        if last == "refiner" and not baseline:
            self.configs["relation_model"] = self._default_config("relation_model", "baseline", last)
        if last == "refiner":
            of_baseline = self.runs["baseline"].config() if baseline else self.configs["relation_model"]
            self.config = config_merge.with_loss_of(of_baseline, self.config, self.chosen)
        unsized = self.configs | {last: self.config}
        self.configs = {stage: sized(config, len(train)) for stage, config in unsized.items()}
        self.config = self.configs[last] = with_canvas(self.configs[last], train)
        if (detector := self.configs.get("detector")) and detector["trainer"]["monitor"] == "recall_and_ap":
            detector["trainer"]["monitor"] = "sgdet/mAP50"  # it predicts no relations
        self._add_new_stages()
        phases = self._phases(last)
        self._settle_backbone(phases)
        self.configs[last] = self.config
        for phase in phases:
            self.configs[phase.last] = self._with_augment(self.configs[phase.last], "backbone" in phase.trains)
            log_sizes(unsized[phase.last], self.configs[phase.last], len(train))
        self.config = self.configs[last]

        if last == "detector":  # it has no model to relabel its boxes
            boxes = replace(boxes, relabel=None)
        if self.start and self.start.record.store_fingerprint == self.store.fingerprint:
            boxes = boxes.with_defaults(self.start.record.detector)
        boxes = boxes.with_defaults(self.runs["baseline"].record.detector) if baseline else boxes
        boxes = boxes.with_defaults(DetectorSettings(max_boxes=usual_max_boxes(train.box_counts)))
        words = {name: _word_settings(config) for name, config in self.configs.items() if config["words"]["use"]}
        record = RunRecord(
            self.spec,
            self.store.vocabulary,
            str(self.store.path.resolve()),
            self.store.fingerprint,
            phases,
            detector=replace(boxes, source=None, revision=None),
            label_counts=train.label_counts,
        )
        configs = [self.configs[phase.last] for phase in phases]
        first = {phase.last: _sections(config) for phase, config in zip(phases[:-1], configs, strict=False)}
        job = _job(
            self.store,
            path,
            record,
            self.config | ({FIRST_PHASES: first} if first else {}),
            configs,
            given=self.given,
            detector_share=float(baseline.detector_share) if baseline else 0,
            words=words,
            seeds={name: self.configs.get(name, configs[0])["seed"] for name in STAGES},
            init_from=self.start,
            earlier_runs=(*self.runs.values(), *filter(None, [self.start])),
        )
        check(job, self.runtime)  # first, since the identity of the data reads every image
        return replace(job, record=replace(record, depends_on=self._depends_on(words.values())))

    def _last_stage(self) -> StageName:
        kind, name = model_class(self.config), self.config["model"]["name"]
        if not issubclass(kind, Model | Detector):
            raise SgpError(f"model={name} is neither a relation model nor a detector")
        builds_on, has_baseline = getattr(kind, "builds_on", "backbone"), self.config["baseline"] is not None
        if builds_on == "backbone" and has_baseline:
            raise SgpError(f"model={name} takes no baseline=; init_from=RUN starts from a trained one")
        if builds_on == "optional baseline" and not has_baseline:  # it reads no pixels
            log.info("Without baseline=, model=%s takes no backbone, and gives only PredCls", name)
            self.config = self.config | {"backbone": {"name": "none"}}
        if issubclass(kind, Detector):
            if "loss" in self.chosen:
                raise SgpError(f"loss= is for relations, and model={name} has a loss of its own")
            return "detector"
        return "refiner" if has_baseline or builds_on == "baseline" else "relation_model"

    def _take_baseline(self) -> SceneGraphNet | None:
        if self.config["baseline"] is None:
            return None
        run = with_local_copy(Run.open(Path(self.config["baseline"])), self.config, self.chosen)
        if run.record.network.relation_model is None:
            raise SgpError(f"baseline={run.path} is a detector: name it in detector.source=")
        if run.record.network.refiner:
            raise SgpError(f"baseline={run.path} is a run of {run.model_name}, which has a baseline itself: name that")
        self.runs["baseline"] = run
        self._take(net := run.load_network(), run.config(), NETWORK_SECTIONS, str(run.path))
        return net

    def _take_detector(self, boxes: DetectorSettings, last: StageName) -> bool:
        """Returns whether a new one is to be trained first."""
        source, earlier = boxes.source, self.start.record.network if self.start else NetworkSpec()
        if last == "detector":
            if source not in (None, "auto"):
                raise SgpError("model=detector takes no detector.source; init_from=RUN starts from a trained one")
            return False
        if source is None and self.start:
            is_new = earlier.detector and "baseline" not in self.runs
            source = "auto" if is_new else str(self.start.path) if earlier.box_network else None
        if source in (None, "auto"):
            return source == "auto" and not (self.spec.detector or self.spec.box_network)
        counts = self.store.split("train").label_counts
        if (found := load_detector(replace(boxes, source=source), self.store.vocabulary, counts)) is None:
            raise SgpError(f"detector.source={source}: training takes a detector's run, or an open-vocabulary detector")
        backbone = found.spec.backbone
        assert backbone is not None
        theirs = merged(compose("train", ["backbone=owlvit"]), {"backbone.source": backbone.source})
        asked, name = self.config["backbone"]["name"], backbone.name
        shares = "baseline" not in self.runs and asked != "none" and ("backbone" not in self.chosen or asked == name)
        if is_run(Path(str(source))):
            run = self.runs["detector.source"] = Run.open(Path(str(source)))
            theirs, shares = run.config(), shares and not run.record.network.box_network
        else:
            found.spec = replace(found.spec, backbone=replace(backbone, fp32=not self.runtime.uses_bf16(backbone)))
        if shares:
            log.info("The relation model takes the detector's backbone, %s, unless backbone= names another", name)
            self._take(found, theirs, ("backbone", "pyramid"), "the detector")
        elif not self._is_carried(found):
            check_vocabulary(found.vocabulary, self.store)
            self.spec, self.given["box_network"] = replace(self.spec, box_network=found.spec), found
        return False

    def _is_carried(self, detector: SceneGraphNet) -> bool:
        """By the baseline."""
        own = finder_of(self.runs["baseline"].load_network()) if "baseline" in self.runs else None
        return own is not None and own.identity("detector") == detector.identity("detector")

    def _take(self, net: SceneGraphNet, theirs: Config, sections: Collection[str], owner: str) -> None:
        """Its stages are given, with their sections of the configuration. They are frozen unless the user says not."""
        check_vocabulary(net.vocabulary, self.store)
        self.spec, self.given = net.spec, dict(net.named_children())
        ours, fixed = picked(self.config, self.chosen), picked(theirs, sections)
        for key, value in fixed.items():
            is_asked = key in self.chosen or key.removesuffix(".name") in self.chosen
            is_free = key == "backbone.train" or (key == "backbone.source" and "baseline" in self.runs)
            if is_asked and not is_free and value not in (ours.get(key), absolute(ours.get(key))):
                raise SgpError(f"{key} cannot change here: {owner} was trained with {value}")
        trains = {"backbone.train": ours.get("backbone.train") and "backbone.train" in self.chosen}
        self.config = self.config | {section: theirs[section] for section in sections}
        self.config = merged(self.config, {key: bool(value) for key, value in trains.items() if net.backbone})

    def _default_config(self, stage: StageName, model: str, last: StageName) -> Config:
        """A default detector takes the user's `trainer` keys. A default baseline keeps its own, for every refiner."""
        choices = [*config_merge.config_folders(self.overrides), f"model={model}"]
        if stage == "relation_model" and self.config["backbone"].get("train"):  # the recipe says how that trains
            choices += experiment_of(self.overrides)
        own = compose("train", choices)
        keys = ["augment", *(f"trainer.{key}" for key in OF_EVERY_PHASE)]
        if stage == "detector":
            own["optimizer"] = self.config["optimizer"]
            keys += [key for key in self.chosen if key.startswith("trainer.") and key not in OF_THE_NAMED_MODEL]
            keys += ["seed"] * (last != "refiner" or "baseline" in self.runs)
        elif not self.config["backbone"].get("train"):
            keys += FAST_PATH_KEYS
        else:
            keys += self.chosen & {"trainer.backbone_learning_rate"}
        if earlier := self.start and getattr(self.start.record.network, stage):
            own["model"] = {"name": earlier.name, "_target_": earlier.target, **earlier.settings}
            own["words"] = self.config["words"] | {"use": earlier.word_width > 0}
            keys += ["trainer.epochs"] * (self.config["trainer"]["epochs"] == 0)  # the weights are only carried over
        return merged(own | {"augment": {}}, picked(self.config, keys))

    def _add_new_stages(self) -> None:
        config = self.config
        new: dict[str, Any] = {name: _stage(name, each["model"]) for name, each in self.configs.items()}
        if not self.given.keys() - {"box_network"} and config["backbone"]["name"] != "none":
            self.spec = replace(self.spec, backbone=self.runtime.on_main(lambda: backbone_settings(config["backbone"])))
            if config["pyramid"]["name"] != "none":
                new["pyramid"] = _stage("pyramid", config["pyramid"])
        if (backbone := self.spec.backbone) and "relation_model" in new:
            new["pooler"] = _stage("pooler", config["pooler"])
            # The tokens of a pretrained detector describe an object better than the mean over its box does.
            reads_tokens = backbone.text_width and find_class(new["pooler"].target, Pooler, "pooler") is MeanPooler
            self.spec = replace(
                self.spec, detector_tokens=bool(reads_tokens and (self.spec.detector or "detector" in new))
            )
        self.spec = replace(self.spec, **new)
        needs_pixels = {"detector.source=auto or model=detector": "detector" in new}
        needs_pixels |= {
            f"{group}={config[group]['name']}": config[group]["name"] not in ("none", "auto")
            for group in ("pyramid", "augment")
        }
        if backbone is None and (keys := [key for key, needs in needs_pixels.items() if needs]):
            raise SgpError(f"{keys[0]} needs a backbone")
        if "detector.model" in self.chosen and not self.spec.detector:
            raise SgpError("detector.model names the detector that detector.source=auto trains: set that too")
        if any(config_merge.under(key, ["pooler"]) for key in self.chosen) and not self.spec.pooler:
            raise SgpError("a pooler needs a backbone and a relation model")

    def _phases(self, last: StageName) -> tuple[PhaseRecord, ...]:
        present = [name for name in STAGES if getattr(self.spec, name)]
        trains_backbone = bool(self.config["backbone"].get("train"))
        trains: dict[StageName, set[str]] = {name: {name} for name in STAGES if name in self.configs}
        trains.get("relation_model", set()).add("pooler")
        first = {name for name in ("backbone", "pyramid") if name in present and name not in self.given}
        if first := first - (set() if trains_backbone else {"backbone"}):
            if "relation_model" in trains:
                trains["relation_model"] |= trains.pop("detector", set())
            next(iter(trains.values())).update(first)
        if trains_backbone and "backbone.train" in self.chosen:
            trains[last] = set(present)
        if (asked := _trainer_settings(self.config).stages) is not None:
            if absent := [name for name in asked if name not in present]:
                raise SgpError(f"trainer.stages names the {absent[0]}, but this network has only: {', '.join(present)}")
            trains[last] = set(asked)
        return tuple(PhaseRecord(name, tuple(each for each in present if each in trains[name])) for name in trains)

    def _settle_backbone(self, phases: Sequence[PhaseRecord]) -> None:
        """Whether its weights are the run's own, and the precision that evaluation and prediction are to follow."""
        if (backbone := self.spec.backbone) is None:
            return
        trains = any("backbone" in phase.trains for phase in phases)
        self.config = merged(self.config, {"backbone.train": trains})
        if "backbone" in self.given:
            backbone = replace(backbone, fine_tuned=backbone.fine_tuned or trains)
        else:
            earlier = self.start and self.start.record.network.backbone
            inherits = bool(earlier and earlier.fine_tuned and earlier.source == backbone.source)
            backbone = replace(backbone, fine_tuned=trains or inherits)
            backbone = replace(backbone, fp32=not self.runtime.uses_bf16(backbone))
        self.spec = replace(self.spec, backbone=backbone)

    def _with_augment(self, config: Config, trains_backbone: bool) -> Config:
        """Augmented images do not wear out, so such a phase uses all of `trainer.minutes` unless it is given epochs."""
        if config["augment"]["name"] == "auto":
            is_asked = self.spec.backbone and any(key.startswith("augment.") for key in self.chosen)
            augment = config["augment"] | {"name": "default"} if trains_backbone or is_asked else {"name": "none"}
            config = config | {"augment": augment}
        if config["trainer"]["minutes"] and trains_backbone and config["augment"]["name"] != "none":
            return merged(config, {key: ENDLESS for key in LENGTHS if key not in self.chosen})
        return config

    def _depends_on(self, words: Collection[WordSettings]) -> dict[str, str]:
        """What the settings only name, by the words that a message uses for it."""
        backbone, splits = self.spec.backbone, ("train", "val")
        images = [images_digest(self.store, split) for split in splits] if backbone or self.spec.box_network else None
        runs = self.runs | ({"init_from": self.start} if self.start else {})
        classes = [kind for config in self.configs.values() for kind in _classes(config)]
        return {
            "data": identity(self.store.fingerprint, images),
            "code": identity(classes, [getattr(getattr(self.spec, name), "code", None) for name in STAGES]),
            "backbone weights": identity(backbone and backbone.checksum),
            "word vectors": identity([each.file or Path(each.encoder) for each in words]),
        } | {key: identity(run.read(run.which)["model"]) for key, run in runs.items()}


def with_local_copy(run: Run, config: Config, chosen: Collection[str]) -> Run:
    """Where a run brings the backbone, `backbone.source` can only say where a copy of it lies."""
    asked, backbone = config["backbone"].get("source"), run.record.network.backbone
    is_copy = "backbone.source" in chosen and not (backbone and backbone.source in (asked, absolute(asked)))
    return run.with_backbone(asked) if is_copy else run


def absolute(path: object) -> str | None:
    return None if path is None else str(Path(str(path)).resolve())


def _job(store: Store, path: Path, record: RunRecord, config: Config, configs: Sequence[Config], **more: Any) -> Job:
    paths = {key: absolute(config["data"][key]) for key in ("store", "images", "cache")}
    return Job(
        store=store,
        path=path,
        record=record,
        recipes=[*map(_recipe, configs)],
        logger=typed(LoggerSettings, config["logger"], "logger"),
        config=config | {"run_dir": str(path), "data": paths},
        **more,
    )


def _sections(config: Config) -> Config:
    """Those that a phase reads, without the keys that say where it runs."""
    return {key: config[key] for key in PHASE_SECTIONS} | {"trainer": settings_of(config["trainer"], *RUNTIME_SETTINGS)}


def _stage(name: StageName, section: Config) -> StageSpec:
    key = name if name in NETWORK_SECTIONS else "model"
    kind = find_class(section["_target_"], KINDS[name], key)
    checked(kind, settings_of(section), key)
    return StageSpec(
        section["name"], section["_target_"], settings_of(section), code=identity(kind) if is_users(kind) else None
    )


def _classes(config: Config) -> tuple[type[Loss], type[torch.optim.Optimizer], type | None]:
    """The loss, the optimiser and the transform."""
    loss = find_class(config["loss"]["_target_"], Loss, "loss")
    optimizer = find_class(config["optimizer"]["_target_"], torch.optim.Optimizer, "optimizer")
    if config["augment"]["name"] == "none":
        return loss, optimizer, None
    from sgp.data.transforms import Transform  # torchvision is slow to import

    return loss, optimizer, find_class(config["augment"]["_target_"], Transform, "augment")


def _trainer_settings(config: Config) -> TrainerSettings:
    return call(TrainerSettings, settings=settings_of(config["trainer"], *RUNTIME_SETTINGS, "sized_for"), key="trainer")


def _recipe(config: Config) -> Recipe:
    loss, optimizer, transform = classes = _classes(config)
    return Recipe(
        loss=partial(loss, **checked(loss, settings_of(config["loss"]), "loss")),
        optimizer=OptimizerSettings(optimizer, settings_of(config["optimizer"])),
        trainer=_trainer_settings(config),
        transform=transform and partial(transform, **checked(transform, settings_of(config["augment"]), "augment")),
        seed=typed(Seed, config["seed"], "seed"),
        identity=identity(config_merge.recipe(_sections(config)), classes, model_class(config)),
    )


def _word_settings(config: Config) -> WordSettings:
    settings: WordSettings = typed(WordSettings, settings_of(config["words"], "use"), "words")
    if settings.file and not settings.file.is_file():
        raise SgpError(f"there is no file of word vectors at {settings.file}")
    return settings

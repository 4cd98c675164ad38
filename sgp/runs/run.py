"""A run directory: its record, its checkpoints, and the network in them. `docs/training.md` describes the files."""

import logging
import os
import re
import secrets
import subprocess
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Annotated, Any, Literal, Self, get_args
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch
import yaml
from pydantic import Field

from sgp.checksums import Checksums
from sgp.errors import SgpError
from sgp.evaluation.final_graph import Calibration
from sgp.files import RUN_ADVICE, atomic, read_json, write_json, write_text, writing
from sgp.graph import Task, Vocabulary
from sgp.identity import identity
from sgp.models.detectors.selection import DetectorSettings
from sgp.models.network import SceneGraphNet, build
from sgp.models.spec import NetworkSpec, StageName
from sgp.output_folder import OutputFolder, refuse_link
from sgp.runs import migrations
from sgp.runs.hub_runs import local_run
from sgp.settings import typed
from sgp.version import VERSION

log = logging.getLogger(__name__)

FORMAT = "sgp-run"
FORMAT_VERSION = 3
RUNS = Path("runs")
RECORD, CONFIG, LOG = "run.json", "config.yaml", "metrics.jsonl"
FILES = (RECORD, CONFIG, LOG, "best.pt", "last.pt")
# What every config.yaml has, in any format.
REQUIRED = {
    "model": ("name", "_target_"),
    "backbone": ("name",),
    "words": ("use",),
    "loss": (),
    "trainer": ("epochs", "monitor"),
    "logger": ("name", "project"),
    "data": ("images",),
}
LIBRARIES = ("torch", "torchvision", "transformers", "numpy", "h5py", "hydra-core")

Which = Literal["best", "last"]


def _git_commit() -> str | None:
    """Of the checkout that sgp runs from, with "-dirty" if it has changes."""
    checkout = Path(__file__).resolve().parents[2]
    if not (checkout / ".git").exists():
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _versions() -> dict[str, str]:
    return {"python": python_version(), "sgp": VERSION} | {name: version(name) for name in LIBRARIES}


@dataclass(frozen=True)
class PhaseRecord:
    """A stretch of training, with one schedule. The network is cut after its stage `last`."""

    last: StageName
    trains: tuple[StageName, ...]


@dataclass(frozen=True)
class RunRecord:
    """The content of run.json."""

    network: NetworkSpec
    vocabulary: Vocabulary
    store: str
    store_fingerprint: str
    phases: tuple[PhaseRecord, ...] = ()
    depends_on: dict[str, str] = field(default_factory=dict)  # the identity of what its settings only name
    word_source: str | None = None
    id: Annotated[str, Field(pattern=r"^\w+$")] = field(default_factory=lambda: secrets.token_hex(4))  # also in W&B
    git_commit: str | None = field(default_factory=_git_commit)
    versions: dict[str, str] = field(default_factory=_versions)
    finished: str | None = None  # when, in UTC
    best_epoch: int | None = None  # this and the next three are of the last phase
    val: dict[str, float] = field(default_factory=dict)  # the best checkpoint's metrics
    parameters: int | None = None  # those that it trained
    training_seconds: float | None = None
    bf16: bool | None = None  # whether its training steps ran in it
    detector: DetectorSettings = field(default_factory=DetectorSettings)  # how its boxes are chosen
    label_counts: tuple[int, ...] = ()  # boxes in the training split, for an open-vocabulary detector's prior
    calibration: dict[Task, Calibration] = field(default_factory=dict)  # of the best checkpoint, chosen on val


@dataclass(frozen=True)
class Run:
    """It can stand for its path, as in `sgp.load(run)`."""

    path: Path
    record: RunRecord
    which: Which = "best"  # the checkpoint that `load_network` reads
    image_keys: Checksums | None = field(default=None, compare=False, repr=False)  # `save` puts them in a checkpoint

    def __fspath__(self) -> str:
        return str(self.path if self.which == "best" else self.checkpoint(self.which))

    @classmethod
    def open(cls, path: Path) -> Self:
        """From its directory, from the best.pt or last.pt in it, or from its Hugging Face repository."""
        path = local_run(path)
        if path.name in ("best.pt", "last.pt") and not path.is_dir():
            return replace(cls.open(path.parent), which="best" if path.stem == "best" else "last")
        if not (path / RECORD).is_file():
            cause = (
                f"it has no {RECORD}" if path.is_dir() else "name the directory" if path.exists() else "no such folder"
            )
            raise SgpError(f"{path} is not a run directory: {cause}")
        content = read_json(path / RECORD)
        if not isinstance(content, dict) or content.pop("format", None) != FORMAT:
            raise SgpError(f"{path / RECORD} is not the record of a run")
        if (found := typed(int, content.pop("version", None), f"{path / RECORD}: version")) > FORMAT_VERSION:
            raise SgpError(f"{path} has format version {found}; this sgp reads up to {FORMAT_VERSION}: upgrade")
        try:
            content = content if found == FORMAT_VERSION else migrations.record(content, found)
        except (LookupError, TypeError, AttributeError) as error:
            raise SgpError(f"{path / RECORD} is damaged: {error}") from error
        run = cls(path, typed(RunRecord, content, f"{path / RECORD}: record"))
        if re.search(r"[/\\$]|\.\.", run.model_name + run.backbone_name):  # they go into file names
            raise SgpError(f"{path / RECORD}: the name of a model or a backbone cannot be a path")
        return run

    def with_backbone(self, folder: str | os.PathLike[str] | None) -> Self:
        """The run with its pretrained backbone read from a local copy, which must hold the same weights."""
        if folder is None:
            return self
        spec, copy = self.record.network, Path(folder).expanduser().resolve()
        backbone = spec.backbone
        if backbone is None or backbone.source is None:
            raise SgpError(f"backbone.source={folder}, but {self.path} has no pretrained backbone")
        if not copy.is_dir():
            raise SgpError(f"backbone.source={folder} must be a folder with a copy of {backbone.source}")
        if backbone.checksum is None and not backbone.has_own_weights:
            log.warning("%s has no checksum of its backbone, so %s is taken on trust", self.path, folder)
        replace(backbone, local_copy=str(copy)).weights_identity()

        def redirected(spec: NetworkSpec) -> NetworkSpec:
            if spec.backbone and spec.backbone.source == backbone.source:
                spec = replace(spec, backbone=replace(spec.backbone, local_copy=str(copy)))
            return replace(spec, box_network=spec.box_network and redirected(spec.box_network))

        return replace(self, record=replace(self.record, network=redirected(spec)))

    def write(self, config: dict[str, Any] | None = None) -> Self:
        """The record comes first, since it is what marks the other files as sgp's."""
        with writing(self.path, RUN_ADVICE):
            write_json(self.path / RECORD, {"format": FORMAT, "version": FORMAT_VERSION, **asdict(self.record)})
            if config is not None:
                write_text(self.path / CONFIG, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        return self

    def finish(self, **outcome: Any) -> Self:
        now = datetime.now(UTC).isoformat()
        return replace(self, record=replace(self.record, finished=now, **outcome)).write()

    def save_calibration(self) -> None:
        """Add it to a record of any format, and change nothing else there."""
        path = refuse_link(self.path / RECORD)
        with writing(self.path, "copy the run to a folder of your own"):
            write_json(path, read_json(path) | {"calibration": asdict(self.record)["calibration"]})

    def config(self) -> dict[str, Any]:
        path = self.path / CONFIG
        try:
            config = typed(dict[str, Any], yaml.safe_load(path.read_bytes()), str(path))
        except (FileNotFoundError, yaml.YAMLError) as error:
            raise SgpError(f"{path} is missing, or is not valid YAML: {error}") from error
        for section, keys in REQUIRED.items():
            if not isinstance(config.get(section), dict) or any(key not in config[section] for key in keys):
                raise SgpError(f"{path} is damaged: its section {section} is missing or incomplete")
        return migrations.config(config)

    @property
    def model_name(self) -> str:
        return self.record.network.last.name

    @property
    def backbone_name(self) -> str:
        return backbone.name if (backbone := self.record.network.backbone) else "none"

    @property
    def vocabulary(self) -> Vocabulary:
        return self.record.vocabulary

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.record.network.tasks

    @property
    def store_path(self) -> Path:
        return Path(self.record.store)

    @property
    def group(self) -> str:
        """The W&B group of this run's training and evaluations."""
        return f"{self.model_name}-{self.record.id}"

    def checkpoint(self, which: Which) -> Path:
        return self.path / f"{which}.pt"

    def save(self, which: Which, state: dict[str, Any]) -> None:
        keys = {} if self.image_keys is None else {"trained_on": torch.from_numpy(self.image_keys)}
        path = self.checkpoint(which)
        with writing(path, f"{RUN_ADVICE}; resume=true goes on"), atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"version": FORMAT_VERSION, **keys, **state}, file)

    def trained_on(self) -> Checksums:
        """The `image_keys` of every image that went into the weights, if the checkpoint lists them."""
        return np.asarray(self.read(self.which).get("trained_on", []), np.int64)

    def load(self, which: Which, net: SceneGraphNet) -> dict[str, Any]:
        """Put a checkpoint's weights into `net`, and return the whole checkpoint in the current format."""
        state = self.read(which)
        try:
            state = state if state.get("version") == FORMAT_VERSION else migrations.checkpoint(state, net)
            net.load_state_dict(state["model"])
        except (RuntimeError, LookupError, TypeError, AttributeError) as error:
            raise SgpError(f"{self.checkpoint(which)} does not fit the network in {RECORD}: {error}") from error
        return state

    def read(self, which: Which) -> dict[str, Any]:
        return read_tensors(self.checkpoint(which))

    def build_network(self, *, any_code: bool = False) -> SceneGraphNet:
        """Without its weights. Unless `any_code`, a class of the user's must be as it was in training."""
        net = build(self.record.network, self.vocabulary)
        if not any_code and (changed := next(_changed_classes(net), None)):
            raise SgpError(
                f"the code of {changed} has changed since {self.path} was trained, so its results would too: restore "
                "it, or carry the weights over to the new code by repeating its sgp train command, in a new run_dir, "
                f"with init_from={self.path} trainer.epochs=0"
            )
        return net

    def load_network(self, *, any_code: bool = False) -> SceneGraphNet:
        """On the CPU, ready to predict."""
        net = self.build_network(any_code=any_code)
        if (phase := self.load(self.which, net).get("phase", 0)) < len(self.record.phases) - 1:
            stage = self.record.phases[phase].last.replace("_", " ")
            raise SgpError(f"{self.path} has trained only its {stage}: go on with resume=true run_dir={self.path}")
        return net


def read_tensors(path: Path) -> dict[str, Any]:
    """Tensors and plain values only: no code in the file is run."""
    if not path.is_file():
        raise SgpError(f"the checkpoint {path} is missing")
    try:
        with ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not look at the checksums
                raise BadZipFile
        return {**torch.load(path, map_location="cpu", weights_only=True)}
    except PermissionError:
        raise
    except Exception as error:  # damage shows as almost any error of zipfile, zlib, pickle or torch
        raise SgpError(f"the checkpoint {path} is truncated or damaged, or holds more than tensors") from error


def _changed_classes(net: SceneGraphNet) -> Iterator[str]:
    for name, stage in net.stages().items():
        described = getattr(net.spec, name)
        if described.code and described.code != identity(type(stage.network if name == "backbone" else stage)):
            yield described.target
    if isinstance(net.box_network, SceneGraphNet):
        yield from _changed_classes(net.box_network)


def is_run(path: Path) -> bool:
    """Whether `Run.open` should be tried on it."""
    return (path / RECORD).exists() or (path.suffix == ".pt" and (path.parent / RECORD).exists())


def run_folder(path: Path) -> OutputFolder:
    """Training writes in place, so it has no manifest: a run's record shows that the files beside it are the run's."""

    def unlisted(path: Path) -> tuple[str, ...]:
        content = read_json(path / RECORD) if (path / RECORD).is_file() else None
        return FILES if isinstance(content, dict) and content.get("format") == FORMAT else ()

    return OutputFolder(path, ".training.json", unlisted)


def holds_work(path: Path) -> bool:
    """Whether a new run in this directory would destroy a finished run, or weights that a training step went into."""
    if not (path / RECORD).exists():
        return any((path / f"{which}.pt").exists() for which in get_args(Which))
    run = Run.open(path)
    saved = (run.read(which) for which in get_args(Which) if run.checkpoint(which).exists())
    return bool(run.record.finished) or any(state.get("steps") != 0 for state in saved)


def new_run_path(name: str) -> Path:
    return RUNS / f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{name}_{secrets.token_hex(2)}"


def known_runs(store: Path | None = None) -> list[Run]:
    """The runs under `runs/`, or those of them that were trained on this store."""
    runs = []
    for record in sorted(RUNS.rglob(RECORD)):
        try:
            runs.append(Run.open(record.parent))
        except SgpError as error:
            log.warning("Passed over: %s", error)
    return [run for run in runs if store is None or run.store_path == store.resolve()]


def newest_finished_run(store: Path | None = None) -> Run:
    if finished := [run for run in known_runs(store) if run.record.finished]:
        return max(finished, key=lambda run: run.record.finished or "")
    raise SgpError(
        f"there is no finished run in {RUNS}/{f' for {store}' if store else ''}: train, or set checkpoint=RUN"
    )

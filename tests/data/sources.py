"""Small source files, and reading them as a user does."""

import hashlib
import json
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from omegaconf import OmegaConf
from PIL import Image

from sgp.api.config import compose, plain
from sgp.api.preprocess import preprocess as run
from sgp.data.store import Store
from sgp.errors import SgpError
from tests.commands import sgp
from tests.data.server import zipped

STORE = Path("store.h5")
LABELS, PREDICATES = ("cat", "mat", "hat"), ("on", "near")


@cache
def _defaults(source):
    return compose("preprocess", [f"data={source}", f"data.store={STORE}", "report=false"])


def preprocess(source, root, *options):
    """The command's own work. Composing its configuration takes longer, so that is done once."""
    config = OmegaConf.merge(_defaults(source), OmegaConf.from_dotlist([f"data.root={root}", *options]))
    run(plain(config, "preprocess", options))
    return Store.open(STORE.resolve())


def refusal(source, root, *options):
    """The error line. No store may have been written."""
    outcome = sgp("preprocess", f"data={source}", f"data.root={root}", "data.store=refused.h5", *options, check=False)
    assert not Path("refused.h5").exists()
    return outcome.error


def failure(source, root, *options):
    """As `refusal`, but quicker: the message of the error."""
    with pytest.raises(SgpError) as error:
        preprocess(source, root, *options)
    return str(error.value)


def events(store):
    """The summary's count of each event, over all splits."""
    return {event: sum(counts.values()) for event, counts in store.origin.summary["events"].items()}


def notes(store):
    return "\n".join(store.origin.summary["notes"])


def content(store):
    """Everything that training sees, but for where the images are."""
    return {
        name: [(graph.image_id, graph.size, graph.boxes.tolist(), graph.triples()) for graph in graphs]
        for name, graphs in store.splits.items()
    }


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


@contextmanager
def edited(path):
    value = json.loads(path.read_bytes())
    yield value
    write_json(path, value)


def coco_file(images, ids=(0, 1, 2), labels=LABELS, predicates=PREDICATES):
    """Every image shows a cat on a mat, and a hat near the cat."""
    boxes = ([10, 5, 20, 15], [5, 20, 50, 20], [40, 2, 12, 10])
    return {
        "images": [{"id": n, "file_name": f"{n}.jpg", "width": 64, "height": 48} for n in images],
        "annotations": [
            {"id": 10 * n + ids[k], "image_id": n, "category_id": ids[k], "bbox": list(box)}
            for n in images
            for k, box in enumerate(boxes)
        ],
        "categories": [{"id": n, "name": name} for n, name in zip(ids, labels, strict=True)],
        "rel_categories": [{"id": n, "name": name} for n, name in zip(ids, predicates, strict=False)],
        "rel_annotations": [
            {"image_id": n, "subject_id": 10 * n + ids[s], "object_id": 10 * n + ids[o], "predicate_id": ids[p]}
            for n in images
            for s, o, p in ((0, 1, 0), (2, 0, 1))
        ],
    }


def write_coco(root=Path("own"), **options):
    """Eight training and two test images, with images, in Maelic's layout."""
    for split, images in (("train", range(8)), ("test", range(8, 10))):
        write_json(root / split / "_annotations.coco.json", coco_file(images, **options))
        for n in images:
            noise = np.random.default_rng(n).integers(256, size=(48, 64, 3), dtype=np.uint8)
            Image.fromarray(noise).save(root / split / f"{n}.jpg")
    return root


def publish(server, folder):
    """Serve a Visual Genome folder in the real archives' layout, and return the overrides that name them."""

    def archive(name):
        paths = [folder / name] if (folder / name).is_file() else (folder / name).iterdir()
        return zipped({path.relative_to(folder).as_posix(): path.read_bytes() for path in paths})

    files = {
        "graphs": ("VG-SGG.h5", (folder / "VG-SGG.h5").read_bytes()),
        "dictionary": ("VG-SGG-dicts.json", (folder / "VG-SGG-dicts.json").read_bytes()),
        "image_data": ("image_data.json.zip", archive("image_data.json")),
        "captions": ("region_descriptions.json.zip", archive("region_descriptions.json")),
        "images": ("images.zip", archive("VG_100K")),
        "images2": ("images2.zip", archive("VG_100K_2")),
    }
    return [
        override
        for key, (name, data) in files.items()
        for override in (
            f"data.files.{key}.urls={server.url(name, data)}",
            f"data.files.{key}.checksums=sha256:{hashlib.sha256(data).hexdigest()}",
            f"data.files.{key}.size={len(data)}",
        )
    ]

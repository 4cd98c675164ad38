import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader

from sgp.data.boxes import Boxes
from sgp.data.examples import Canvas, ImageFormat
from sgp.data.loader import ImageFiles, Loader
from sgp.data.sampling import BatchIndices
from sgp.data.store import FORMAT_VERSION, Origin, Store
from sgp.errors import SgpError
from sgp.graph import Task
from tests.commands import sgp
from tests.data.sources import STORE, content, edited, preprocess, write_coco

RELEASED = Path(__file__).with_name("released")
KILLED_BEFORE_THE_RENAME = "import os; os.fsync = lambda file: os.kill(os.getpid(), 9)"
DISK_IS_FULL = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"


def test_a_version_1_store_opens_whole():
    """Never write this file again: it stands for the stores that users have."""
    store = Store.open(RELEASED / "store-v1.h5")
    assert store.vocabulary.labels == ("café", "mat", "帽子")
    assert store.vocabulary.predicates == ("__no_relation__", "on", "next to")
    assert content(store) == {
        "train": [
            ("1", (64, 48), [[10, 5, 30, 20.5], [5, 20, 55, 40]], [("café", "on", "mat"), ("mat", "next to", "café")]),
            ("two", None, [], []),
        ],
        "val": [("3", (20, 30), [[0, 0, 20, 30]], [("帽子", "on", "帽子")])],
        "test": [("4", (64, 48), [[1, 2, 3, 4], [5, 6, 7, 8]], [("帽子", "next to", "mat")])],
    }
    assert [list(graphs.files) for graphs in store.splits.values()] == [["a/1.jpg", ""], ["3.png"], ["4.jpg"]]
    assert list(store.captions()) == ["a café on a mat", "a mat"]
    assert store.origin == Origin("coco", "Own", "pixels", True, False, {"notes": ["A note."]})
    assert (store.fingerprint, store.images, store.has_captions) == ("1c78aee687338801", RELEASED, True)


def test_every_format_version_has_a_released_store():
    assert {path.name for path in RELEASED.glob("*.h5")} == {f"store-v{n + 1}.h5" for n in range(FORMAT_VERSION)}


def test_what_is_not_a_whole_store_is_never_opened():
    good = preprocess("coco", write_coco())
    whole, boxes = STORE.read_bytes(), good.split("train").boxes.tobytes()
    for damaged in (
        b"",
        whole[: len(whole) // 2],
        whole.replace(boxes, boxes[::-1]),
        whole.replace(b"8.jpg", b"7.jpg"),
    ):
        STORE.write_bytes(damaged)
        with pytest.raises(SgpError, match="cannot be read as a store"):
            Store.open(STORE)
        assert preprocess("coco", "own").fingerprint == good.fingerprint
    with h5py.File(STORE, "r+") as file:
        file.attrs["version"] = FORMAT_VERSION + 1
    with pytest.raises(SgpError, match="upgrade"):
        Store.open(STORE)


def test_a_source_file_is_neither_opened_nor_overwritten_as_a_store(standin):
    path = standin / "VG-SGG.h5"
    before = path.read_bytes()
    with pytest.raises(SgpError, match="not a store"):
        Store.open(path)
    assert "not overwritten" in sgp("preprocess", f"data.root={standin}", f"data.store={path}", check=False).error
    assert path.read_bytes() == before


@pytest.mark.parametrize("mishap", [KILLED_BEFORE_THE_RENAME, DISK_IS_FULL], ids=["killed", "disk full"])
def test_the_old_store_outlives_a_mishap(mishap):
    old = preprocess("coco", write_coco()).path.read_bytes()
    command = [sys.executable, "-B", "-c", f"{mishap}; from sgp.cli import main; main()"]
    options = ["preprocess", "data=coco", "data.root=own", f"data.store={STORE}", "seed=1"]
    outcome = subprocess.run([*command, *options], capture_output=True, text=True)
    if mishap == DISK_IS_FULL:
        assert outcome.stderr.splitlines()[-1].startswith(f"error: cannot write {STORE}")
    assert outcome.returncode == (1 if mishap == DISK_IS_FULL else -signal.SIGKILL)
    assert STORE.read_bytes() == old
    preprocess("coco", "own")
    assert sorted(path.name for path in Path().iterdir()) == ["own", STORE.name]


def test_a_store_moves_with_its_images_or_is_told_where_they_are(tmp_path):
    sgp("preprocess", "data=coco", f"data.root={write_coco(Path('a/own'))}", "data.store=a/s.h5", "report=false")
    shutil.move("a", "b")
    assert Store.open(Path("b/s.h5")).image_paths("test")[0] == tmp_path / "b/own/test/8.jpg"
    shutil.move("b/s.h5", "s.h5")
    train = ["train", "data.store=s.h5", "model=baseline", "backbone=tiny", "trainer.epochs=1", "logger=none"]
    assert "set data.images=DIR" in sgp(*train, check=False).error
    sgp(*train, "data.images=b/own", "run_dir=run")
    sgp("eval", "checkpoint=run", "data.images=b/own", "logger=none", "report=false")
    assert Path("run/metrics.json").is_file()


def test_the_fingerprint_follows_the_content_and_not_the_place():
    prints = [preprocess("coco", write_coco(Path(place))).fingerprint for place in ("own", "elsewhere")]
    assert prints[0] == prints[1]
    Image.new("RGB", (64, 48)).save("own/test/8.jpg")
    prints.append(preprocess("coco", "own").fingerprint)
    with edited(Path("own/test/_annotations.coco.json")) as file:
        file["annotations"][0]["bbox"][0] += 1
    prints.append(preprocess("coco", "own").fingerprint)
    assert len(set(prints)) == 3


def examples(store, images, workers=0):
    files, image_format = ImageFiles(store.image_paths("train"), False), ImageFormat(Canvas(32, 32, False))
    loader = Loader(Boxes(store.split("train")), workers=workers, image_format=image_format, files=files)
    return [
        [batch.images.pixels, batch.boxes, targets.labels, targets.predicates]
        for batch, targets in loader.examples(BatchIndices.of(np.array([image]), Task.SGCLS) for image in images)
    ]


@dataclass
class Examples:
    store: Store

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return os.getpid(), next(self.store.captions()), examples(self.store, [index])[0]


def test_four_threads_read_the_same_samples_as_none(shapes):
    store = Store.open(shapes)
    torch.testing.assert_close(examples(store, range(20), workers=4), examples(store, range(20)), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*use of fork")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_two_processes_read_the_same_samples_as_none(shapes, start):
    store = Store.open(shapes)
    workers = DataLoader(Examples(store), batch_size=None, num_workers=2, multiprocessing_context=start)
    processes, captions, samples = zip(*workers, strict=True)
    assert len(set(processes)) == 2
    assert set(captions) == {next(store.captions())}
    torch.testing.assert_close(samples, examples(store, range(8)), rtol=0, atol=0)

"""The tutorial's `sgp` commands, in order, with generated scenes in place of a person's labelling."""

import json
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from sgp.data.external.label_studio_tasks import TASKS, labelling_setup, local_files_url, write_tasks
from sgp.data.store import Store
from sgp.graph import Vocabulary
from tests.commands import ROOT, sgp
from tests.data.sources import write_json

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
SMALL = {
    "preprocess": ["report=false"],
    "train": ["backbone=tiny", "trainer.epochs=1", "detector.max_boxes=6", "logger=none"],
    "eval": ["report=false", "logger=none"],
    "predict": ["drawings=none"],
}
LABELLED, CORRECTED = 10, 2


def submitted(tasks):
    return [task | {"annotations": task["predictions"]} for task in tasks]


def test_the_tutorial_goes_from_an_export_to_graphs_and_back(shapes):
    store, photos = Store.open(shapes), Path("photos")
    scenes = [replace(graph, file=f"{graph.image_id}.png") for graph in store.split("val")]
    photos.mkdir()
    for graph, path in zip(scenes, store.image_paths("val"), strict=True):
        shutil.copy(path, photos / graph.file)
    write_tasks(Path(), scenes[:LABELLED], store.vocabulary, local_files_url(photos))
    tasks = submitted(json.loads(Path(TASKS).read_text()))
    write_json(Path("export.json"), tasks[:-2])
    write_json(Path("test.json"), tasks[-2:])

    for line in re.findall(r"^\$ sgp (.*)", PAGE, re.MULTILINE):
        command, *keys = shlex.split(line)
        sgp(command, *keys, *SMALL[command])
        if command == "predict":
            drafts = json.loads(Path("graphs", TASKS).read_text())
            write_json(Path("corrected.json"), drafts[: LABELLED - 1] + submitted(drafts[LABELLED - 1 :]))

    first, second = (Store.open(f"data/{name}.h5").splits.values() for name in ("mine", "more"))
    assert [len(graphs) for graphs in first] == [7, 1, 2]
    read = {graph.image_id: (graph.boxes.tolist(), graph.triples()) for graphs in first for graph in graphs}
    assert read == {graph.image_id: (graph.boxes.tolist(), graph.triples()) for graph in scenes[:LABELLED]}
    assert [*first][-1].boxes.tolist() == [*second][-1].boxes.tolist()  # although a test image was drafted too
    assert sum(map(len, second)) == LABELLED + CORRECTED
    assert "mAP50" in json.loads(Path("runs/mine/metrics.json").read_text())["sgdet"]
    named = re.findall(r"`((?:data|runs|graphs)/[\w./]+)`", PAGE)
    assert named and [path for path in named if not (Path(path).exists() or path.endswith("report.html"))] == []


def test_the_tutorials_setup_is_the_one_that_pre_annotations_use():
    shown = PAGE.split("```xml")[1].split("```")[0]
    written = labelling_setup(Vocabulary.of(["person", "bike", "helmet"], ["rides", "wears"]))
    assert ElementTree.canonicalize(shown) == ElementTree.canonicalize(written)

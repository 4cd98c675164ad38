"""What `sgp predict` writes, and what it leaves alone."""

import gc
import json
import shutil
from functools import partial
from html.parser import HTMLParser
from unittest import mock
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from PIL import Image

from sgp.api.config import compose
from sgp.api.predict import predict as predict_with
from sgp.apps.predict.pipeline import Pipeline
from sgp.errors import SgpError
from sgp.graph import SceneGraph
from tests.commands import SMALL, sgp
from tests.prediction.lines import line, read, write


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed((folder / "index.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def data(self):
        return json.loads(next(text for text in self.texts if text.lstrip().startswith('{"labels"')))

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]


def fill(images, image, count):
    for index in range(count):
        image.rotate(index).save(images / f"{index:02}.png")


def before_each_batch(action):
    original = Pipeline.__call__

    def call(*arguments, **options):
        action()
        return original(*arguments, **options)

    return mock.patch.object(Pipeline, "__call__", call)


def test_a_run_copied_alone_predicts(predict, image, images, out, tmp_path):
    home = tmp_path / "home"
    store = f"data.store={home}/shapes.h5"
    sgp("preprocess", "data=shapes", store, "data.train=4", "data.val=2", "data.test=2", "report=false")
    sgp("train", store, "model=baseline", "backbone=tiny", "trainer.epochs=1", "logger=none", f"run_dir={home}/base")
    sgp("train", store, f"baseline={home}/base", *SMALL, "trainer.epochs=1", f"run_dir={home}/gpi")
    fill(images, image, 1)
    predict(checkpoint=home / "gpi", run_dir=tmp_path / "before")
    shutil.copytree(home / "gpi", tmp_path / "copy")
    shutil.rmtree(home)
    predict(checkpoint=tmp_path / "copy")
    assert read(out / "graphs.jsonl") == read(tmp_path / "before/graphs.jsonl")
    assert read(out / "graphs.jsonl")[0]["relations"]


def test_names_stay_text_and_equal_labels_are_two_nodes(predict, gpi_run, image, images, out, tmp_path):
    run, file = shutil.copytree(gpi_run, tmp_path / "run"), '<img src=x> a"b #1 50%?.png'
    record = json.loads((run / "run.json").read_text())
    record["vocabulary"]["labels"][:2] = ["</script>", "man"]
    (run / "run.json").write_text(json.dumps(record))
    image.save(images / file)
    (images / "<hr>.png").touch()
    given = line(file, [[0, 0, 30, 30], [20, 20, 50, 50], [40, 40, 70, 70]], ["man", "</script>", "man"])
    boxes = write(tmp_path / "boxes.jsonl", [given, line("<hr>.png")])
    predict(checkpoint=run, boxes=boxes, drawings="svg", check=False)

    page = Page(out)
    (card,) = page.data["cards"]
    assert (card["file"], [page.data["labels"][label] for label in card["labels"]]) == (
        file,
        ["man", "</script>", "man"],
    )
    assert [len(page.all(tag)) for tag in ("script", "img", "hr")] == [2, 0, 0]  # the page's data and its code
    drawing = out / unquote(card["drawing"])
    assert drawing == out / "drawings" / f"{file}.svg" and not {"#", "?"} & set(card["drawing"])
    assert not [element for element in ElementTree.parse(drawing).iter() if "script" in element.tag]
    assert drawing.read_text().count("<!-- man 0 -->") == drawing.read_text().count("<!-- man 2 -->") == 1


def test_an_interruption_keeps_finished_lines_and_resuming_completes_them(predict, image, images, out, tmp_path):
    fill(images, image, 5)
    predict = partial(predict, **{"trainer.extraction_batch": 1})
    predict(run_dir=tmp_path / "unbroken")
    on_disk = []

    def look():
        on_disk.append(len(read(out / "graphs.jsonl")))
        if len(on_disk) == 4:
            raise KeyboardInterrupt

    with before_each_batch(look):
        assert predict(check=False).status == 130
    assert on_disk == [0, 1, 2, 3]
    assert len(Page(out).data["cards"]) == 3

    with (out / "final.jsonl").open("a") as finals, (out / "graphs.jsonl").open("a") as graphs:  # what a kill may leave
        finals.write('{"file": "03.png", "entities": [], "relations": []}\n')
        graphs.write('{"file": "03.png", "enti')
    assert "debias=0.0, not 1.0" in predict(resume=True, debias=1, check=False).error
    assert "Wrote 5 graphs" in predict(resume=True).out
    for name in ("graphs.jsonl", "final.jsonl", "index.html"):
        assert (out / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


def test_images_graphs_and_figures_do_not_pile_up(predict, image, images):
    fill(images, image, 4)
    alive = []

    def count():
        gc.collect()
        kinds = [type(thing) for thing in gc.get_objects()]
        alive.append([kinds.count(kind) for kind in (Image.Image, SceneGraph, Figure)])

    with before_each_batch(count):
        predict(drawings="svg", top=1, **{"trainer.workers": 0, "trainer.extraction_batch": 1, "detector.max_boxes": 2})
    assert alive[1] == alive[3]


@pytest.mark.parametrize("name", ["graphs.jsonl", "final.jsonl", "edges.csv", "index.html", "drawings"])
def test_files_of_the_users_own_are_not_overwritten(name, predict, image, images, out):
    fill(images, image, 1)
    out.mkdir()
    (out / name).write_text("mine")
    assert f"{name} would be replaced" in predict(resume=True, format="csv", check=False).error
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_earlier_graphs_are_neither_overwritten_nor_taken_for_input(predict, image, images):
    fill(images, image, 1)
    keys = {"run_dir": images, "drawings": "jpg", "top": 1}
    predict(**keys)
    first = read(images / "graphs.jsonl")
    assert "resume=true" in predict(**keys, check=False).error
    assert "top=1, not 2: choose another run_dir" in predict(**keys | {"top": 2}, check=False).error
    image.save(images / "new.png")
    predict(**keys, resume=True)
    old, new = read(images / "graphs.jsonl")
    assert ([old], new["file"]) == (first, "new.png")


def test_a_second_job_in_one_folder_is_refused(predict, sgdet_run, image, images, out):
    fill(images, image, 2)
    config = compose("predict", [f"checkpoint={sgdet_run}", f"images={images}", f"run_dir={out}", "resume=true"])

    def second_job():
        with pytest.raises(SgpError, match="another process is writing"):
            predict_with(config)

    with before_each_batch(second_job):
        predict(checkpoint=sgdet_run, **{"detector.source": "null"})
    assert len(read(out / "graphs.jsonl")) == 2


def test_other_processes_draw_what_this_one_would(predict, image, images, out, tmp_path):
    fill(images, image, 2)
    (images / "01-empty.png").touch()
    keys = {"drawings": "png", "top": 1, "check": False}
    predict(**keys, run_dir=tmp_path / "here")
    with mock.patch("sgp.apps.predict.job.DRAWINGS_PER_PROCESS", 3), mock.patch.object(SceneGraph, "draw", None):
        assert "1 of 3 files failed" in predict(**keys).error
    for name in ("graphs.jsonl", "drawings/00.png.png", "drawings/01.png.png"):
        assert (out / name).read_bytes() == (tmp_path / "here" / name).read_bytes()


def test_the_command_says_what_to_do_next_and_what_to_do_without_a_run(predict, image, images, out, monkeypatch):
    fill(images, image, 1)
    monkeypatch.chdir(images)
    assert f"sgp photos images={images}" in predict(checkpoint="null", check=False).error
    assert f"sgp search graphs={out}" in predict().out.splitlines()[-1]


def test_a_folder_where_every_file_failed_can_be_used_again(predict, image, images, out):
    (images / "00.png").touch()
    assert "1 of 1 files failed" in predict(check=False).error
    fill(images, image, 1)
    predict()
    assert len(read(out / "graphs.jsonl")) == 1


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"images": "null"}, "images=FILE_OR_DIR is required"),
        ({"images": "nowhere"}, "no such file or folder"),
        ({"boxes": "nowhere"}, "no such file"),
        ({"checkpoint": "nowhere"}, "is not a run directory"),
        ({"min_score": 20}, "min_score=20"),
        ({"image_size": "[64,64]"}, "one or the other"),
        ({"format": "[csv,xml]"}, "'csv', 'dot', 'graphml' or 'coco'"),
        ({"debias": 5}, "debias=5"),
        ({"drawings": "gif"}, "'jpg', 'png', 'svg', 'pdf' or 'none'"),
        ({"detector.max_boxes": 501}, "detector.max_boxes=501"),
        ({"detector.source": "/"}, "cannot load /"),
    ],
)
def test_a_mistake_gives_one_line_and_writes_nothing(keys, cause, predict, image, images, out):
    fill(images, image, 1)
    assert cause in predict(**keys, check=False).error
    assert not out.exists()


def test_filtering_by_triple_score_gives_what_min_score_keeps_and_a_draft_is_final(predict, image, images, out):
    fill(images, image, 1)
    boxes = write(images / "boxes.jsonl", [line("00.png", [[5 * n, 3 * n, 5 * n + 20, 3 * n + 25] for n in range(7)])])
    predict(boxes=boxes, run_dir=out / "all")
    relations = read(out / "all/graphs.jsonl")[0]["relations"]
    threshold = sorted(row["triple_score"] for row in relations)[-21]
    kept = [row for row in relations if row["triple_score"] >= threshold]
    predict(boxes=boxes, min_score=threshold, label_studio=True)
    assert read(out / "graphs.jsonl")[0]["relations"] == kept and len(kept) >= 21
    [task] = json.loads((out / "label_studio.json").read_text())
    drafted = [(row["from_id"], row["to_id"], p) for row in task["predictions"][0]["result"][7:] for p in row["labels"]]
    final = read(out / "final.jsonl")[0]["relations"]
    assert final and drafted == [(f"box{r['subject']}", f"box{r['object']}", r["predicate"]) for r in final]

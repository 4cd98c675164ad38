"""`sgp predict boxes=FILE`."""

import json
import unicodedata

import pytest

from tests.commands import sgp
from tests.prediction.lines import assert_same_graph, column, line, read, write

BOXES = [[50, 40, 70, 60.5], [2, 3, 30, 20], [20, 30, 45, 55]]


@pytest.fixture
def boxes(tmp_path):
    return tmp_path / "boxes.jsonl"


def test_boxes_keep_their_order_and_their_labels(predict, image, store, images, boxes, out):
    a, b = store.vocabulary.labels[:2]
    given = {"all.png": [b, a, b], "none.png": None, "some.png": [None, b, None]}
    for file in (*given, "empty.png", "single.png"):
        image.save(images / file)
    lines = [line(file, BOXES, labels) for file, labels in given.items()]
    write(boxes, [line("single.png", BOXES[:1]), line("empty.png", []), *lines])
    predict(boxes=boxes, **{"detector.source": "is-not-loaded"})

    named, empty, unnamed, single, partly = read(out / "graphs.jsonl")
    assert column(named, "box") == column(unnamed, "box") == column(partly, "box") == BOXES
    assert (column(named, "label"), column(named, "score")) == ([b, a, b], [1, 1, 1])
    assert max(column(unnamed, "score")) < 1
    assert [score == 1 for score in column(partly, "score")] == [False, True, False]
    assert len({(row["subject"], row["object"]) for row in named["relations"]}) == 6
    assert (empty["entities"], len(single["entities"]), single["relations"]) == ([], 1, [])


@pytest.mark.parametrize(
    ("run", "debias", "tde"), [("baseline_run", 0, False), ("gpi_run", 0, False), ("gpi_run", 0.5, True)]
)
def test_the_true_boxes_give_what_evaluation_exports(run, debias, tde, request, predict, store, boxes, tmp_path):
    run, truth = request.getfixturevalue(run), store.split("test")
    options = ["export=true", "report=false", "logger=none", "trainer.device=cpu", f"debias={debias}", f"tde={tde}"]
    sgp("eval", f"checkpoint={run}", *options, f"run_dir={tmp_path}/eval")
    images = store.image_path(truth.files[0]).parents[truth.files[0].count("/")]
    for task in ("predcls", "sgcls"):
        lines = [json.loads(graph.to_json()) for graph in truth]
        for record in lines if task == "sgcls" else ():
            record["entities"] = [{"box": box} for box in column(record, "box")]
        predict(
            checkpoint=run, images=images, boxes=write(boxes, lines), debias=debias, tde=tde, run_dir=tmp_path / task
        )
        predicted, exported = read(tmp_path / task / "graphs.jsonl"), read(tmp_path / "eval" / f"{task}.jsonl")
        assert len(predicted) == len(truth)
        for ours, theirs in zip(predicted, exported, strict=True):
            assert (ours["image_id"], ours["file"]) == (theirs["image_id"], theirs["file"])
            assert_same_graph(ours, theirs)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([line("a.png"), line("b.png", labels=["unicorn"])], "line 2: unknown label 'unicorn'"),
        ([line("a.png"), line("./a.png")], "line 2: ./a.png is repeated from line 1"),
        ([line(None)], "line 1: file is missing"),
        ([line("a.png", [[30, 30, 10, 10]])], "which is not [x1, y1, x2, y2]"),
        ([line("a.png", [[0, 0, 5, 5]] * 501)], "past the limit of 500 boxes"),
        ([line("other.png")], "its files are other.png, and the images are a.png"),
        ([], "is empty"),
    ],
)
def test_a_bad_file_is_refused_before_anything_is_written(lines, cause, predict, image, images, boxes, out):
    image.save(images / "a.png")
    assert cause in predict(boxes=write(boxes, lines), check=False).error
    assert not out.exists()


@pytest.mark.parametrize(
    "spelling",
    ["sub/é.png", ".\\sub\\é.png", "images/sub/é.png", "{}/sub/é.png", unicodedata.normalize("NFD", "sub/é.png")],
)
def test_a_line_finds_its_image_however_the_path_is_spelled(spelling, predict, image, images, boxes, out):
    (images / "sub").mkdir()
    for file in ("sub/é.png", "é.png"):
        image.save(images / file)
    text = "".join(json.dumps(record) + "\r\n\r\n" for record in (line(spelling.format(images), BOXES), line("x.png")))
    boxes.write_bytes(text.encode("utf-8-sig"))
    outcome = predict(boxes=boxes)
    assert [(record["file"], column(record, "box")) for record in read(out / "graphs.jsonl")] == [("sub/é.png", BOXES)]
    assert "left out: é.png" in outcome.err and "left out: x.png" in outcome.err


def test_one_image_takes_its_own_line_from_a_folders_file(predict, image, images, boxes, out):
    image.save(images / "1.png")
    predict(images=images / "1.png", boxes=write(boxes, [line("1.png"), line("images/1.png", BOXES)]))
    assert [column(record, "box") for record in read(out / "graphs.jsonl")] == [BOXES]


@pytest.mark.parametrize(("scale", "doubted"), [(1, False), (0.01, True), (5, True)])
def test_boxes_in_other_units_are_doubted(scale, doubted, predict, image, images, boxes):
    image.save(images / "a.png")
    outcome = predict(boxes=write(boxes, [line("a.png", [[scale * x for x in box] for box in BOXES])]))
    assert ("are they pixels" in outcome.err) == doubted


def test_a_run_without_pixels_needs_labels_but_no_images(predict, geometry_run, store, boxes, out):
    keys = {"checkpoint": geometry_run, "images": "null", "boxes": boxes}
    write(boxes, [line("a.png")])
    assert "Give a label for each box" in predict(**keys, check=False).error
    assert "this run looks at pixels" in predict(images="null", boxes=boxes, check=False).error
    write(boxes, [line("../../up.png", labels=store.vocabulary.labels[:2])])
    assert "image_size=[WIDTH,HEIGHT]" in predict(**keys, run_dir=out.with_name("unsized")).err
    assert "image_size" not in predict(**keys, drawings="pdf", image_size="[640,480]").err
    assert read(out / "graphs.jsonl") != read(out.with_name("unsized") / "graphs.jsonl")
    assert read(out / "graphs.jsonl")[0]["relations"]
    assert [drawing.parent for drawing in out.parent.rglob("*.pdf")] == [out / "drawings"]

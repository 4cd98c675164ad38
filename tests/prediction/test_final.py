"""The final graphs of `sgp predict`, in every format."""

import csv
import json
import shutil
import subprocess
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from pycocotools.coco import COCO

import sgp as package
from sgp.apps.predict.exports import write_dot
from sgp.graph import SceneGraph, Vocabulary
from sgp.reporting.drawing.content import select
from tests.evaluation.commands import evaluate, metrics, write_graphs
from tests.prediction.lines import column, line, read, write

TEXT = '=1+1 <b>"é"</b> &amp; \\N\\'


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
def test_prediction_gives_the_final_graphs_that_evaluation_scores(task, sgdet_run, store, out, predict, tmp_path):
    val, folder = store.split("val"), tmp_path / "val"
    for file, path in zip(val.files, store.image_paths("val"), strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / file)
    boxes = write_graphs(tmp_path / "boxes.jsonl", val) if task == "predcls" else "null"
    predict(checkpoint=sgdet_run, images=folder, boxes=boxes, **{"detector.source": "null"})
    ids = dict(zip(val.files, val.image_ids, strict=True))
    finals = [record | {"image_id": ids[record["file"]]} for record in read(out / "final.jsonl")]
    keys = f"predictions={write(tmp_path / 'p.jsonl', finals)}", f"data.store={store.path}", "split=val"
    evaluate(*keys, f"task={task}", out=tmp_path)

    record, found = json.loads((sgdet_run / "run.json").read_text()), metrics(tmp_path)[task]
    for name in ("precision", "recall", "node-F1"):
        assert found[name] == pytest.approx(record["val"][f"{task}/{name}"], abs=2)
    least = record["calibration"][task]
    assert all(row["triple_score"] >= least["min_score"] for final in finals for row in final["relations"])
    assert all(score >= least["min_node_score"] for final in finals for score in column(final, "score"))


def test_python_gives_the_final_graph_and_draws_all_of_it(predictor, image):
    boxes = [[3 * n, 2 * n, 3 * n + 20, 2 * n + 25] for n in range(24)]
    whole, final = (predictor.predict(image, boxes, final=final) for final in (False, True))
    assert 0 < len(final.relations) == len(final.triples()) < len(whole.triples())
    assert len(predictor.predict(image, boxes, final=True, min_score=0).relations) == 24 * 23
    assert len(select(final, 1, final.usual_min_score()).labels) == 24
    (many,) = predictor.predict_many([image], final=True)
    assert many.to_json() == predictor.predict(image, final=True).to_json() and many.is_final


def test_a_final_graph_that_is_read_back_is_drawn_as_before(predictor, image, tmp_path):
    image.save(path := tmp_path / "a.png")
    boxes = [[9 * n, 6 * n, 9 * n + 20, 6 * n + 25] for n in range(5)]
    final = predictor.predict(path, boxes, final=True, min_score=0)
    final.draw(tmp_path / "before.png")
    SceneGraph.from_json(final.to_json(), final.vocabulary).draw(tmp_path / "after.png", image=path)
    assert (tmp_path / "before.png").read_bytes() == (tmp_path / "after.png").read_bytes()


def test_the_users_fields_reach_every_format_and_coco_is_read_back_unchanged(predict, image, images, out, tmp_path):
    given = [line(f"{n}.png", [[1.1, 2, 30.7, 40.3], [20, 20, 50, 50], [0, 30, 9, 60]]) for n in "abc"]
    own = {"id": "n7", "text": TEXT, "attributes": {"rotation": 30, "red": True}, "@frame": "\x07", "time": 3}
    given[0]["entities"][0] |= own
    for angle, record in enumerate(given):
        image.rotate(90 * angle).save(images / record["file"])
    keys = {"boxes": write(tmp_path / "boxes.jsonl", given), "min_score": 0}
    predict(**keys, format="[graphml,csv]")
    (images / given.pop()["file"]).unlink()
    predict(**keys, format="coco", resume=True)

    finals = read(out / "final.jsonl")
    assert all(read(out / name)[0]["entities"][0].items() >= own.items() for name in ("final.jsonl", "graphs.jsonl"))
    nodes, edges = rows(out / "nodes.csv"), rows(out / "edges.csv")
    assert (len(nodes), nodes[0]["text"], nodes[0]["own_time"], nodes[0]["'@frame"]) == (6, f"'{TEXT}", "3", "\x07")
    assert [float(row["triple_score"]) for row in edges] == [r["triple_score"] for f in finals for r in f["relations"]]
    assert [row["subject_id"] for row in edges[:6]] == ["n7" * (r["subject"] == 0) for r in finals[0]["relations"]]

    assert sorted(path.name for path in (out / "graphml").iterdir()) == ["a.png.graphml", "b.png.graphml"]
    network = networkx.read_graphml(out / "graphml/a.png.graphml", node_type=int)
    assert (network.nodes[0]["text"], json.loads(network.nodes[0]["attributes"])) == (TEXT, own["attributes"])
    assert set(network.edges(data="predicate")) == {
        (r["subject"], r["object"], r["predicate"]) for r in finals[0]["relations"]
    }

    assert COCO(out / "coco.json").anns[1].items() >= {"own_id": "n7", "text": TEXT}.items()
    data = {"annotations": {"train": out / "coco.json"}, "images": images, "store": tmp_path / "back.h5"}
    back = {
        g.file: g for split in package.preprocess("data=coco", data=data, report=False).splits.values() for g in split
    }
    for final in finals:
        ours, theirs = SceneGraph.from_json(json.dumps(final)), back[final["file"]]
        assert np.array_equal(ours.boxes, theirs.boxes) and ours.triples() == theirs.triples()
        assert np.array_equal(ours.relations[:, :2], theirs.relations[:, :2])

    predict(boxes=out / "coco.json", run_dir=tmp_path / "again")
    assert read(tmp_path / "again/final.jsonl")[0]["entities"][0].items() >= {"id": 1, "text": TEXT}.items()


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_shows_names_as_they_are(tmp_path):
    vocabulary, fields = Vocabulary.of([TEXT, "<node>"], [TEXT]), [{"image": "/x.png", 'a"]': 1}, {"text": "7"}]
    graph = SceneGraph(vocabulary, np.zeros((2, 4)), np.arange(2), np.array([[1, 0, 1]]), fields=fields)
    write_dot(tmp_path / "a.dot", graph)
    drawn = subprocess.run(["dot", "-Tsvg", tmp_path / "a.dot"], capture_output=True, check=True)
    texts = [each.text for each in ElementTree.fromstring(drawn.stdout).iterfind(".//{*}text")]
    assert (texts, drawn.stderr) == ([TEXT, "<node>", "7", TEXT], b"")

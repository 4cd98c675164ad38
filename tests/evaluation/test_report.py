"""The HTML report, and what goes to W&B."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.evaluation import examples
from sgp.evaluation.causes import Cause
from sgp.evaluation.diagnostics import BatchPrediction, DiagnosticsCollector, of_graphs
from sgp.evaluation.examples import ExampleSettings, Selection
from sgp.evaluation.final_graph import AS_GIVEN
from sgp.evaluation.ranking import rank_graphs
from sgp.graph import Graphs, SceneGraph, Task, Vocabulary
from tests.commands import sgp
from tests.evaluation.cases import VOCABULARY
from tests.evaluation.commands import altered, evaluate, metrics, write_graphs
from tests.wandb_files import offline_runs


@pytest.fixture(autouse=True)
def one_example(monkeypatch):
    monkeypatch.setattr(examples, "EXAMPLES", 1)
    monkeypatch.setattr(examples, "WORST", 1)


def page(directory):
    """The report's text, and the description of each figure."""
    text = (directory / "report.html").read_text(encoding="utf-8")
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)', text))
    return re.sub(r'src="[^"]*"', "", text), re.findall(r'alt="([^"]*)', text)


def test_a_gpi_report_has_the_curve_the_examples_and_attention(gpi_run, tmp_path):
    evaluate(f"checkpoint={gpi_run}", "task=sgcls", "split=val", "debias=0.3", "report=true", out=tmp_path / "a")
    text, figures = page(tmp_path / "a")
    assert "Shapes, val split, 12 images, debias=0.3" in text and "These are not test metrics" in text
    assert f"{metrics(tmp_path / 'a')['sgcls']['R@50']:.1f} [" in text
    linked = re.findall('href="#(sgcls-[a-z_]+)"', text)
    occur = [name for name, of in metrics(tmp_path / "a")["causes"]["sgcls"].items() if of["missed"] + of["false"]]
    assert linked == re.findall('<h3 id="([^"]+)', text) and len(linked) == len(occur) > 0
    assert figures == [
        "Recall against K",
        "Precision against recall",
        "Mean recall against recall",
        "Recall and frequency of each predicate",
        *["True and predicted graphs"] * 3,  # the truth, the model and its baseline
        *["One of the worst images"] * len(occur),
        "Where one entity attends",
        "Mean attention per label",
    ]
    found = metrics(tmp_path / "a")
    assert f"min_score={found['threshold']['sgcls']['min_score']:.3g}" in text
    assert not re.search("<td[^>]*></td>", text)
    evaluate(f"checkpoint={gpi_run}", "task=sgcls", "split=val", "debias=0.3", out=tmp_path / "a")
    assert metrics(tmp_path / "a") == found
    assert not (tmp_path / "a" / "report.html").exists()


def test_a_topics_report_has_each_topics_labels_and_images(shapes, baseline_run, tmp_path):
    options = [f"data.store={shapes}", f"baseline={baseline_run}", "model.topics=3", "logger=none"]
    sgp("train", "model=topics", *options, f"run_dir={tmp_path}")
    evaluate(f"checkpoint={tmp_path}", "task=sgcls", "report=true")
    text, figures = page(tmp_path)
    assert figures.count("Typical images") == 3
    assert sum(map(int, re.findall(r"(\d+)% of the split", text))) == pytest.approx(100, abs=2)


def test_an_evaluation_joins_its_training_run_in_wandb(shapes, baseline_run, tmp_path):
    sgp("train", "model=crf", f"data.store={shapes}", f"baseline={baseline_run}", f"run_dir={tmp_path}")
    sgp("eval", f"checkpoint={tmp_path}", "task=sgcls", "logger.project=mine", "logger.images=true")
    assert "The context matrix" in page(tmp_path)[1]

    training, run = sorted(offline_runs(tmp_path), key=lambda run: run.job_type, reverse=True)
    assert (training.job_type, run.job_type, run.project) == ("train", "eval", "mine")
    assert run.group == training.group != "" and run.id != training.id
    assert (run.config["protocol"]["split"], run.config["checkpoint"]) == ("test", str(tmp_path))

    logged, found = {name: value for step in run.history for name, value in step.items()}, metrics(tmp_path)
    assert "threshold" not in found  # it is never chosen on test
    assert logged["test/sgcls/R@50"] == found["sgcls"]["R@50"]
    low = found["causes"]["sgcls"]["low score"]
    assert logged["test/sgcls/errors/low score"] == low["missed"]
    table = json.loads((run.folder / "files" / logged["test/sgcls/per_predicate.path"]).read_text())
    rows = {name: dict(zip(table["columns"][1:], row, strict=True)) for name, *row in table["data"]}
    assert rows == found["per_predicate"]["sgcls"]
    example, _, _ = logged["test/sgcls/examples.filenames"]
    with Image.open(run.folder / "files" / example) as image:
        assert np.asarray(image.convert("L")).std() > 10


def test_names_stay_text_and_confusions_are_counted(shapes, tmp_path):
    names = Store.open(shapes).vocabulary
    labels, predicates = ([rf"<script>$\{name}_$" for name in each] for each in (names.labels, names.predicates[1:]))
    store = altered(shapes, tmp_path / "s.h5", vocabulary=Vocabulary.of(labels, predicates), title="<b>R&D|100%")
    truth = Store.open(store).split("test")
    graphs = [replace(graph, labels=np.where(graph.labels == 0, 1, graph.labels)) for graph in truth]
    path = write_graphs(tmp_path / 'a"<i>.jsonl', graphs)
    evaluate(f"predictions={path}", "task=sgcls", f"data.store={store}", "report=true", out=tmp_path)

    text, _ = page(tmp_path)
    assert not re.search("<script>|<b>|<i>", text)
    cells = re.findall(r"<td[^>]*>([^<]*)", text.partition("True label")[2].partition("</table>")[0])
    confused = [name.replace("<", "&lt;").replace(">", "&gt;") for name in labels[:2]]
    assert cells == [*confused, str((truth.labels == 0).sum()), "100%"]
    assert r"\<b\>R\&D\|100%" in (tmp_path / "tables.md").read_text()
    assert r"\textless{}b\textgreater{}R\&D\textbar{}100\%" in (tmp_path / "tables.tex").read_text()


def test_attention_is_credited_to_the_box_that_receives_it():
    graph = SceneGraph(VOCABULARY, np.zeros((3, 4), np.float32), np.array([0, 1, 1]), np.array([[0, 1, 1]]))
    collector = DiagnosticsCollector(Graphs.of(VOCABULARY, [graph]), Task.SGCLS, Selection(images=[0]), AS_GIVEN)
    prediction = BatchPrediction(rank_graphs([graph]), attention=np.array([0.25, 0.75, 1, 0, 0.5, 0.5]))
    list(collector.watch([(np.array([0]), prediction)]))
    assert collector.examples[0].attention.tolist() == [[0, 0.25, 0.75], [1, 0, 0], [0.5, 0.5, 0]]
    assert collector.attention.tolist() == [[1.5, 1.5, 0], [2, 4, 0], [1, 2, 0]]


BOXES = np.array([[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9]], np.float32)
TRUTH = SceneGraph(VOCABULARY, BOXES, np.arange(3), np.array([[0, 1, 1], [1, 2, 2]]))


def predicted(*relations):
    """On the true boxes, the likeliest first."""
    return replace(TRUTH, relations=np.array(relations), relation_scores=1 / np.arange(2, 2 + len(relations)))


@pytest.mark.parametrize(("predicate", "low_score", "direction"), [(None, [3, 1], [2]), (1, [3], [2]), (2, [1, 3], [])])
def test_each_cause_has_the_images_with_most_of_its_errors(predicate, low_score, direction):
    first, second = TRUTH.relations.tolist()
    graphs = [predicted(first, second), predicted(first), predicted([1, 0, 1], second), predicted([2, 0, 3])]
    truth = Graphs.of(VOCABULARY, [replace(TRUTH, image_id=str(image)) for image in range(4)])
    collector = DiagnosticsCollector(truth, Task.SGCLS, Selection(predicate=predicate, worst=2), AS_GIVEN)
    list(collector.watch(batch for each in enumerate(graphs) for batch in of_graphs([each])))
    worst = {cause: [int(example.truth.image_id) for example in each] for cause, each in collector.worst.items()}
    assert (worst[Cause.LOW_SCORE], worst.get(Cause.WRONG_DIRECTION, [])) == (low_score, direction)


def test_examples_can_be_chosen_by_id_or_by_predicate(shapes):
    store = Store.open(shapes)
    truth = store.split("test")
    assert Selection.of(ExampleSettings(images=[truth.image_ids[7]]), store, "test", 0).images == [7]
    counts = np.bincount(truth.relations[:, 2])
    rarest = min(np.flatnonzero(counts), key=lambda predicate: counts[predicate])
    selection = Selection.of(ExampleSettings(predicate=store.vocabulary.predicates[rarest]), store, "test", 0)
    assert selection.predicate == rarest and rarest in truth[selection.images[0]].relations[:, 2]
    for settings in (ExampleSettings(images=["nowhere"]), ExampleSettings(predicate="nowhere")):
        with pytest.raises(SgpError, match=r"examples\..*nowhere"):
            Selection.of(settings, store, "test", 0)


def test_the_command_draws_the_chosen_images(shapes, tmp_path):
    truth = Store.open(shapes).split("test")
    path, chosen = write_graphs(tmp_path / "p.jsonl", [truth[3]]), [truth.image_ids[3], truth.image_ids[4]]
    options = [f"predictions={path}", "task=sgcls", f"data.store={shapes}", f"examples.images=[{','.join(chosen)}]"]
    evaluate(*options, "report=true", out=tmp_path)
    text, _ = page(tmp_path)
    assert re.findall("<figcaption>Image ([^<]*): truth", text)[:2] == chosen and "Drawn at random" not in text

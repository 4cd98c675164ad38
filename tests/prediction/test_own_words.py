"""`labels=` and `predicates=`, with hand-made text vectors."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import sgp as package
from sgp.data.store import write_store
from sgp.evaluation.final_graph import Calibration, Platt
from sgp.evaluation.saved import load_evaluations
from sgp.graph import Task, Vocabulary
from sgp.runs import own_words
from sgp.runs.calibration import OWN_LABELS
from sgp.runs.run import Run
from tests.commands import sgp
from tests.detection.conftest import write_owl
from tests.prediction.lines import column, read

AXES = ["cup", "lemon", "above", "left of", "far from", "larger than"]
MEANINGS = {  # any other name is near nothing
    **{name: {name: 1} for name in AXES},
    "mug": {"cup": 1},
    "lemonade": {"cup": 1, "lemon": 1},
    "over": {"above": 1},
    "below": {"above": 1},
    "right of": {"left of": 1},
    "to the left of": {"left of": 1},
    "bigger than": {"larger than": 1},
    "dwarfs": {"larger than": 2, "cup": 1},
    "unlike": {"larger than": 1, "far from": 1},
}
BOXES, SIZE = [[5, 5, 30, 30], [20, 48, 60, 90], [60, 10, 80, 25]], (96, 96)


@pytest.fixture(autouse=True)
def text_vectors(monkeypatch):
    def encode(names, *_, **__):
        axes = sorted({*AXES, *names})
        return np.array([[MEANINGS.get(name, {name: 1}).get(axis, 0) for axis in axes] for name in names]), []

    monkeypatch.setattr(own_words, "encode_names", encode)


def scores(run, named, image=None, *, tde=False, **words):
    """P(predicate | pair), by subject, object and the predicate's name."""
    graph = package.load(run, **words).predict(image, BOXES, named, image_size=None if image else SIZE, tde=tde)
    assert [graph.vocabulary.labels[label] for label in graph.labels] == named
    names = graph.vocabulary.predicates
    return {(s, o, names[p]): score for (s, o, p), score in zip(graph.relations, graph.relation_scores, strict=True)}


def test_a_new_predicate_gets_the_sum_of_the_known_ones_behind_it(gpi_run, image):
    named = ["cup", "lemon", "kite"]
    known = scores(gpi_run, named, image)
    behind = {"over": ["above"], "to the left of": ["left of"], "unlike": ["far from", "larger than"]}
    new = scores(gpi_run, named, image, predicates=[*behind])
    assert len(new) == 6 * 3 and scores(gpi_run, named, image, tde=True, predicates=[*behind]).keys() == new.keys()
    assert new == pytest.approx({(s, o, p): sum(known[s, o, each] for each in behind[p]) for s, o, p in new}, rel=1e-4)


def test_a_word_that_is_left_with_none_shares_its_nearest(geometry_run):
    new = scores(geometry_run, ["cup"] * 3, predicates=["dwarfs", "bigger than"])
    assert new[1, 2, "dwarfs"] == new[1, 2, "bigger than"] > 1e-6


def test_a_new_label_is_a_mixture_of_known_ones(geometry_run, monkeypatch):
    monkeypatch.setattr(own_words, "DEBIAS", 0)
    monkeypatch.setattr(own_words, "COUNT_POWER", 0)
    cup, lemon = (scores(geometry_run, [name, "cup", "kite"]) for name in ("cup", "lemon"))
    mixed = scores(geometry_run, ["lemonade", "mug", "kite"], labels=["kite", "mug", "lemonade"])
    assert cup != lemon and mixed == pytest.approx({key: (cup[key] + lemon[key]) / 2 for key in cup}, rel=1e-4)


def test_with_new_labels_the_prior_counts_less(geometry_run):
    graph = package.load(geometry_run).predict(None, BOXES, ["cup"] * 3, image_size=SIZE, debias=own_words.DEBIAS)
    assert [*scores(geometry_run, ["mug"] * 3, labels="mug").values()] == pytest.approx(graph.relation_scores, rel=1e-4)


def test_the_runs_own_words_change_nothing(gpi_run):
    run = Run.open(gpi_run)
    assert own_words.in_own_words(run, run.vocabulary.labels[::-1], run.vocabulary.predicates[:0:-1]) is run


@pytest.mark.quick
def test_the_final_graph_treats_a_word_as_its_nearest_known_one():
    known = Calibration(0.3, edges=Platt(1, 2, {"above": 0.5, "below": 1}), overlapping=(("cup", "lemon"), ("a", "b")))
    new = own_words._carried_over(known, {"mug": "cup", "beaker": "cup", "lime": "lemon"}, {"over": "above"})
    assert new == Calibration(0.3, edges=Platt(1, 2, {"over": 0.5}), overlapping=(("mug", "lime"), ("beaker", "lime")))


def test_what_cannot_be_done_is_refused(geometry_run, gpi_run, sgdet_run):
    for run, words, message in [
        (geometry_run, {"predicates": ["over", "welding"]}, "no known predicate is near 'welding'"),
        (geometry_run, {"labels": ["mug", "mug "]}, "'mug' is in the vocabulary twice"),
        (geometry_run, {"labels": []}, "at least 1"),
        (geometry_run, {"predicates": [" "]}, "at least 1"),
        (gpi_run, {"labels": ["mug"]}, "cannot take labels="),
        (sgdet_run.with_name("detector"), {"predicates": ["over"]}, "cannot take predicates="),
    ]:
        with pytest.raises(package.SgpError, match=message):
            package.load(run, **words)


def test_predict_looks_for_the_new_labels_and_logs_the_matches(predict, geometry_run, image, images, out, tmp_path):
    image.save(images / "1.png")
    write_owl(tmp_path / "owl")
    keys = {"checkpoint": geometry_run, "detector.source": tmp_path / "owl", "labels": "[mug,7]", "min_score": 0}
    log = predict(**keys, predicates="[to the left of,unlike]").err
    assert "'to the left of': left of\n" in log and "'unlike': far from, larger than" in log and "mug as cup" in log
    [graph] = read(out / "graphs.jsonl")
    assert {*column(graph, "label")} <= {"mug", "7"}
    assert graph["relations"] and {row["predicate"] for row in graph["relations"]} <= {"to the left of", "unlike"}
    assert f"these labels, so the final graph has raw scores, by default from min_score={OWN_LABELS.min_score}" in log
    assert "made with predicates=" in predict(**keys, predicates="[over]", resume=True, check=False).error


def test_eval_takes_a_stores_words_and_leaves_the_run_as_it_was(geometry_run, store, tmp_path):
    run, other = shutil.copytree(geometry_run, tmp_path / "run"), tmp_path / "other.h5"
    record = json.loads((run / "run.json").read_text()) | {"calibration": {}}
    (run / "run.json").write_text(json.dumps(record))
    renamed = {"cup": "mug", "above": "over", "far from": "welding"}
    names = store.vocabulary.labels, store.vocabulary.predicates[1:]
    words = Vocabulary.of(*([renamed.get(name, name) for name in each] for each in names))
    write_store(other, words, {"val": replace(store.split("val"), vocabulary=words)}, store.origin)

    keys = "eval", f"checkpoint={run}", f"data.store={other}", "split=val", "report=false", "logger=none"
    assert "labels=store predicates=store" in sgp(*keys, check=False).error
    outcome = sgp(*keys, "labels=store", "predicates=store", f"compare={geometry_run}")
    assert "count as missed: welding" in outcome.err and "other words" in " ".join(outcome.out.split())
    [folder] = run.glob("eval-val-other-*words-*")
    recalls = load_evaluations(folder)[Task.PREDCLS].by_predicate(words)
    assert recalls["welding"]["R@100"] == 0 < max(row["R@100"] or 0 for row in recalls.values())
    assert json.loads((run / "run.json").read_text()) == record

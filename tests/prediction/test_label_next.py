"""`sgp review images=DIR`"""

import csv

import numpy as np
import pytest

from sgp.apps.review.unlabelled import DoubtedImage, unlabelled_inputs
from sgp.graph import SceneGraph, Vocabulary
from tests.commands import sgp


@pytest.mark.quick
def test_doubt_is_the_expected_number_of_mistakes():
    relations = np.array([[0, 1, 1], [0, 1, 2], [1, 0, 2]])
    scores = np.array([1, 0.75]), np.array([0.2, 0.8, 0.4])  # the triples score 0.15, 0.6 and 0.3
    graph = SceneGraph(Vocabulary.of(["a", "b"], ["on", "by"]), np.zeros((2, 4)), np.arange(2), relations, *scores)
    image = DoubtedImage.of(graph, "", "")
    assert (image.box_doubt, image.relation_doubt, image.score) == pytest.approx((0.25, 0.4 + 0.3, 0.6))
    assert image.triple == ("a", "by", "b")
    assert DoubtedImage.of(graph.with_rows(np.arange(0)), "", "").doubt == 0.25


def test_the_stores_own_images_are_left_out(store, truth, image, images):
    (images / "labelled.png").symlink_to(store.image_path(truth.file))
    image.save(images / "new.png")
    assert [each.file for each in unlabelled_inputs(images, store.vocabulary, store)] == ["new.png"]


def test_every_image_is_ranked_and_a_damaged_one_is_named(sgdet_run, image, images, out):
    for angle in (0, 30, 60):
        image.rotate(angle).save(images / f"=<i>{angle}.png")
    (images / "damaged.png").write_bytes(b"no image")
    outcome = sgp("review", f"checkpoint={sgdet_run}", f"images={images}", "top=2", f"run_dir={out}", check=False)
    assert outcome.error == "error: 1 of 4 files failed: damaged.png"
    rows = list(csv.DictReader((out / "review.csv").read_text().splitlines()))
    doubts = [float(row["doubt"]) for row in rows]
    assert doubts == sorted(doubts, reverse=True) and doubts[0] > doubts[2] > 0
    assert {row["file"] for row in rows} == {f"'=<i>{angle}.png" for angle in (0, 30, 60)}
    page = (out / "review.html").read_text()
    assert page.count("<img") == 2 and "damaged.png" in page and "<i>" not in page
    assert "needs checkpoint=RUN" in sgp("review", f"images={images}", check=False).error

import base64
import io
import subprocess
import sys
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch
from PIL import Image
from pycocotools import mask as coco_mask

from sgp.errors import SgpError
from sgp.evaluation.causes import Cause
from sgp.evaluation.examples import Example
from sgp.evaluation.final_graph import Calibration
from sgp.graph import UNKNOWN, SceneGraph, Vocabulary
from sgp.reporting import pages
from sgp.reporting.drawing import data_uri, draw
from sgp.reporting.drawing.content import Arrow, initials, select
from sgp.reporting.drawing.painting import BOX_COLOURS
from sgp.reporting.example_charts import attention_map, errors_of, side_by_side
from tests.commands import ROOT

pytestmark = pytest.mark.filterwarnings("error", "ignore:__array__:DeprecationWarning")  # from pycocotools

VOCABULARY = Vocabulary.of(["man", "horse", "hat", "traffic light"], ["on", "riding", "in front of"])


def scene(labels, relations=(), size=(640, 480), seed=0, vocabulary=VOCABULARY, **fields):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 0.7, (len(labels), 2))
    boxes = np.hstack([corners, corners + rng.uniform(0.05, 0.3, corners.shape)]) * np.tile(size, 2)
    relations = np.array(relations, int).reshape(-1, 3)
    return SceneGraph(vocabulary, boxes, np.array(labels, int), relations, size=size, **fields)


def random_scene(boxes, relations, seed=0, **fields):
    rng = np.random.default_rng(seed)
    rows = rng.integers([0, 0, 1], [boxes, boxes, 4], (relations, 3))
    return scene(rng.integers(4, size=boxes), rows, seed=seed, **fields)


def pixels(figure):
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]


def texts(figure):
    return {text.get_text(): text for text in figure.axes[0].texts}


def title_and_foot(figure):
    return [" ".join(text.get_text().split()) for text in figure.artists]


def arrows(figure):
    """As drawn: the tag nearest to each arrow's start, its name, and the tag nearest to its head."""
    patches = [patch for patch in figure.axes[0].patches if isinstance(patch, FancyArrowPatch)]
    written = list(figure.axes[0].texts)
    tags, names = written[: len(written) - len(patches)], written[len(written) - len(patches) :]

    def nearest(point):
        return min(tags, key=lambda tag: np.hypot(*(tag.get_position() - point))).get_text()

    return {
        (nearest(patch.get_path().vertices[0]), name.get_text(), nearest(patch.get_path().vertices[2])): patch
        for patch, name in zip(patches, names, strict=True)
    }


def painted(figure, colour):
    """[4] the pixels' box around a colour."""
    rows, columns = np.nonzero(abs(pixels(figure) - 255 * np.array(to_rgb(colour))).sum(2) < 30)
    return np.array([columns.min(), rows.min(), columns.max(), rows.max()])


def assert_legible(figure):
    """As rendered, no text touches another or leaves the figure."""
    pixels(figure)
    boxes = [(text.get_text(), text.get_window_extent()) for text in (*figure.axes[0].texts, *figure.artists)]
    assert [(a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])] == []
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for _, box in boxes)


@pytest.mark.parametrize("size", [(96, 96), (4000, 3000)])
def test_a_box_is_drawn_around_its_pixels(size):
    image, box = Image.new("RGB", size, "white"), (np.array([0.25, 0.125, 0.5, 0.375]) * np.tile(size, 2))
    image.paste("blue", tuple(box.astype(int)))
    figure = draw(replace(scene([0], size=size), boxes=box[None]), image)
    sides = [0, 2, 3]  # the tag is on top
    np.testing.assert_allclose(painted(figure, BOX_COLOURS[0])[sides], painted(figure, "blue")[sides], atol=6)
    assert image.size == size


def test_a_mask_is_outlined():
    mask = np.zeros((480, 640), np.uint8, order="F")
    mask[120:240, 160:480] = 1
    graph = replace(scene([0], segmentations=[coco_mask.encode(mask)]), boxes=np.array([[0.0, 0, 640, 480]]))
    box, _, outline = draw(graph).axes[0].collections[0].get_segments()
    shares = (np.array([outline.min(0), outline.max(0)]) - box.min(0)) / np.ptp(box, axis=0)
    np.testing.assert_allclose(shares, [[0.25, 0.25], [0.75, 0.5]], atol=0.003)


def test_a_box_outside_the_image_stays_in_view():
    ax = draw(replace(scene([0]), boxes=np.array([[-200.0, 100, 900, 700]]))).axes[0]
    assert all(ax.viewLim.fully_contains(*corner) for corner in ax.collections[0].get_segments()[0])


def test_arrows_join_nested_boxes_both_ways_and_a_box_to_itself():
    graph = scene([0, 0, 2], [[0, 1, 1], [1, 0, 2], [2, 1, 3], [0, 1, 3], [0, 1, 1], [2, 2, 1]], file="a/$b$.jpg")
    figure = draw(replace(graph, boxes=np.array([[100.0, 100, 400, 400], [100, 100, 400, 400], [240, 100, 260, 120]])))
    assert set(arrows(figure)) == {
        ("man 0", "on,\nin front of", "man 1"),
        ("man 1", "riding", "man 0"),
        ("hat", "in front of", "man 1"),
        ("hat", "on", "hat"),
    }
    assert title_and_foot(figure) == ["a/$b$.jpg", ""]
    assert_legible(figure)


def test_a_crowd_has_numbers_and_initials_with_a_legend():
    relations = [[i, (i + step) % 20, 3 if step == 2 else 1] for i in range(20) for step in (1, 2, 3)[: 2 + (i < 4)]]
    figure = draw(scene([3] * 19 + [0], [*relations, [0, 9, 2]]))
    assert set(texts(figure)) == {*map(str, range(20)), "", "IFO", "riding"} and len(figure.axes[0].texts) == 65
    assert (
        title_and_foot(figure)[1]
        == f"Unnamed arrows: on; IFO: in front of man: 19; traffic light: {', '.join(map(str, range(19)))}"
    )
    assert_legible(figure)


def test_many_small_boxes_get_a_larger_image_and_their_arrows_no_scores():
    graph = scene([0] * 14, [[i, i + 1, 1 + i % 3] for i in range(13)], relation_scores=np.full(13, 0.5))
    small = replace(graph, boxes=np.hstack([graph.boxes[:, :2], graph.boxes[:, :2] + 40]))
    assert draw(small, top=None).get_figwidth() * 72 == pytest.approx(640 * 50 / 40 + 24)
    assert "on" in texts(figure := draw(graph, top=None)) and figure.get_figwidth() * 72 < 500


def test_no_two_predicates_have_the_same_initials():
    assert initials([Arrow(0, 1, name) for name in ["behind"] * 20 + ["below"] * 19 + ["on"] * 2]) == {"behind": "B"}


def test_a_prediction_shows_its_best_pairs_by_the_product_of_three_scores():
    graph = scene(
        [0, 1, 2],
        [[0, 1, 1], [2, 0, 1], [0, 1, 2], [1, 0, 3]],
        label_scores=np.array([0.9, 0.8, 0.1]),
        relation_scores=np.array([0.4, 0.99, 0.5, 0.2]),
    )
    assert select(graph, 2).arrows == [Arrow(0, 1, "riding"), Arrow(1, 0, "in front of")]
    assert select(graph, 0).arrows == []
    assert len(select(graph, None).arrows) == 3
    with pytest.raises(SgpError, match="top -1"):
        draw(graph, top=-1)


def test_weak_arrows_and_weak_boxes_are_left_out_unless_min_score_is_0():
    scores = {"label_scores": np.array([1, 0.8, 0.2, 0.5]), "relation_scores": np.array([0.5, 0.3])}
    graph = scene([0, 1, 2, 3], [[0, 1, 2], [2, 0, 1]], **scores)
    assert set(texts(figure := graph.draw())) == {"man", "horse", "traffic light", "riding 0.40"}
    assert title_and_foot(figure)[1] == "3 of 4 boxes shown; relations under min_score=0.1 left out"
    assert set(texts(graph.draw(min_score=0))) == {"man", "horse", "traffic light", "hat", "riding", "on"}
    assert_legible(empty := graph.draw(min_score=0.7))
    assert "no relation reaches min_score=0.7 (the best has 0.4)" in title_and_foot(empty)[1]
    with pytest.raises(SgpError, match="min_score=20"):
        graph.draw(min_score=20)


def test_an_unsure_graph_keeps_its_best_arrows():
    graph = scene([0, 1, 2], [[0, 1, 2], [2, 0, 1]], relation_scores=np.array([0.06, 0.02]))
    assert "riding 0.06" in texts(figure := graph.draw())
    assert title_and_foot(figure)[1] == "relations under min_score=0.03 left out"


def test_detected_boxes_take_the_true_numbers_and_mistakes_are_marked_without_colour():
    boxes = np.array([[x, y, x + 100, y + 100] for y in (50.0, 350) for x in (20, 270, 520)])
    truth = replace(scene([0, 1, 2, 3], [[0, 1, 2], [2, 0, 1]]), boxes=boxes[:4], file="a.jpg")
    model = scene([1, 0, 1, 0, 2], [[3, 2, 2], [1, 2, 1]], relation_scores=np.array([0.9, 0.8]))
    model = replace(model, boxes=boxes[[3, 4, 1, 0, 5]] + 3)
    figures = side_by_side(Example(truth, model, truth, None), None)
    assert list(figures) == ["truth", "model", "baseline"]
    assert set(arrows(figures["truth"])) == {("man 0", "riding", "horse 1"), ("hat 2", "on", "man 0")}
    drawn = arrows(figures["model"])
    assert set(drawn) == {("man 0", "riding", "horse 1"), ("man 4 ✗", "✗ on", "horse 1"), ("hat 2 ?", "? on", "man 0")}
    assert len({patch.get_linestyle() for patch in drawn.values()}) == 3 and "horse 3 ✗" in texts(figures["model"])
    assert title_and_foot(figures["model"]) == ["Model: a.jpg", "Edges: 1 right, 1 false ✗, 1 missed ?"]
    of_predicate = side_by_side(Example(truth, model, None, None), None, predicate=2)["model"]
    assert set(arrows(of_predicate)) == {("man 0", "riding", "horse 1")}


def test_a_causes_drawing_has_only_its_errors_and_a_misplaced_box_beside_the_true_one():
    boxes = np.array([[20.0, 50, 120, 150], [270, 50, 370, 150], [520, 50, 620, 150]])
    truth = replace(scene([0, 1, 2], [[0, 1, 2], [2, 0, 1]]), boxes=boxes)
    model = replace(truth, boxes=boxes + np.array([[0], [50], [0]]), relations=np.array([[0, 2, 1]]))
    figure = errors_of(Cause.MISPLACED_BOX, Example(truth, model, None, None), None)
    assert set(texts(figure)) == {"man 0", "horse 1 ?", "horse 3 ✗", "? riding"}


def test_a_detectors_example_has_its_final_nodes():
    model = scene([0, 1, 2], label_scores=np.array([0.9, 0.1, 0.8]))
    truth = replace(scene([0, 1]), boxes=model.boxes[:2])
    example = Example(truth, model, None, None, calibration=Calibration(min_node_score=0.5))
    assert set(texts(side_by_side(example, None)["model"])) == {
        "man 0",
        "horse 1 ?",
        "hat 2 ✗",
    }


def test_an_example_with_too_many_arrows_keeps_its_mistakes():
    truth = scene([0] * 9, [[i, j, 1] for i in range(9) for j in range(9) if i != j])
    truth = replace(truth, boxes=np.array([[x, y, x + 50.0, y + 50] for x in (0, 250, 500) for y in (0, 200, 400)]))
    figure = side_by_side(Example(truth, truth.with_rows(np.arange(70)), None, None), None)["model"]
    assert [text.get_text() for text in figure.axes[0].texts].count("?") == 2
    assert title_and_foot(figure)[1] == "Unnamed arrows: on Edges: 70 right, 2 missed ?; 60 of 72 shown"


def test_what_is_left_out_is_counted():
    graph = scene([0] * 500, [[i, j, 1] for i in range(10) for j in range(10)])
    assert select(graph, None).notes == ["60 of 500 boxes and 60 of 100 related pairs shown"]


def test_kept_relations_past_the_top_are_counted():
    pairs = [[i, j, 1] for i in range(6) for j in range(6) if i != j]
    graph = scene([0] * 6, pairs, relation_scores=np.repeat([0.5, 0.1], [21, 9]))
    assert select(graph, 12, 0.237).notes == [
        "12 of 21 related pairs shown",
        "relations under min_score=0.237 left out",
    ]
    assert select(graph, 12).notes == ["12 of 30 related pairs shown"]
    assert select(graph, 30).notes == []


@pytest.mark.parametrize(("scores", "shown"), [(np.ones(30), range(20)), (np.linspace(0.1, 0.9, 30), range(22, 30))])
def test_a_prediction_shows_its_linked_boxes_and_the_surest_others(scores, shown):
    graph = scene([0] * 30, [[0, 1, 1]], label_scores=scores, relation_scores=np.ones(1))
    assert set(select(graph, 5).labels) == {0, 1, *shown}


@pytest.mark.parametrize(
    "graph",
    [
        scene([]),
        scene([UNKNOWN]),
        scene([0, 1], [[0, 0, 3], [1, 1, 1], [0, 1, 1], [1, 0, 2]]),
        scene([0, 1, 2, 3], [[i, j, 3] for i in range(4) for j in range(4) if i != j]),
        scene([3] * 13, [[0, j, 3] for j in range(1, 13)]),
        replace(scene([0] * 8), boxes=np.full((8, 4), 5.0), size=None),
        random_scene(8, 6, size=(64, 900)),
        random_scene(8, 6, size=(900, 64)),
        random_scene(60, 30),
        *(random_scene(12, 14, seed) for seed in range(4)),
    ],
)
def test_names_do_not_collide(graph):
    figure = draw(graph)
    assert len(figure.axes[0].texts) == len(graph.boxes) + len(np.unique(graph.relations[:, :2], axis=0))
    assert_legible(figure)


def test_attention_is_shown_as_shares():
    graph, attention = scene([0, 1, 2, 3], [[0, 1, 1]]), np.tile([0, 0.75, 0.25, 0], (4, 1))
    figure = attention_map(Example(graph, graph, None, attention), Image.new("L", (640, 480)))
    assert set(texts(figure)) == {"man 0", "horse 1 (75%)", "hat 2 (25%)"}


def test_any_text_is_drawn_as_it_is():
    names = ["<script>", "$x^$", 'a"b', "猫", "बिल्ली", "\\frac{"]
    vocabulary = Vocabulary.of([*names, "tab\there\x00", "long" * 500], ["$\\oops$"])
    figure = draw(scene(range(8), [[0, 1, 1]], vocabulary=vocabulary, file="猫/$x^$" * 50))
    assert set(texts(figure)) == {*names, "tab here\ufffd", "long" * 6 + "lon…", "$\\oops$"}
    assert_legible(figure)
    figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")


def test_a_drawing_is_repeatable_and_fits_in_a_page():
    first, second = (data_uri(draw(random_scene(8, 8))) for _ in range(2))
    assert first == second
    kind, content = first.split(",")
    assert kind == f"data:{Image.open(io.BytesIO(base64.b64decode(content))).get_format_mimetype()};base64"
    assert len(first) < 80_000


def test_drawing_needs_neither_pyplot_nor_torch():
    code = "import sys, sgp.reporting.drawing; print([m for m in ('matplotlib.pyplot', 'torch') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"


def test_a_page_escapes_its_values():
    source = '{% extends "base.html" %}{% block content %}<p title="{{ name }}">{{ name }}</p>{% endblock %}'
    page = pages.render(pages._templates.from_string(source), name='<script>"')
    assert '<p title="&lt;script&gt;&#34;">&lt;script&gt;&#34;</p>' in page
    assert "http" not in page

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
from matplotlib.figure import Figure
from PIL import Image

from sgp.errors import SgpError
from sgp.graph import UNKNOWN, SceneGraph, Vocabulary
from sgp.reporting import pages
from sgp.reporting.drawing import arrange, data_uri, draw, draw_boxes, draw_graph
from sgp.reporting.drawing.arrows import route
from sgp.reporting.drawing.content import select
from sgp.reporting.drawing.diagram import GREEN, RED
from sgp.reporting.drawing.text import colour
from tests.commands import ROOT

pytestmark = pytest.mark.filterwarnings("error")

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


def texts(ax):
    return {text.get_text(): text for text in ax.texts}


def assert_legible(figure):
    """As rendered, no text touches another or leaves the figure."""
    pixels(figure)
    boxes = [(text.get_text(), text.get_window_extent()) for ax in figure.axes for text in ax.texts]
    assert [(a[0], b[0]) for a, b in combinations(boxes, 2) if a[1].overlaps(b[1])] == []
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for _, box in boxes)


def test_two_men_are_two_nodes_in_the_colours_of_their_boxes():
    image, diagram = map(texts, draw(scene([0, 0, 1], [[0, 2, 2], [1, 0, 3]])).axes)
    assert set(image) == {"man 1", "man 2", "horse"}
    assert set(diagram) == {*image, "riding", "in front of"}
    colours = [{name: half[name].get_bbox_patch().get_facecolor() for name in image} for half in (image, diagram)]
    assert colours[0] == colours[1]
    assert len(set(colours[0].values())) == 3


@pytest.mark.parametrize("size", [(96, 96), (4000, 3000)])
def test_a_box_is_drawn_around_its_pixels(size):
    image, box = Image.new("RGB", size, "white"), (np.array([0.25, 0.125, 0.5, 0.375]) * np.tile(size, 2))
    image.paste("blue", tuple(box.astype(int)))
    figure = draw(replace(scene([0], size=size), boxes=box[None]), image)
    shown = pixels(figure).astype(int)
    rows, columns = np.nonzero(abs(shown - [0, 0, 255]).sum(2) < 30)
    below = shown[rows.max() : rows.max() + 6, int(columns.mean())]
    assert abs(below - 255 * np.array(to_rgb(colour(0)))).sum(1).min() < 30
    corners = figure.axes[0].transData.transform(box.reshape(2, 2))
    np.testing.assert_allclose([columns.min(), columns.max()], corners[:, 0], atol=5)
    np.testing.assert_allclose([rows.min(), rows.max()], len(shown) - corners[:, 1], atol=5)
    assert image.size == size


def test_a_box_outside_the_image_stays_in_view():
    ax = draw(replace(scene([0]), boxes=np.array([[-200.0, 100, 900, 700]]))).axes[0]
    assert ax.viewLim.xmin <= -199.99 and ax.viewLim.xmax >= 899.99 and ax.viewLim.ymax >= 699.99


def test_arrows_run_from_subject_to_object():
    graph = scene([0, 1, 2], [[0, 1, 1], [1, 0, 2], [2, 1, 3], [0, 1, 3], [0, 1, 1], [2, 2, 1]])
    content, layout = select(graph, None), arrange([graph])
    arrows = route(content, layout)

    def nearest(point):
        return min(layout.centres, key=lambda entity: abs(layout.centres[entity] - point))

    assert [(nearest(arrow.curve[0]), arrow.text, nearest(arrow.curve[-1])) for arrow in arrows] == [
        (0, "on,\nin front of", 1),
        (1, "riding", 0),
        (2, "in front of", 1),
        (2, "on", 2),
    ]


def test_a_prediction_shows_its_best_pairs_by_the_product_of_three_scores():
    graph = scene(
        [0, 1, 2],
        [[0, 1, 1], [2, 0, 1], [0, 1, 2], [1, 0, 3]],
        label_scores=np.array([0.9, 0.8, 0.1]),
        relation_scores=np.array([0.4, 0.99, 0.5, 0.2]),
    )
    assert select(graph, 2).links == {(0, 1): "riding", (1, 0): "in front of"}
    assert select(graph, 0).links == {}
    assert len(select(graph, None).links) == 3
    with pytest.raises(SgpError, match="top -1"):
        draw(graph, top=-1)


def test_weak_arrows_and_weak_boxes_are_left_out_unless_min_score_is_0():
    scores = {"label_scores": np.array([1, 0.8, 0.2, 0.5]), "relation_scores": np.array([0.5, 0.3])}
    graph = scene([0, 1, 2, 3], [[0, 1, 2], [2, 0, 1]], **scores)
    note = "3 of 4 boxes shown\nrelations under min_score=0.1 left out"
    image, diagram = map(texts, graph.draw().axes)
    assert set(image) == {"man", "horse", "traffic light"} and set(diagram) == {*image, "riding 0.40", note}
    assert set(texts(graph.draw(min_score=0).axes[1])) == {*image, "hat", "riding", "on"}
    assert_legible(empty := graph.draw(min_score=0.7))
    assert any("no relation reaches min_score=0.7\n(the best has 0.4)" in text for text in texts(empty.axes[1]))
    with pytest.raises(SgpError, match="min_score=20"):
        graph.draw(min_score=20)


def test_an_unsure_graph_keeps_its_best_arrows():
    graph = scene([0, 1, 2], [[0, 1, 2], [2, 0, 1]], relation_scores=np.array([0.06, 0.02]))
    assert {"riding 0.06", "relations under min_score=0.03 left out"} <= set(texts(graph.draw().axes[1]))


def test_arrows_are_marked_right_or_wrong():
    ax = Figure().subplots()
    draw_graph(ax, scene([0, 1, 2], [[0, 1, 2], [2, 0, 1]]), correct={(2, 0): False, (0, 1): True})
    assert [texts(ax)[name].get_color() for name in ("riding", "on")] == [GREEN, RED]
    assert [dashes is None for _, dashes in ax.collections[0].get_linestyles()] == [True, False]


def test_what_is_left_out_is_counted():
    graph = scene([0] * 500, [[i, j, 1] for i in range(10) for j in range(10)])
    assert select(graph, None).note == "60 of 500 boxes and 60 of 100 related pairs shown"


def test_kept_relations_past_the_top_are_counted():
    pairs = [[i, j, 1] for i in range(6) for j in range(6) if i != j]
    graph = scene([0] * 6, pairs, relation_scores=np.repeat([0.5, 0.1], [21, 9]))
    assert select(graph, 12, 0.237).note == "12 of 21 related pairs shown\nrelations under min_score=0.237 left out"
    assert select(graph, 12).note == "12 of 30 related pairs shown"
    assert select(graph, 30).note == ""


@pytest.mark.parametrize(("scores", "shown"), [(np.ones(30), range(20)), (np.linspace(0.1, 0.9, 30), range(22, 30))])
def test_a_prediction_shows_its_linked_boxes_and_the_surest_others(scores, shown):
    graph = scene([0] * 30, [[0, 1, 1]], label_scores=scores, relation_scores=np.ones(1))
    assert set(select(graph, 5).names) == {0, 1, *shown}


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
    assert len(figure.axes[0].texts) == len(graph.boxes)
    assert_legible(figure)


def test_graphs_of_the_same_boxes_share_places_in_axes_of_any_size():
    truth = scene([0, 1, 2, 3], [[0, 1, 2], [2, 0, 1]])
    guess = replace(truth, labels=np.array([0, 1, 2, 1]), relations=np.array([[3, 2, 3], [1, 2, 1]]))
    figure, layout = Figure((4, 2), layout="constrained"), arrange([truth, guess])
    for ax, graph in zip(figure.subplots(1, 2), (truth, guess), strict=True):
        draw_graph(ax, graph, layout=layout)
    left, right = map(texts, figure.axes)
    assert left["traffic light"].get_position() == right["horse 2"].get_position()
    assert figure.axes[0].viewLim.bounds == pytest.approx(figure.axes[1].viewLim.bounds)
    figure.set_size_inches(3, 1.5)
    assert_legible(figure)


def test_weights_are_shown_as_shares():
    ax = Figure().subplots()
    draw_boxes(ax, scene([0, 1, 2, 3]), Image.new("L", (640, 480)), weights=[0, 0.75, 0.25, 0], highlight=0)
    assert set(texts(ax)) == {"man", "horse: 75%", "hat: 25%"}


def test_any_text_is_drawn_as_it_is():
    names = ["<script>", "$x^$", 'a"b', "猫", "बिल्ली", "\\frac{"]
    vocabulary = Vocabulary.of([*names, "tab\there\x00", "long" * 500], ["$\\oops$"])
    figure = draw(scene(range(8), [[0, 1, 1]], vocabulary=vocabulary))
    assert set(texts(figure.axes[1])) == {*names, "tab here\ufffd", "long" * 6 + "lon…", "$\\oops$"}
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

"""The generated pages, opened as files in Chromium."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import sgp
from sgp.apps.predict.inputs import Input
from sgp.apps.predict.writer import PredictConfig, PredictionWriter
from sgp.data.store import Store
from sgp.graph import SceneGraph, Vocabulary
from sgp.reporting.drawing.content import Arrow, select
from sgp.reporting.listing import COLOURS
from tests.evaluation.commands import evaluate, write_graphs

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 800}
VOCABULARY = Vocabulary.of(["person", "table", "cup", "tablecloth", "<img src=x>"], ["on", "next to", "ride"])
SCENES = {
    "near.jpg": [("person", "next to", "table", 0.9), ("cup", "on", "table", 0.8)],
    "weak.jpg": [("person", "on", "table", 0.2)],
    "strong.jpg": [("person", "on", "table", 0.7), ("<img src=x>", "on", "cup", 0.1)],
    "cloth.jpg": [("person", "on", "tablecloth", 0.6)],
    **{f"london/{index}.jpg": [("cup", "ride", "cup", 0.5 if index % 2 else 0.3)] for index in range(60)},
}
FOUND = {
    ("Person on  table", 0): ["strong.jpg", "weak.jpg"],
    ("person on table", 0.5): ["strong.jpg"],
    ("table on person", 0): [],
    ("* on table", 0): ["near.jpg", "strong.jpg", "weak.jpg"],
    ("person next to, cup on *", 0): ["near.jpg"],
    ("on", 0): ["near.jpg", "strong.jpg", "cloth.jpg", "weak.jpg"],
    ("london/59", 0): ["london/59.jpg"],
    ("wea", 0): ["weak.jpg"],
    ("nex", 0): ["near.jpg"],
    ("persons on tablec", 0): ["cloth.jpg"],
    ("<img", 0): ["strong.jpg"],
    ("", 0.65): ["near.jpg", "strong.jpg"],
}


def graph(triples):
    labels = np.array([VOCABULARY.label_index[name] for each in triples for name in each[:3:2]], int)
    rows = [(2 * row, 2 * row + 1, VOCABULARY.predicate_index[each[1]]) for row, each in enumerate(triples)]
    relations, scores = np.array(rows, int).reshape(-1, 3), np.array([each[3] for each in triples])
    return SceneGraph(VOCABULARY, np.zeros((len(labels), 4)), labels, relations, None, scores)


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport=LAPTOP) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


@pytest.fixture(scope="module")
def gallery(tmp_path_factory):
    out = tmp_path_factory.mktemp("gallery")
    writer = PredictionWriter(out, PredictConfig("m", "b", "w", None, None, None, 0, "png", 12), VOCABULARY)
    writer.start([], resume=False)
    writer.write([writer.lines(Input(file, file, None), *[graph(each)] * 2) for file, each in SCENES.items()], 0)
    (out / "drawings/london").mkdir(parents=True)
    for file in SCENES:
        Image.new("L", (90, 30)).save(out / f"drawings/{file}.png")
    return (out / "index.html").as_uri()


def names(page):
    return page.locator("#cards b").all_text_contents()


def test_the_gallery_matches_as_one_types_and_offers_the_known_words(page, gallery):
    page.goto(gallery)
    assert (len(names(page)), page.text_content("#count")) == (24, "64 of 64 images")
    for (text, lowest), expected in FOUND.items():
        page.fill("#search", text)
        page.fill("#lowest", str(lowest))
        assert names(page) == expected, text
    page.fill("#lowest", "0")
    page.fill("#search", "cup riding")
    assert page.text_content("#count") == "60 of 64 images; “cup riding” finds cup, ride"
    page.fill("#search", "cup on tab")
    assert page.locator("#words option").all_text_contents() == ["cup on table", "cup on tablecloth"]
    page.fill("#search", "dog")
    assert page.text_content("#count") == "0 of 64 images; no label, predicate or file is called “dog”"


def test_what_matched_is_drawn_under_the_same_numbers(page, tmp_path):
    final = replace(graph([("person", "on", "cup", 0.9)] * 12 + [("person", "next to", "cup", 0.02)]), is_final=True)
    writer = PredictionWriter(tmp_path, PredictConfig("m", "b", "w", None, None, None, 0, "png", 60), VOCABULARY)
    writer.start([], resume=False)
    writer.write([writer.lines(source := Input("a", "a", None), final, final)], 0)
    page.goto((tmp_path / "index.html").as_uri())
    page.fill("#search", "next to")
    assert page.inner_text(".match").split() == ["person", "24", "next", "to", "cup", "25", "0.020"]
    drawing = writer.drawing(source, final)
    assert Arrow(24, 25, "next to") in select(drawing.graph, drawing.top, drawing.graph.usual_min_score()).arrows


def test_the_keyboard_reaches_every_drawing_and_back_returns_to_the_same_place(page, gallery):
    page.goto(gallery)
    page.fill("#search", "ride")
    page.fill("#lowest", "0.4")
    reached = []
    for _ in range(30):
        page.keyboard.press("Tab")
        reached.append(page.evaluate("document.activeElement.getAttribute('href')"))
    assert reached == [f"drawings/london/{index}.jpg.png" for index in range(1, 60, 2)]

    link, listed = page.locator("#cards a").nth(26), names(page)
    link.scroll_into_view_if_needed()
    page.wait_for_function("[...document.images].slice(24).every(image => image.complete)")
    place = link.bounding_box()["y"]
    link.click()
    page.wait_for_url("**/53.jpg.png")
    page.go_back()
    assert (page.input_value("#search"), page.input_value("#lowest"), names(page)) == ("ride", "0.4", listed)
    assert link.bounding_box()["y"] == pytest.approx(place, abs=2)


def test_a_listed_image_opens_at_full_size_with_its_boxes_and_name(page, tmp_path):
    Image.new("RGB", (1200, 900), "white").save(tmp_path / "<b>.png")
    boxes = np.array([[100, 100, 500, 500], [600, 300, 900, 800]])
    write_graphs(tmp_path / "graphs.jsonl", [replace(graph(SCENES["weak.jpg"]), boxes=boxes, file="<b>.png")])
    sgp.search(tmp_path, "person on table", images=tmp_path, run_dir=tmp_path)
    page.goto((tmp_path / "search.html").as_uri())
    page.click(".zoom")
    page.wait_for_function("document.querySelector('dialog img').width === 1200")
    assert page.inner_text("dialog figcaption").split("\n") == ["person on table 0.200", "0 person 1 table", "<b>.png"]
    with Image.open(tmp_path / page.get_attribute("dialog img", "src")) as full:
        assert full.getpixel((102, 300))[1] < 80 and full.getpixel((300, 300)) == (255, 255, 255)
    page.go_back()
    page.wait_for_selector("dialog", state="hidden")
    assert page.url.endswith("search.html")


@pytest.mark.quick
def test_the_boxes_colours_have_a_contrast_of_4_5_with_white():
    values = np.array([list(bytes.fromhex(colour[1:])) for colour in COLOURS]) / 255
    luminance = np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4) @ [
        0.2126,
        0.7152,
        0.0722,
    ]
    assert (1.05 / (luminance + 0.05)).min() >= 4.5


@pytest.mark.usefixtures("short_reports")
def test_on_a_phone_no_number_of_the_report_is_cut_and_panels_stack(page, shapes, tmp_path):
    graphs = [graph.with_rows(np.arange(1, len(graph.relations))) for graph in Store.open(shapes).split("test")]
    path = write_graphs(tmp_path / "p.jsonl", graphs)
    evaluate(f"predictions={path}", "task=sgdet", f"data.store={shapes}", "report=true", out=tmp_path)
    page.set_viewport_size(PHONE)
    page.goto((tmp_path / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    edges = "all => all.map(each => each.getBoundingClientRect()).map(box => [box.left, box.right])"
    cells, panels = (np.array(page.locator(kind).evaluate_all(edges)) for kind in ("td:visible", "figure img"))
    assert cells.min() >= 0 and cells.max() <= 390 == page.evaluate("document.documentElement.scrollWidth")
    assert np.diff(panels).min() > 300

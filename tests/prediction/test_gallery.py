"""The gallery's script, in Chromium."""

import html
import json
import re
import shutil
import subprocess

import numpy as np
import pytest

from sgp.apps.predict.inputs import Input
from sgp.apps.predict.writer import PredictConfig, PredictionWriter
from sgp.graph import SceneGraph, Vocabulary

VOCABULARY = Vocabulary.of(["person", "table", "cup", "tablecloth", "<img src=x>"], ["on", "next to"])
SCENES = {
    "near.jpg": [("person", "next to", "table", 0.9), ("cup", "on", "table", 0.8)],
    "weak.jpg": [("person", "on", "table", 0.2)],
    "strong.jpg": [("person", "on", "table", 0.7), ("<img src=x>", "on", "cup", 0.1)],
    "cloth.jpg": [("person", "on", "tablecloth", 0.6)],
    **{f"london/{index}.jpg": [] for index in range(100)},
}
FOUND = {
    ("Person on  table", 0): ["strong.jpg", "weak.jpg"],
    ("person on table", 0.5): ["strong.jpg"],
    ("table on person", 0): [],
    ("* on table", 0): ["near.jpg", "strong.jpg", "weak.jpg"],
    ("person next to, cup on *", 0): ["near.jpg"],
    ("on", 0): ["near.jpg", "strong.jpg", "cloth.jpg", "weak.jpg"],
    ("london/99", 0): ["london/99.jpg"],
    ("", 0.65): ["near.jpg", "strong.jpg"],
}
USER = """<script>
const shown = () => [...document.querySelectorAll("figure b")].map(name => name.textContent);
const seen = {first: shown().length, count: byId("count").textContent, images: document.images.length};
byId("more").click();
seen.more = shown().length;
seen.found = STEPS.map(([text, lowest]) => {
  [byId("search").value, byId("lowest").value] = [text, lowest];
  byId(lowest ? "lowest" : "search").dispatchEvent(new Event("input"));
  return shown();
});
document.title = JSON.stringify(seen);
</script>"""


def graph(triples):
    labels = np.array([VOCABULARY.label_index[name] for each in triples for name in each[:3:2]], int)
    rows = [(2 * row, 2 * row + 1, VOCABULARY.predicate_index[each[1]]) for row, each in enumerate(triples)]
    relations, scores = np.array(rows, int).reshape(-1, 3), np.array([each[3] for each in triples])
    return SceneGraph(VOCABULARY, np.zeros((len(labels), 4)), labels, relations, None, scores)


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_the_filter_matches_whole_triples_and_shows_a_screenful_at_a_time(tmp_path):
    writer = PredictionWriter(tmp_path, PredictConfig("m", "b", "w", None, None, None, 0, "none", 12), VOCABULARY)
    writer.start([], resume=False)
    writer.write([writer.line(Input(file, file, None), graph(triples)) for file, triples in SCENES.items()], 0)
    page = tmp_path / "index.html"
    page.write_text(page.read_text() + USER.replace("STEPS", json.dumps(list(FOUND))))
    flags = "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--dump-dom"
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", page.as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seen = json.loads(html.unescape(re.search("<title>(.*)</title>", shown)[1]))
    assert seen == {"first": 24, "more": 48, "count": "104 of 104 images", "images": 0, "found": list(FOUND.values())}

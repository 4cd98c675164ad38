import base64
import csv
import io
import json
import re
import subprocess
import sys
from itertools import permutations
from math import prod

import numpy as np
import pytest
from PIL import Image

import sgp
from sgp.apps.search import matching
from sgp.apps.search.index import GraphIndex
from sgp.apps.search.pattern import Pattern, Term
from tests import commands
from tests.prediction.test_video import write_video
from tests.search.conftest import line


@pytest.mark.parametrize(
    ("query", "read_as", "found"),
    [
        ("person ride bike", "person riding bike", {"two.jpg": 0.9, "one.jpg": 0.4}),
        ("A Person is riding the bikes", "person riding bike", {"two.jpg": 0.9, "one.jpg": 0.4}),
        ("person ride bike, person wear helmet", "person riding bike, person wears|wearing helmet", {"one.jpg": 0.2}),
        ("person#1 ride *, person#2 wear *", "person#1 riding *, person#2 wears|wearing *", {"two.jpg": 0.81}),
        ("*#1 ride *, *#1 * helmet", "*#1 riding *, *#1 * helmet", {"one.jpg": 0.2}),
        ("person next to person", "person#1 next to person#2", {"street.jpg": 0.2}),
        ("person next to traffic light", "person next to traffic light", {"street.jpg": 0.3}),
        ("* * traffic light", "* * traffic light", {"street.jpg": 0.3}),
        ("a man next to a woman", "person#1 next to person#2", {"street.jpg": 0.2}),
        ("person, helmet", "person, helmet", {"two.jpg": 1, "one.jpg": 0.5}),
        ("bike ride person", "bike riding person", {}),
    ],
)
def test_a_pattern_finds_its_graphs_best_first(graphs, query, read_as, found):
    results = sgp.search(graphs, query)
    assert results.pattern == read_as
    assert [(match.file, match.score) for match in results] == [(file, pytest.approx(p)) for file, p in found.items()]


def test_top_and_min_score_cut_the_list(graphs):
    results = sgp.search(graphs, "person ride bike", top=1)
    assert (len(results), results.total, results.searched) == (1, 2, 4)
    assert (results[0].entities, results[0].triples) == ([0, 1], [("person", "riding", "bike")])
    assert results[0].boxes == [(0, 0, 20, 10), (1, 1, 21, 11)]
    assert sgp.search(graphs, "person ride bike", min_score=0.41).total == 1


def test_the_join_equals_trying_every_assignment(tmp_path):
    random, made = np.random.default_rng(0), []
    for _ in range(25):
        labels = [(str(random.choice(["a", "b"])), random.random()) for _ in range(random.integers(1, 6))]
        ends = random.integers(len(labels), size=(12, 2)).tolist()
        made.append((labels, [(s, str(random.choice(["p", "q"])), o, random.random()) for s, o in ends]))
    (tmp_path / "g.jsonl").write_text("".join(line(str(i), *graph) for i, graph in enumerate(made)))
    index = GraphIndex.open(tmp_path / "g.jsonl")

    def term(names):
        return Term("", [None, names[:1], names[1:]][random.integers(3)])

    def best(term, options):
        return max((p for name, p in options if term.names is None or name in term.names), default=0)

    for _ in range(60):
        entities = [term(("a", "b")) for _ in range(random.integers(2, 5))]
        pairs = [random.permutation(len(entities))[:2].tolist() for _ in range(random.integers(4))]
        pattern, expected = Pattern(entities, [(s, term(("p", "q")), o) for s, o in pairs]), {}
        for number, (labels, rows) in enumerate(made):
            for at in permutations(range(len(labels)), len(entities)):
                score = prod(best(entity, [labels[box]]) for entity, box in zip(entities, at, strict=True))
                for s, predicate, o in pattern.relations:
                    score *= best(predicate, [(name, p) for a, name, b, p in rows if (a, b) == (at[s], at[o])])
                if score > expected.get(str(number), 0):
                    expected[str(number)] = score
        matches, _ = matching.best_matches(index, pattern, 0, None)
        assert {match.file: match.score for match in matches} == pytest.approx(expected, rel=1e-5)


def test_the_index_is_kept_until_the_graphs_change_or_it_is_damaged(graphs, monkeypatch):
    builds, build = [], GraphIndex.build
    monkeypatch.setattr(GraphIndex, "build", lambda path: builds.append(path) or build(path))
    assert [sgp.search(graphs, "bike").total for _ in range(2)] == [2, 2] and len(builds) == 1
    (graphs / "graphs.jsonl.index").write_bytes(b"cut short")
    assert sgp.search(graphs, "bike").total == 2
    with (graphs / "graphs.jsonl").open("a") as file:
        file.write(line("new.jpg", ["bike"], []))
    assert sgp.search(graphs, "bike").total == 3


def test_the_command_shows_a_videos_moments_and_keeps_text_as_text(tmp_path):
    Image.new("RGB", (60, 40), "grey").save(tmp_path / "=<b>.png")
    (tmp_path / "g.jsonl").write_text(
        line("=<b>.png", ["<i>", "cup"], [(0, "hold", 1, 0.9)])
        + line("clip.mp4", ["cat", "cup"], [(0, "hold", 1, 0.5)], time=61.5, frame=1845)
    )
    options = [f"graphs={tmp_path / 'g.jsonl'}", f"images={tmp_path}", f"run_dir={tmp_path / 'out'}"]
    out = commands.sgp("search", "query=*#1 hold cup, *#1 * cup", *options).out
    assert "1:01.50" in out and "1845" in out and "2 of 2 graphs match" in out
    first, second = csv.DictReader((tmp_path / "out/search.csv").read_text().splitlines())
    assert (first["file"], second["time"], json.loads(second["entities"])) == ("'=<b>.png", "61.5", [0, 1])
    page = (tmp_path / "out/search.html").read_text()
    assert page.count("<img") == 1 and "&lt;i&gt; hold cup" in page and "<i>" not in page and "at 1:01.50" in page


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("query=' , '", "names nothing"),
        ("query=" + "cat " * 61, "limit of 60 words"),
        ("graphs=absent", "there is no absent"),
        ("top=-1", "top=-1"),
        ("query='* * *, *'", "raise min_score"),
    ],
)
def test_bad_input_is_refused(graphs, monkeypatch, option, cause):
    monkeypatch.setattr(matching, "MAX_BINDINGS", 5)
    assert cause in commands.sgp("search", f"graphs={graphs}", "query=bike", option, check=False).error


def test_a_bad_line_is_named(tmp_path):
    (tmp_path / "g.jsonl").write_text(line("a", ["cat"], []) + line("b", ["cat"], [(0, "on", 3, 0.5)]))
    with pytest.raises(sgp.SgpError, match="line 2: relations"):
        sgp.search(tmp_path / "g.jsonl", "cat")


def test_a_file_without_graphs_has_no_match(tmp_path):
    (tmp_path / "g.jsonl").touch()
    assert [sgp.search(tmp_path / "g.jsonl", query).total for query in ("* * *, *", "cat")] == [0, 0]


def test_a_pattern_does_not_import_torch(graphs):
    code = "import sys, sgp.cli; sgp.cli.main(); assert not {'torch', 'scipy', 'matplotlib'} & set(sys.modules)"
    command = [sys.executable, "-c", code, "search", f"graphs={graphs}", "query=a person riding a bike"]
    assert "two.jpg" in subprocess.run(command, check=True, capture_output=True, text=True, cwd=commands.ROOT).stdout


def test_the_table_has_the_matches_past_top_and_old_images_are_removed(tmp_path):
    Image.new("RGB", (60, 40)).save(tmp_path / "a.png")
    (tmp_path / "graphs.jsonl").write_text(line("a.png", ["cat"], []) * 3)
    for top in (2, 1):
        assert len(sgp.search(tmp_path, "cat", top=top, images=tmp_path, run_dir=tmp_path)) == top
        assert len(list((tmp_path / "search-images").iterdir())) == top
        assert len((tmp_path / "search.csv").read_text().splitlines()) == 1 + 3


def test_only_a_searchs_own_output_is_replaced(graphs):
    for _ in range(2):
        sgp.search(graphs, "bike", run_dir=graphs)
    (graphs / "search.csv").write_text("my notes")
    with pytest.raises(sgp.SgpError, match="would be replaced"):
        sgp.search(graphs, "bike", run_dir=graphs)


def test_the_page_shows_the_matching_frames_of_a_video(tmp_path):
    frames = [Image.new("RGB", (48, 48), (60 * number, 0, 0)) for number in range(5)]
    video = write_video(tmp_path / "clip.mov", frames)
    (tmp_path / "prediction.json").write_text(json.dumps({"images": str(video)}))
    lines = [line("clip.mov", [("cat", 0.2 * number)], [], time=number / 10, frame=number) for number in (0, 2, 4)]
    (tmp_path / "graphs.jsonl").write_text("".join(lines))
    sgp.search(tmp_path, "cat", run_dir=tmp_path)
    shown = re.findall('base64,([^"]+)', (tmp_path / "search.html").read_text())
    reds = [Image.open(io.BytesIO(base64.b64decode(each))).getpixel((300, 300))[0] for each in shown]
    assert reds == pytest.approx([240, 120, 0], abs=5)

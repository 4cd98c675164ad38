import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sgp.data.preprocess.source import PreprocessStats
from sgp.data.readers import vg_reference as reference
from sgp.data.readers.vg_files import RegionsRecord, records
from sgp.data.readers.vg_join import ObjectsRecord, RelationshipsRecord
from sgp.data.readers.vg_steps import merge_boxes, normalize_name, parse_aliases
from tests.commands import sgp
from tests.data.sources import STORE, content, edited, events, failure, notes, preprocess, refusal, write_json

ROOT = Path("raw")
OFFLINE = "data.download=false"
URL = "https://cs.stanford.edu/people/rak248/VG_100K/{}.jpg"
BOXES = [[10, 10, 50, 90], [60, 50, 90, 80], [20, 0, 40, 10]]
TRIPLES = [("man", "near", "dog"), ("man", "near", "dog"), ("man", "wearing", "hat")]


def write_raw():
    """Ten images, each of which meets every step once. Image n's dog is n pixels lower."""

    def thing(object_id, name, x, y, w, h):
        return {"object_id": object_id, "names": [name], "x": x, "y": y, "w": w, "h": h}

    objects, relationships = [], []
    for n in range(10):
        man, head = thing(1, " Man.", 10, 10, 40, 80), thing(2, "man", 20, 10, 20, 20)
        dog, speck = thing(3, "dogs", 60, 50 + n, 30, 30), thing(4, "bird", 0, 0, 4, 5)
        gnome, hat = thing(5, "gnome", 60, 0, 30, 30), thing(6, "hat", 20, 0, 20, 10)
        hat["name"] = hat.pop("names")[0]
        rows = [(man, "Next to", dog), (head, "near", dog), (man, "WEARING", hat), (man, "has", head)]
        rows += [(man, "near", speck), (man, "near", gnome), (dog, "adores", man)]
        objects.append({"image_id": n + 1, "objects": [man, head, dog, speck, gnome]})
        relationships.append(
            {"id": n + 1, "relationships": [{"subject": s, "predicate": p, "object": o} for s, p, o in rows]}
        )
    write_json(
        ROOT / "image_data.json",
        [{"image_id": n, "width": 100, "height": 100, "url": URL.format(n)} for n in range(1, 11)],
    )
    write_json(ROOT / "objects.json", objects)
    write_json(ROOT / "relationships.json", relationships)
    (ROOT / "object_alias.txt").write_text("dog,dogs\n")
    (ROOT / "predicate_alias.txt").write_text("near,next to\n")
    return ROOT


def test_every_step_of_the_rebuild():
    store = preprocess("vg_raw", write_raw(), OFFLINE)
    assert {name: " ".join(graphs.image_ids) for name, graphs in store.splits.items()} == {
        "train": "2 3 4 5 6 7",
        "val": "1",
        "test": "8 9 10",
    }
    assert content(store)["val"] == [("1", (100, 100), BOXES, TRIPLES)]
    assert store.vocabulary == reference.VOCABULARY
    assert (store.origin.title, store.origin.comparable) == ("VG150-like", False)
    assert events(store) == dict.fromkeys(
        [
            "ends of relations that are not among the objects (added)",
            "boxes of at most 0.2% of the image (dropped)",
            "duplicate boxes (merged)",
            "boxes with no name in the vocabulary (dropped)",
            "relations whose predicate is not in the vocabulary (dropped)",
            "relations whose ends are one box after merging (dropped)",
            "relations that repeat an earlier row (kept)",
        ],
        10,
    ) | {"relations to a dropped box (dropped)": 20}


def test_a_limit_keeps_the_first_images_of_each_split():
    store = preprocess("vg_raw", write_raw(), OFFLINE, "data.limit=2")
    assert [" ".join(graphs.image_ids) for graphs in store.splits.values()] == ["2 3", "1", "8 9"]


def test_the_vocabulary_can_be_the_most_frequent_names():
    with edited(write_raw() / "objects.json") as rows:
        del rows[0]["objects"][-1]
    with edited(ROOT / "relationships.json") as rows:
        del rows[0]["relationships"][-2]  # so there is one gnome fewer than of the others
    vocabulary = preprocess("vg_raw", ROOT, OFFLINE, "data.labels=3", "data.predicates=1").vocabulary
    assert (vocabulary.labels, vocabulary.predicates[1:]) == (("dog", "hat", "man"), ("near",))


def test_own_data_keeps_its_names_boxes_and_splits():
    with edited(write_raw() / "image_data.json") as rows:
        for row in rows:
            row.update(url=None, split="test" if row["image_id"] == 1 else "train")
    for path in ROOT.glob("*.txt"):
        path.unlink()
    store = preprocess("vg_raw", ROOT)
    [graph] = store.split("test")
    assert [store.vocabulary.labels[label] for label in graph.labels] == ["Man.", "man", "dogs", "bird", "gnome", "hat"]
    assert (graph.image_id, len(graph.relations), graph.triples()[0]) == ("1", 7, ("Man.", "Next to", "dogs"))
    assert store.origin.title == "raw"


def test_other_classes_under_visual_genomes_rules_are_refused_with_the_keys():
    for path in write_raw().glob("*s.json"):
        path.write_text(re.sub(r'("names?": \[?")', r"\1my ", path.read_text()))
    error = failure("vg_raw", ROOT, OFFLINE)
    assert all(part in error for part in ("outside VG150's classes", "data.visual_genome=false", "data.labels=N"))
    assert len(preprocess("vg_raw", ROOT, "data.visual_genome=false", "data.test=0.2").split("test")) == 2


def test_files_in_different_orders_are_joined_by_id():
    expected = content(preprocess("vg_raw", write_raw(), OFFLINE))
    with edited(ROOT / "objects.json") as rows:
        rows.reverse()
    with edited(ROOT / "relationships.json") as rows:
        rows[:] = rows[3:] + rows[:3]
    for path in ROOT.iterdir():
        text = json.dumps(json.loads(path.read_text()), indent=1) if path.suffix == ".json" else path.read_text()
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert content(preprocess("vg_raw", ROOT, OFFLINE)) == expected
    assert [boxes[1][1] for _, _, boxes, _ in expected["test"]] == [57, 58, 59]


def test_aliases_are_downloaded_into_the_projects_folder_or_done_without(server):
    expected, addresses = content(preprocess("vg_raw", write_raw(), OFFLINE)), []
    for kind in ("object", "predicate"):
        path = ROOT / f"{kind}_alias.txt"
        addresses += [f"data.files.{kind}_aliases.urls={server.url(path.name, path.read_bytes())}"]
        addresses += [f"data.files.{kind}_aliases.checksums=[]"]
        path.unlink()
    store = preprocess("vg_raw", ROOT, OFFLINE)
    assert "There is no object_alias.txt" in notes(store)
    assert store.split("val")[0].triples() == TRIPLES[2:]
    assert content(preprocess("vg_raw", ROOT, *addresses)) == expected
    assert Path("data/visual_genome/object_alias.txt").is_file()
    assert not list(ROOT.glob("*.txt"))
    (ROOT / "object_alias.txt").touch()
    assert "object_alias.txt is empty" in notes(preprocess("vg_raw", ROOT, OFFLINE))


def test_a_bad_record_and_half_a_file_are_refused_by_place():
    with edited(path := write_raw() / "objects.json") as rows:
        del rows[4]["objects"][2]["w"]
    assert f"{path}[4]['objects'][2] has no 'w'" in refusal("vg_raw", ROOT, OFFLINE)
    path.write_bytes(path.read_bytes()[:500])
    assert f"{path} is not valid JSON" in refusal("vg_raw", ROOT, OFFLINE)


@pytest.mark.parametrize(
    ("raw", "normalised"),
    [(" T-Shirt ", "tshirt"), ("½ café…", "half cafe"), ("90°", "90 degree"), ("a . b .", "a  b "), ("É", "É")],
)
def test_names_are_normalised_by_the_published_rules(raw, normalised):
    assert normalize_name(raw) == normalised


def test_an_alias_follows_earlier_lines_and_later_lines_win():
    assert parse_aliases(["a,b", "b,c", "d,a"]) == {"a": "d", "b": "a", "c": "a", "d": "d"}


def plain_merge(boxes, names):
    def area(x1, y1, x2, y2):
        return max(x2 - x1, 0) * max(y2 - y1, 0)

    def hull(group):
        return [pick(box[k] for box in group) for k, pick in enumerate((min, min, max, max))]

    def rule(i, j):
        a, b = boxes[i], boxes[j]
        overlap = area(*map(max, a[:2], b[:2]), *map(min, a[2:], b[2:])) / area(*hull([a, b]))
        return 1 if overlap > 0.9 else 2 * (names[i] == names[j] and (hull([a, b]) in (a, b) or overlap > 0.6))

    merged, groups = [], {}
    for i in range(len(boxes)):
        if i not in groups:
            members = [j for j in range(i, len(boxes)) if j not in groups and rule(i, j)]
            group = [boxes[j] for j in members]
            x1, y1, x2, y2 = np.mean(group, 0) if all(rule(i, j) == 1 for j in members) else hull(group)
            groups |= dict.fromkeys(members, len(merged))
            merged.append([int(x1), int(y1), int(x1) + int(x2 - x1), int(y1) + int(y2 - y1)])
    return merged, [groups[i] for i in range(len(boxes))]


corner, side = st.sampled_from([0, 1, 12]), st.sampled_from([10, 39, 40, 50])


@given(st.lists(st.tuples(corner, corner, side, side, st.integers(0, 1)), min_size=1, max_size=8))
def test_merging_equals_the_rules_written_plainly(things):
    boxes, names = [[x, y, x + w, y + h] for x, y, w, h, _ in things], [thing[-1] for thing in things]
    merged, groups = merge_boxes(np.array(boxes, float), np.array(names))
    assert (merged.tolist(), groups.tolist()) == plain_merge(boxes, names)


def test_the_released_aliases_and_dictionary_agree_with_ours(samples):
    dictionary = json.loads((samples / "vg150/VG-SGG-dicts.json").read_text())
    labels, predicates = reference.VOCABULARY.label_index, reference.VOCABULARY.predicate_index
    assert {name: index + 1 for name, index in labels.items()} == dictionary["label_to_idx"]
    assert predicates == dictionary["predicate_to_idx"]
    for kind, names, terms, mapped in (("object", labels, 7_301, 319), ("predicate", predicates, 9_011, 347)):
        aliases = parse_aliases((samples / f"vg150/{kind}_alias.txt").read_text(encoding="utf-8").splitlines())
        assert len(aliases) == terms
        assert sum(term != target and target in names for term, target in aliases.items()) == mapped


def test_the_official_records_parse_but_their_folder_lacks_sizes(samples):
    root, stats = samples / "vg-raw-v1.4", PreprocessStats()
    assert len(list(records(ObjectsRecord, root / "objects.json", stats))) == 15
    assert len(list(records(RelationshipsRecord, root / "relationships.json", stats))) == 49
    regions = dict(records(RegionsRecord, root / "region_descriptions.json", stats))
    assert (len(regions), sum(len(record["regions"]) for record in regions.values())) == (15, 3_028)
    assert stats.counts == {"records of relationships.json without an image id (dropped)": {"all": 1}}
    assert "has no image_data.json, which gives the image sizes" in refusal("vg_raw", root, OFFLINE)


def test_an_image_without_a_size_is_refused():
    with edited(write_raw() / "image_data.json") as rows:
        del rows[2]["width"]
    assert refusal("vg_raw", ROOT, OFFLINE).endswith("needs the image sizes: 3")


def test_real_images_go_from_raw_files_to_figures(samples):
    store = preprocess("vg_raw", samples / "vg-raw-photos", OFFLINE, f"data.aliases={samples / 'vg150'}")
    read = store.origin.summary["read"]
    assert [read[kind]["all"] for kind in ("images", "boxes", "relations")] == [280, 4_922, 1_717]
    options = ["model=baseline", "backbone=tiny", "trainer.epochs=1", "logger=none"]
    sgp("train", f"data.store={STORE}", *options, "run_dir=run")
    sgp("eval", "checkpoint=run", "logger=none", "report=false")
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["protocol"]["images"], metrics["protocol"]["comparable"]) == (len(store.split("test")), False)
    assert metrics["predcls"]["R@100"] > 10
    assert "R@100" in metrics["sgcls"]

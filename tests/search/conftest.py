import json

import pytest


def line(file, labels, relations, **more):
    """Labels are names or (name, score), and relations are (subject, predicate, object, score)."""
    scored = [(label, 1.0) if isinstance(label, str) else label for label in labels]
    entities = [{"box": [i, i, i + 20, i + 10], "label": name, "score": p} for i, (name, p) in enumerate(scored)]
    links = [dict(zip(("subject", "predicate", "object", "score"), each, strict=True)) for each in relations]
    return json.dumps({"file": file, "entities": entities, "relations": links, **more}) + "\n"


@pytest.fixture
def graphs(tmp_path):
    """A folder as `sgp predict` leaves it."""
    (tmp_path / "graphs.jsonl").write_text(
        line("one.jpg", [("person", 0.5), "bike", "helmet"], [(0, "riding", 1, 0.8), (0, "wears", 2, 0.5)])
        + line("two.jpg", ["person", "bike", "person", "helmet"], [(0, "riding", 1, 0.9), (2, "wearing", 3, 0.9)])
        + "\n"
        + line("street.jpg", ["traffic light", "person", "person"], [(1, "next to", 0, 0.3), (1, "next to", 2, 0.2)])
        + line("empty.jpg", [], [])
    )
    return tmp_path

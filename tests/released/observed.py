"""What is pinned of a run, read through public names alone."""

import json

PROBABILITY = 2e-3  # room for another CPU, and for features in half precision
PIXELS = 0.1


def scores_of(predictor, folder, inputs, tasks):
    """For each input and task: the entities, and the scores of the relations."""
    found = {}
    for name, given in inputs.items():
        image = folder / given["image"]
        if "predcls" in tasks:
            seen = image if "sgcls" in tasks else None
            found[f"{name} predcls"] = on_given_boxes(predictor.predict(seen, given["boxes"], given["labels"]))
        if "sgcls" in tasks:
            found[f"{name} sgcls"] = on_given_boxes(predictor.predict(image, given["boxes"]))
        if "sgdet" in tasks:
            found[f"{name} sgdet"] = on_detected_boxes(predictor.predict(image))
    return found


def on_given_boxes(graph):
    """With the score of every triple."""
    triples = zip(graph.relations.tolist(), graph.relation_scores.tolist(), strict=True)
    relations = {"{} {} {}".format(*triple): round(score, 5) for triple, score in sorted(triples)}
    return entities_of(graph) | {"relations": relations}


def on_detected_boxes(graph):
    """With each pair's highest score, since a graph of many boxes does not list every triple."""
    triples = zip(graph.relation_scores.tolist(), graph.relations.tolist(), strict=True)
    relations = {"{} {}".format(*triple): round(score, 5) for score, triple in sorted(triples)}
    boxes = [round(corner, 3) for corner in graph.boxes.ravel().tolist()]
    return entities_of(graph) | {"boxes": boxes, "relations": relations}


def entities_of(graph):
    return {"labels": graph.labels.tolist(), "label_scores": [round(score, 5) for score in graph.label_scores.tolist()]}


def losses_of(run, split="train"):
    """The logged loss, by step."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {str(line["step"]): line[f"{split}/loss"] for line in lines if f"{split}/loss" in line}

"""What is pinned of a run, read through public names alone."""

import json


def scores_of(predictor, folder, inputs):
    """For each input, with its labels and (if the run can see) without: the entities, and each triple's score."""
    found = {}
    for name, given in inputs.items():
        image = folder / given["image"] if folder else None
        for task, labels in [("predcls", given["labels"]), *([("sgcls", None)] if image else [])]:
            graph = predictor.predict(image, given["boxes"], labels)
            triples = zip(graph.relations.tolist(), graph.relation_scores.tolist(), strict=True)
            found[f"{name} {task}"] = {
                "labels": graph.labels.tolist(),
                "label_scores": [round(score, 5) for score in graph.label_scores.tolist()],
                "relations": {"{} {} {}".format(*triple): round(score, 5) for triple, score in sorted(triples)},
            }
    return found


def losses_of(run):
    """The logged training loss, by step."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {str(line["step"]): line["train/loss"] for line in lines if "train/loss" in line}

"""A user's program, written against the docs of commit e92f71e. Never edit it to suit a later release.

Run it in an empty folder: python main.py RUN_OF_A_BASELINE_WITH_A_DETECTOR
"""

import json
import sys
from pathlib import Path

import lab_models  # noqa: F401  (sgp.load needs its classes)
import numpy as np
import torch

import sgp
from sgp.batch import Topology
from sgp.data.store import Store
from sgp.models.gpi_layer import GPILayer

BASELINE = sys.argv[1]

path = Topology(1, node_graph=torch.tensor([0, 0, 0]), subject=torch.tensor([0, 1]), object=torch.tensor([1, 2]))
layer = GPILayer(node_width=5, edge_width=2, width=16, attention="neighbor")
context = layer(torch.randn(3, 5), torch.randn(2, 2), path)
assert context.s.shape == context.g.shape == (3, 16)

store = sgp.preprocess("data=shapes", "data.store=own.h5", "data.train=16", "data.val=4", "data.test=4", report=False)
common = {
    "data": {"store": store},
    "trainer": {"epochs": 1, "batch_size": 8},
    "logger": "none",
    "config_dir": Path(__file__).resolve().parent / "configs",
}
adam = ["optimizer._target_=torch.optim.Adam", "+optimizer.betas=[0.9,0.98]"]
first = sgp.train(*adam, model="box_transformer", loss="class_weighted", detector={"source": BASELINE}, **common)
second = sgp.train(model="second_opinion", loss="plain", baseline=BASELINE, run_dir="second", **common)
assert "train/loss_early_labels" in (first.path / "metrics.jsonl").read_text()
assert "train/loss_pairs" in (second.path / "metrics.jsonl").read_text()

metrics = sgp.evaluate(checkpoint=second, compare=first, report=False, logger="none")
assert metrics == json.loads((second.path / "metrics.json").read_text())
assert {"predcls", "sgcls", "sgdet"} <= set(metrics) and metrics["predcls"]["R@50"] > 0

store, predictor = Store.open(store.path), sgp.load(second, device="cpu")
evaluator = sgp.Evaluator(store, task="predcls", split="test")
pictures = []
for truth in store.split("test"):
    pictures.append(next(Path("own.images").rglob(Path(truth.file).name)))
    found = predictor.predict(pictures[-1], truth.boxes, [store.vocabulary.labels[label] for label in truth.labels])
    evaluator.add(
        sgp.SceneGraph(
            store.vocabulary,
            truth.boxes,
            truth.labels,
            found.relations,
            relation_scores=found.relation_scores,
            image_id=truth.image_id,
        )
    )
assert abs(evaluator.result()["R@50"] - metrics["predcls"]["R@50"]) < 1e-6

predictor = sgp.load(first, device="cpu", detector={"max_boxes": 3})
graphs = list(predictor.predict_many(pictures))
assert [graph.boxes.shape for graph in graphs] == [(3, 4)] * 4
best = graphs[0].relationships(top=1)[0]
assert graphs[0].triples(top=1) == [(best.subject, best.predicate, best.object)]
assert np.isclose(best.score, graphs[0].triple_scores().max())
assert sgp.SceneGraph.from_json(graphs[0].to_json()).triples(top=1) == graphs[0].triples(top=1)
try:
    sgp.train(model="second_opinion", loss="no_such_loss", **common)
except sgp.SgpError:
    print("All done")

"""A user's program, written against the public names of commit 3c22fb4. Never edit it to suit a later release.

Run it in an empty folder: python main.py BASELINE_RUN
"""

import json
import subprocess
import sys
from pathlib import Path

import own_models  # noqa: F401  (sgp.load needs its classes)
from PIL import Image

import sgp
from sgp.cli import main
from sgp.data.store import Store

CONFIGS = f"--config-dir={Path(__file__).resolve().parent / 'configs'}"
BASELINE = sys.argv[1]


def command(*arguments):
    sys.argv = ["sgp", arguments[0], "logger=none", *arguments[1:]]
    main()


sizes = ["data.train=24", "data.val=4", "data.test=4"]
preprocess = ["preprocess", "data=shapes", "data.store=own.h5", *sizes, "report=false", "logger=none"]
subprocess.run([sys.executable, "-m", "sgp", *preprocess], check=True)

store = Store.open(Path("own.h5"))
assert store.origin.title and len(store.split("train")) == 24
truth = store.split("test")[0]
assert truth.image_id and truth.triples()

command("train", "data.store=own.h5", "model=looks", "backbone=tiny", "backbone.width=8", "run_dir=looks", CONFIGS)
command("train", "data.store=own.h5", "model=neighbours", f"baseline={BASELINE}", "run_dir=neighbours", CONFIGS)
command("eval", "checkpoint=looks", "imports=[own_models]", "export=true", "report=false")
command("eval", "checkpoint=neighbours", "imports=[own_models]", "compare=looks")
command("eval", "predictions=looks/sgcls.jsonl", "task=sgcls", "data.store=own.h5", "run_dir=file", "report=false")
figures = {name: json.loads(Path(name, "metrics.json").read_text()) for name in ("looks", "neighbours", "file")}
assert abs(figures["file"]["sgcls"]["R@50"] - figures["looks"]["sgcls"]["R@50"]) < 1e-6
assert 0 < figures["neighbours"]["predcls"]["ng-R@100"] <= 100 and Path("neighbours/report.html").is_file()

given = ["images=own.images", "boxes=looks/predcls.jsonl", "drawings=none"]
command("predict", "checkpoint=neighbours", "imports=[own_models]", *given, "run_dir=predicted")
assert len(Path("predicted/graphs.jsonl").read_text().splitlines()) == 4

picture = next(Path("own.images").rglob(Path(truth.file).name))
count = len(truth.boxes)
for run in ("looks", "neighbours"):
    predictor = sgp.load(run, device="cpu")
    labels, predicates = predictor.vocabulary.labels, predictor.vocabulary.predicates
    graph = predictor.predict(picture, boxes=truth.boxes, labels=["cup"] + [None] * (count - 1))
    assert isinstance(predictor, sgp.Predictor) and isinstance(graph, sgp.SceneGraph)
    assert graph.boxes.shape == (count, 4) and labels[graph.labels[0]] == "cup" and graph.label_scores[0] > 0.999
    assert len(graph.relations) == len(graph.relation_scores) == len(graph.triple_scores())
    assert len(graph.triples()) == count * (count - 1)
    first, predicate, second = graph.relations[graph.triple_scores().argmax()][[0, 2, 1]]
    assert graph.triples(top=1) == [(labels[graph.labels[first]], predicates[predicate], labels[graph.labels[second]])]
    network = graph.to_networkx(top=2)
    assert {"label", "box", "score"} <= set(network.nodes[0]) and network.number_of_edges() == 2
    assert all({"predicate", "score"} <= set(edge) for _, _, edge in network.edges(data=True))
    assert json.loads(graph.to_json())["entities"][0]["label"] == "cup"

with Image.open(picture) as opened:
    predictor.predict(opened, truth.boxes.tolist(), debias=0.5).draw("graph.png", top=3)
assert Path("graph.png").is_file()
try:
    predictor.predict(picture, [[0, 0, 9, 9]], ["no such label"])
except sgp.SgpError:
    print("All done")

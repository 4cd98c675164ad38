"""Scene graphs from images.

graph = sgp.load("runs/gpi").predict("image.jpg")
print(graph.triples(top=10))
"""

import os
from collections.abc import Mapping, Sequence
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgp.errors import SgpError
from sgp.graph import SceneGraph
from sgp.version import VERSION

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sgp.api.review import Review
    from sgp.apps.predict.predictor import Predictor
    from sgp.apps.search.results import SearchResults
    from sgp.data.store import Store
    from sgp.evaluation.graph_evaluator import GraphEvaluator as Evaluator
    from sgp.runs.run import Run

# By default OpenMP's threads spin while they wait, which makes torch several times slower when a core is busy.
# The setting is read when torch is first imported, which none of the imports above does.
if not {"GOMP_SPINCOUNT", "KMP_BLOCKTIME"} & os.environ.keys():
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

__version__ = VERSION
__all__ = [
    "Evaluator",
    "Predictor",
    "SceneGraph",
    "SgpError",
    "__version__",
    "evaluate",
    "load",
    "preprocess",
    "review",
    "search",
    "train",
]

# Imported on first use, as is everything below that needs torch, so that `import sgp` is quick.
_LATE = {
    "Evaluator": ("sgp.evaluation.graph_evaluator", "GraphEvaluator"),
    "Predictor": ("sgp.apps.predict.predictor", "Predictor"),
}


def preprocess(*overrides: str, **keys: Any) -> "Store":
    """What `sgp preprocess` does. It takes the command's overrides as texts, as keywords, or both:

        sgp.preprocess("data=shapes", "data.store=shapes.h5", report=False)

    A dict sets keys within a section, as in `trainer={"epochs": 2}`. `config_dir=` is the command's `--config-dir`.
    """
    from sgp.api.config import compose, overrides_of
    from sgp.api.preprocess import preprocess

    return preprocess(compose("preprocess", overrides_of(overrides, keys)))[0]


def train(*overrides: str, **keys: Any) -> "Run":
    """What `sgp train` does, with arguments as for `preprocess`. The run can stand wherever its `.path` can."""
    from sgp.api.config import compose, overrides_of
    from sgp.api.train import train

    texts = overrides_of(overrides, keys)
    return train(compose("train", texts), texts)


def evaluate(*overrides: str, **keys: Any) -> dict[str, Any]:
    """What `sgp eval` does, with arguments as for `preprocess`. It returns the content of metrics.json."""
    from sgp.api.config import compose, overrides_of
    from sgp.api.evaluate import evaluate

    written = evaluate(compose("eval", overrides_of(overrides, keys)))
    return written.metrics if written else {}


def review(*overrides: str, **keys: Any) -> "Review":
    """What `sgp review` does, with arguments as for `preprocess`. The result has the `findings` and the `page`."""
    from sgp.api.config import compose, overrides_of
    from sgp.api.review import review

    return review(compose("review", overrides_of(overrides, keys)))


def search(graphs: str | PathLike[str], query: str, **keys: Any) -> "SearchResults":
    """What `sgp search` does; its other keys are keywords. The result is a list of matches, and prints as a table.

    for match in sgp.search("out", "person ride bike, person wear helmet", top=5):
        print(match.file, match.score)
    """
    from sgp.api.config import compose, overrides_of
    from sgp.api.search import search

    return search(compose("search", overrides_of((), {"graphs": graphs, "query": query, **keys})))


def load(
    run: str | PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    detector: Mapping[str, Any] | None = None,
    backbone: str | PathLike[str] | None = None,
    labels: Sequence[str] | None = None,
    predicates: Sequence[str] | None = None,
) -> "Predictor":
    """The predictor of a run: its directory, or its Hugging Face repository as "owner/name".

    `device` is auto, cpu, cuda, cuda:N or mps. `precision` is auto (that of training), fp32 or bf16. `detector` changes
    the settings of the detector that finds boxes where none are given, as in `{"max_boxes": 20}`. `backbone` is a
    folder with a copy of the run's pretrained backbone, for a machine without a network. `labels` and
    `predicates` are your own words, in place of the run's.
    """
    from sgp.apps.predict.predictor import Predictor

    return Predictor(Path(run).expanduser(), str(device), detector or {}, precision, backbone, labels, predicates)


def _draw(
    graph: SceneGraph,
    path: str | PathLike[str] | None,
    top: int | None,
    min_score: float | None,
    image: str | PathLike[str] | None,
) -> "Figure":
    from sgp.data.images import load_image
    from sgp.reporting.drawing.figure import draw, save  # matplotlib is slow to import

    figure = draw(graph, load_image(Path(image), upright=True) if image else None, top=top, min_score=min_score)
    if path is not None:
        save(figure, path)
    return figure


SceneGraph.renderer = _draw


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'sgp' has no attribute {name!r}")
    module, attribute = _LATE[name]
    return getattr(import_module(module), attribute)

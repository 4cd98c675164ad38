"""Scene graphs from images.

graph = sgp.load("runs/gpi").predict("photo.jpg")
print(graph.triples(top=10))
"""

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sgp.errors import SgpError
from sgp.graph import SceneGraph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sgp.inference.predictor import Predictor

__all__ = ["Predictor", "SceneGraph", "SgpError", "load"]

_LATE = {"Predictor": "sgp.inference.predictor"}  # so that `import sgp` is quick


def load(run: str | PathLike[str], *, device: str = "auto", detector: Mapping[str, Any] | None = None) -> "Predictor":
    """The predictor of a run directory. `device` is auto, cpu, cuda or cuda:N.

    `detector` changes the settings of the detector that finds boxes where none are given, as in
    `{"source": "hub id or folder", "threshold": 0.5}`. It is downloaded when it is first needed.
    """
    from sgp.inference.predictor import Predictor

    return Predictor(Path(run), str(device), detector or {})


def _draw(graph: SceneGraph, path: str | PathLike[str] | None, top: int | None, min_score: float | None) -> "Figure":
    from sgp.reporting.drawing.figure import draw, save  # matplotlib is slow to import

    figure = draw(graph, top=top, min_score=min_score)
    if path is not None:
        save(figure, path)
    return figure


SceneGraph.renderer = _draw


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'sgp' has no attribute {name!r}")
    return getattr(import_module(_LATE[name]), name)

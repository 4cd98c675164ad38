"""Saving drawings in other processes, since matplotlib in a thread would hold Python's lock against the model.

Those processes import this module, so it must not import torch.
"""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Thread

from sgp.data.images import load_image
from sgp.graph import SceneGraph

KEPT_SIDE = 1000  # pixels: a drawing shows no more, so an image is reduced for it, but neither side to fewer


@dataclass(frozen=True)
class Drawing:
    graph: SceneGraph
    source: Path | None  # the image's file, unless the graph holds its image or has none
    path: Path
    top: int


def save(drawing: Drawing | None) -> None:
    if drawing is None:
        return
    image = load_image(drawing.source, upright=True, at_least=KEPT_SIDE) if drawing.source else drawing.graph.image
    figure = replace(drawing.graph, image=image).draw(drawing.path, top=drawing.top)
    figure.clear()  # frees its pixels now


def process_pool(workers: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), initializer=_follow_parent)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent process, and end when it is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=watch, daemon=True).start()

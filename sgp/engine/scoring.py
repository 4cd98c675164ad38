"""Running a model over a whole split, shared among the processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from tqdm import tqdm

from sgp.batch import Batch, Scores
from sgp.data.loader import BatchIndices, Loader
from sgp.engine.runtime import Runtime, out_of_memory_advice
from sgp.graph import Ints, Task
from sgp.models.base import Model

B = TypeVar("B")


def map_batches(
    loader: Loader,
    task: Task,
    batch_size: int,
    runtime: Runtime,
    function: Callable[[Batch], B],
    *,
    title: str,
    size_key: str = "trainer.batch_size",
) -> Iterator[tuple[Ints, B]]:
    """Yield each batch's images [G] and `function(batch)`, in the split's order, on process 0.

    Every process must run this iterator to its end, and `function` must return something that lives on the host.
    """

    def work(share: Sequence[Ints]) -> Iterator[B]:
        for batch in loader.batches(BatchIndices.of(images, task) for images in share):
            with torch.no_grad(), out_of_memory_advice(size_key):
                result = function(batch)
            yield result

    with tqdm(
        total=len(loader.graphs), desc=title, unit="image", leave=False, delay=1, disable=not runtime.is_main
    ) as bar:
        for images, result in runtime.share_out(loader.in_order(batch_size), work):
            bar.update(len(images))
            yield images, result


def map_scores(
    model: Model, loader: Loader, task: Task, batch_size: int, runtime: Runtime, function: Callable[[Batch, Scores], B]
) -> Iterator[tuple[Ints, B]]:
    """`map_batches` with the model's scores beside each batch."""
    model.eval()
    return map_batches(loader, task, batch_size, runtime, lambda batch: function(batch, model(batch)), title=task)

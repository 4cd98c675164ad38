"""Running a function over the batches of a whole split, shared among the processes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from sgp.data.sampling import BatchIndices
from sgp.graph import Ints, Task
from sgp.progress import tqdm
from sgp.runs.runtime import Runtime, out_of_memory_advice

A = TypeVar("A")
B = TypeVar("B")


def map_batches(
    function: Callable[[A], B],
    load: Callable[[Iterable[BatchIndices]], Iterator[A]],
    batches: Sequence[Ints],
    task: Task,
    runtime: Runtime,
    *,
    title: str,
    size_key: str = "trainer.batch_size",
) -> Iterator[tuple[Ints, B]]:
    """Yield each batch's images [G] with `function` of what `load` gives for them, in order, on process 0.

    Every process must run this iterator to its end, and `function` must return something that lives on the host.
    """

    def work(share: Sequence[Ints]) -> Iterator[B]:
        for loaded in load(BatchIndices.of(images, task) for images in share):
            with torch.no_grad(), out_of_memory_advice(size_key):
                result = function(loaded)
            yield result

    total = sum(map(len, batches))
    with tqdm(total=total, desc=title, unit="image", leave=False, delay=1, disable=not runtime.is_main) as bar:
        for images, result in runtime.share_out(batches, work):
            bar.update(len(images))
            yield images, result

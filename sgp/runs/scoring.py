"""Running a function over the batches of a whole split, shared among the processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices, in_order
from sgp.graph import Ints, Task
from sgp.progress import tqdm
from sgp.runs.runtime import Runtime, out_of_memory_advice

B = TypeVar("B")


def map_batches(
    function: Callable[[Any], B],
    loader: Loader,
    task: Task,
    runtime: Runtime,
    batch_size: int,
    *,
    title: str | None = None,
    images: Sequence[int] | None = None,
    with_targets: bool = False,
) -> Iterator[tuple[Ints, B]]:
    """Yield each batch's images [G] with `function` of the batch, in order, on process 0. By default, all `images`.

    A batch of pixels or feature maps has at most `trainer.extraction_batch` images, whatever `batch_size` is. Every
    process must run this iterator to its end, and `function` must return something that lives on the host.
    """
    is_heavy = loader.image_format is not None
    if loader.image_format:
        batch_size = 1 if loader.image_format.varies else runtime.extraction_batch
    batches = in_order(loader.box_counts, batch_size)
    if images is not None:
        wanted = np.isin(np.arange(len(loader.graphs)), images)
        batches = [kept for each in batches if len(kept := each[wanted[each]])]

    def work(share: Sequence[Ints]) -> Iterator[B]:
        for loaded in (loader.examples if with_targets else loader.batches)(
            BatchIndices.of(each, task) for each in share
        ):
            with (
                torch.no_grad(),
                out_of_memory_advice("trainer.extraction_batch" if is_heavy else "trainer.batch_size"),
            ):
                result = function(loaded)
            yield result

    total = sum(map(len, batches))
    with tqdm(total=total, desc=title or task, unit="image", leave=False, delay=1, disable=not runtime.is_main) as bar:
        for of_batch, result in runtime.share_out(batches, work):
            bar.update(len(of_batch))
            yield of_batch, result

"""The whole training step as one CUDA graph for each batch shape. An eager step on a GPU is bound by launches."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sgp.batch import Batch, Targets, map_tensors

EAGER_STEPS = 3  # of a new shape; they are real steps, in which the optimiser's state is made and kernels are chosen


@dataclass(frozen=True)
class Captured:
    graph: torch.cuda.CUDAGraph
    inputs: tuple[Batch, Targets]  # the memory that the graph reads
    terms: Tensor  # and writes


class GraphedStep:
    """Stands in for a `Step` on padded batches. No batch is dropped or repeated, and a rare shape just runs eagerly."""

    def __init__(self, step: Callable[[Batch, Targets], Tensor]) -> None:
        self.step = step
        self.stream = torch.cuda.Stream()
        self.pool = torch.cuda.graph_pool_handle()  # can be shared: a graph leaves behind only `terms`, copied at once
        self.seen: Counter[tuple[int, ...]] = Counter()
        self.captured: dict[tuple[int, ...], Captured] = {}

    def __call__(self, batch: Batch, targets: Targets) -> Tensor:
        shape = batch.packing.num_graphs, len(targets.labels), len(targets.predicates), batch.box_scores is None
        self.seen[shape] += 1
        if self.seen[shape] <= EAGER_STEPS:
            return self._warm_up(batch, targets)
        if shape not in self.captured:
            self.captured[shape] = self._capture(batch, targets)
        captured = self.captured[shape]
        map_tensors(Tensor.copy_, captured.inputs, (batch, targets))
        captured.graph.replay()
        return captured.terms.clone()

    def _warm_up(self, batch: Batch, targets: Targets) -> Tensor:
        """On the stream that will capture, as CUDA graphs require."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            terms = self.step(batch, targets)
        torch.cuda.current_stream().wait_stream(self.stream)
        return terms.clone()

    def _capture(self, batch: Batch, targets: Targets) -> Captured:
        graph, inputs = torch.cuda.CUDAGraph(), map_tensors(Tensor.clone, (batch, targets))
        # thread_local: the loader's threads may go on working meanwhile.
        with torch.cuda.graph(graph, pool=self.pool, stream=self.stream, capture_error_mode="thread_local"):
            terms = self.step(*inputs)
        return Captured(graph, inputs, terms)

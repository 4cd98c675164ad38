"""The work of `sgp predict`. Decoding, the model and drawing overlap, with a bounded queue between each two."""

from collections import deque
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import repeat, takewhile

from sgp.apps.masks.segmenters import Segmenter, run_length
from sgp.apps.predict import drawings
from sgp.apps.predict.inputs import Input, Key, estimate_count, with_frames
from sgp.apps.predict.pipeline import Pipeline
from sgp.apps.predict.writer import Failure, PredictionWriter
from sgp.data.loader import prefetch
from sgp.errors import SgpError
from sgp.runs.runtime import Runtime

DRAWINGS_PER_PROCESS = 16  # fewer would not repay its start


def predict_inputs(
    inputs: Sequence[Input],
    finished: Set[Key],
    pipeline: Pipeline,
    writer: PredictionWriter,
    segmenter: Segmenter | None,
) -> tuple[int, dict[str, str]]:
    """Add the graphs that are not finished. Every process must call this, and takes its share of the files.

    Process 0 gets the number of new graphs, and the cause for each file that failed.
    """
    runtime, step = pipeline.runtime, writer.config.frame_step
    expected = max(sum(estimate_count(each, step) for each in inputs) - len(finished), 0)
    share = with_frames(inputs[runtime.rank :: runtime.processes], step, finished)
    results = _gathered(_results(share, expected // runtime.processes, pipeline, writer, segmenter), runtime)
    return writer.write(results, expected) if runtime.is_main else (sum(1 for _ in results), {})


def _results(
    inputs: Iterator[Input], expected: int, pipeline: Pipeline, writer: PredictionWriter, segmenter: Segmenter | None
) -> Iterator[str | Failure]:
    """A line comes only when its drawing is saved, so that a resumed job lacks no drawing."""
    workers, batch_size = pipeline.runtime.workers, pipeline.runtime.extraction_batch
    in_turn = prefetch(lambda _: next(inputs, None), repeat(None), min(workers, 1), batch_size)  # decodes the videos
    decoded = filter(None, takewhile(bool, in_turn))
    graphs = pipeline.stream(
        decoded, lambda each: pipeline.prepare(each.load(), each.given), writer.config.debias, tde=writer.config.tde
    )
    waiting: deque[str | Failure] = deque()

    def to_draw() -> Iterator[drawings.Drawing | None]:
        for each, graph in graphs:
            if segmenter and not isinstance(graph, SgpError) and (image := each.load()):
                graph = replace(graph, segmentations=list(map(run_length, segmenter(image, graph.boxes))))
            waiting.append(Failure(each.file, str(graph)) if isinstance(graph, SgpError) else writer.line(each, graph))
            yield None if isinstance(graph, SgpError) else writer.drawing(each, graph)

    processes = 0 if writer.config.drawings == "none" else min(workers, expected // DRAWINGS_PER_PROCESS)
    for _ in prefetch(drawings.save, to_draw(), processes, 2 * batch_size, drawings.process_pool):
        yield waiting.popleft()


def _gathered(results: Iterator[str | Failure], runtime: Runtime) -> Iterator[str | Failure]:
    """Those of all processes, in turn."""
    while found := list(filter(None, runtime.gather(next(results, None)))):
        yield from found

"""The work of `sgp predict`. Decoding, the model and drawing overlap, with a bounded queue between each two."""

import math
from collections import deque
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, repeat, takewhile

from sgp.apps.masks.segmenters import Segmenter, run_length
from sgp.apps.predict import drawings, video
from sgp.apps.predict.inputs import Input, Key, with_frames
from sgp.apps.predict.pipeline import Pipeline
from sgp.apps.predict.writer import Failure, Lines, PredictConfig, PredictionWriter
from sgp.data.loader import prefetch
from sgp.errors import SgpError
from sgp.graph import SceneGraph

DRAWINGS_PER_PROCESS = 16  # fewer would not repay its start
BATCH_PIXELS = 2**25  # of a batch of video frames, which stay whole until their graphs are made: 128 MB

Graphs = Iterator[tuple[Input, SceneGraph | SgpError]]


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
    runtime, config = pipeline.runtime, writer.config
    counts, batch_sizes = zip(*(_plan(each, config, runtime.extraction_batch) for each in inputs), strict=True)
    expected = max(sum(counts) - len(finished), 0)
    share = list(zip(batch_sizes, inputs, strict=True))[runtime.rank :: runtime.processes]

    def graphs() -> Graphs:
        for batch_size, group in groupby(share, key=lambda pair: pair[0]):
            unfinished = with_frames([each for _, each in group], config.frame_step, finished)
            yield from _predicted(unfinished, batch_size, pipeline, config)

    processes = min(runtime.workers, expected // runtime.processes // DRAWINGS_PER_PROCESS)
    results = _drawn(
        graphs(), pipeline, writer, segmenter, 0 if config.drawings == "none" else processes, 2 * min(batch_sizes)
    )

    def gathered() -> Iterator[Lines | Failure]:
        while found := list(filter(None, runtime.gather(next(results, None)))):
            yield from found

    return writer.write(gathered(), expected) if runtime.is_main else (sum(1 for _ in gathered()), {})


def _plan(each: Input, config: PredictConfig, batch_size: int) -> tuple[int, int]:
    """About how many graphs a file gives, and how many of its images a batch may hold."""
    if each.video:
        with suppress(SgpError):  # reported when its turn comes
            frames, pixels = video.measure(each.video)
            return math.ceil(frames / config.frame_step), min(batch_size, BATCH_PIXELS // max(pixels, 1) or 1)
    return 1, batch_size


def _predicted(inputs: Iterator[Input], batch_size: int, pipeline: Pipeline, config: PredictConfig) -> Graphs:
    """One thread decodes the videos, a batch ahead."""
    in_turn = prefetch(lambda _: next(inputs, None), repeat(None), min(pipeline.runtime.workers, 1), batch_size)
    decoded = filter(None, takewhile(bool, in_turn))
    return pipeline.stream(
        decoded, lambda each: pipeline.prepare(each.source, each.given), config.debias, batch_size, tde=config.tde
    )


def _drawn(
    graphs: Graphs,
    pipeline: Pipeline,
    writer: PredictionWriter,
    segmenter: Segmenter | None,
    processes: int,
    ahead: int,
) -> Iterator[Lines | Failure]:
    """A line comes only when its drawing is saved, so that a resumed job lacks no drawing."""
    waiting: deque[Lines | Failure] = deque()
    config = writer.config

    def to_draw() -> Iterator[drawings.Drawing | None]:
        for each, graph in graphs:
            if isinstance(graph, SgpError):
                waiting.append(Failure(each.file, str(graph)))
                yield None
                continue
            if segmenter and (image := each.load()):
                graph = replace(graph, segmentations=list(map(run_length, segmenter(image, graph.boxes))))
            final = pipeline.final(graph, each.given, config.min_score, debiased=bool(config.debias or config.tde))
            waiting.append(writer.lines(each, graph, final))
            yield writer.drawing(each, final)

    for _ in prefetch(drawings.save, to_draw(), processes, ahead, drawings.process_pool):
        yield waiting.popleft()

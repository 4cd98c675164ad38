"""The work of `sgp predict`. Decoding, the model and drawing overlap, with a bounded queue between each two."""

import math
from collections import deque
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import groupby, repeat, takewhile

from sgp.apps.masks.segmenters import Segmenter, run_length
from sgp.apps.predict import drawings, video
from sgp.apps.predict.inputs import Input, Key, with_frames
from sgp.apps.predict.pipeline import Pipeline
from sgp.apps.predict.tracking import Tracker
from sgp.apps.predict.writer import Failure, Lines, PredictConfig, PredictionWriter
from sgp.data.loader import prefetch
from sgp.errors import SgpError
from sgp.graph import SceneGraph

DRAWINGS_PER_PROCESS = 16  # fewer would not repay its start
BATCH_PIXELS = 2**25  # of a batch of video frames, which stay whole until their graphs are made: 128 MB

Graphs = Iterator[tuple[Input, SceneGraph | SgpError]]
Finals = Iterator[tuple[Input, SceneGraph, SceneGraph] | Failure]  # each whole graph with its final one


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
    expected, is_live = max(sum(counts) - len(finished), 0), inputs[0].live is not None
    share = list(zip(batch_sizes, inputs, strict=True))[runtime.rank :: runtime.processes]

    def graphs() -> Graphs:
        for batch_size, group in groupby(share, key=lambda pair: pair[0]):
            unfinished = with_frames([each for _, each in group], config.frame_step, finished)
            yield from _predicted(unfinished, batch_size, pipeline, config, ahead=not is_live)

    processes = min(runtime.workers, expected // runtime.processes // DRAWINGS_PER_PROCESS)
    processes *= config.drawings != "none"
    held = ExitStack()
    finals = (
        _tracked(graphs(), pipeline, writer, held)
        if config.track
        else _with_finals(graphs(), pipeline, config, segmenter)
    )
    results = _drawn(finals, writer, processes, 2 * min(batch_sizes))

    def gathered() -> Iterator[Lines | Failure]:
        while found := list(filter(None, runtime.gather(next(results, None)))):
            yield from found

    with held:
        return (
            writer.write(gathered(), None if is_live else expected)
            if runtime.is_main
            else (sum(1 for _ in gathered()), {})
        )


def _plan(each: Input, config: PredictConfig, batch_size: int) -> tuple[int, int]:
    """About how many graphs a file gives, and how many of its images a batch may hold."""
    if each.video:
        with suppress(SgpError):  # reported when its turn comes
            frames, pixels = video.measure(each.video)
            return math.ceil(frames / config.frame_step), min(batch_size, BATCH_PIXELS // max(pixels, 1) or 1)
    return 1, 1 if each.live else batch_size


def _predicted(
    inputs: Iterator[Input], batch_size: int, pipeline: Pipeline, config: PredictConfig, *, ahead: bool
) -> Graphs:
    """One thread decodes the videos, a batch `ahead`. A live frame would only grow old that way."""
    in_turn = prefetch(lambda _: next(inputs, None), repeat(None), min(pipeline.runtime.workers, ahead), batch_size)
    decoded = filter(None, takewhile(bool, in_turn))
    return pipeline.stream(
        decoded,
        lambda each: pipeline.prepare(each.source, each.given),
        config.debias,
        batch_size,
        tde=config.tde,
        ahead=ahead,
    )


def _with_finals(graphs: Graphs, pipeline: Pipeline, config: PredictConfig, segmenter: Segmenter | None) -> Finals:
    for each, graph in graphs:
        if isinstance(graph, SgpError):
            yield Failure(each.file, str(graph))
            continue
        if segmenter and (image := each.load()):
            graph = replace(graph, segmentations=list(map(run_length, segmenter(image, graph.boxes))))
        yield each, graph, pipeline.final(graph, each.given, config.min_score, debiased=config.is_debiased)


def _tracked(graphs: Graphs, pipeline: Pipeline, writer: PredictionWriter, held: ExitStack) -> Finals:
    """Each video has a tracker. Its last events are written when it ends, or else when `held` does."""
    config, write_events = writer.config, held.enter_context(writer.events())
    of_file = held.enter_context(ExitStack())
    for file, frames in groupby(graphs, key=lambda pair: pair[0].file):
        tracker = Tracker(file, pipeline.calibration(None, config.min_score, debiased=config.is_debiased))
        of_file.callback(lambda finish: write_events(finish()), tracker.finish)
        for each, graph in frames:
            if isinstance(graph, SgpError) or not each.frame:
                yield from _with_finals(iter([(each, graph)]), pipeline, config, None)
                continue
            final, events = tracker(graph, (each.frame.number, each.frame.time))
            write_events(events)
            yield each, graph, final
        of_file.close()


def _drawn(finals: Finals, writer: PredictionWriter, processes: int, ahead: int) -> Iterator[Lines | Failure]:
    """A line comes only when its drawing is saved, so that a resumed job lacks no drawing."""
    waiting: deque[Lines | Failure] = deque()

    def to_draw() -> Iterator[drawings.Drawing | None]:
        for result in finals:
            waiting.append(result if isinstance(result, Failure) else writer.lines(*result))
            yield None if isinstance(result, Failure) else writer.drawing(result[0], result[2])

    for _ in prefetch(drawings.save, to_draw(), processes, ahead, drawings.process_pool):
        yield waiting.popleft()

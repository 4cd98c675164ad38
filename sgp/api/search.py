"""`sgp search`: find the images, or the moments of a video, whose scene graphs match a query."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field, NonNegativeInt

from sgp.api.config import Config
from sgp.apps.search.index import GraphIndex
from sgp.apps.search.matching import best_matches
from sgp.apps.search.query import SentenceSettings, read_query
from sgp.apps.search.results import SearchResults
from sgp.errors import SgpError
from sgp.files import read_json
from sgp.settings import UserPath, typed


@dataclass(frozen=True)
class SearchConfig:
    graphs: UserPath
    query: Annotated[str, BeforeValidator(str)]
    top: NonNegativeInt | None
    min_score: Annotated[float, Field(ge=0, le=1)]
    run_dir: UserPath | None
    images: UserPath | None
    sentences: SentenceSettings


def search(config: Config) -> SearchResults:
    settings: SearchConfig = typed(SearchConfig, config, "")
    path = settings.graphs / "graphs.jsonl" if settings.graphs.is_dir() else settings.graphs
    if not path.is_file():
        raise SgpError(f"there is no {path}: graphs= takes the run_dir of `sgp predict`, or a file in the graph format")
    index = GraphIndex.open(path)
    reading = read_query(settings.query, index, settings.sentences)
    matches, total = best_matches(
        index, reading.pattern, settings.min_score, None if settings.run_dir else settings.top
    )
    best = matches[: settings.top]
    results = SearchResults(settings.query, str(reading.pattern), reading.notes, best, total, len(index.offsets))
    if settings.run_dir:
        from sgp.apps.search.writer import write_results  # slow to import

        write_results(results, matches, settings.run_dir, settings.images or _predicted_images(path.parent))
    return results


def _predicted_images(folder: Path) -> Path | None:
    """What `sgp predict` was given, if it wrote this folder."""
    record = read_json(folder / "prediction.json") if (folder / "prediction.json").is_file() else None
    return Path(record["images"]) if isinstance(record, dict) and isinstance(record.get("images"), str) else None

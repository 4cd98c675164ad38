"""`sgp predict`"""

from collections.abc import Sequence

from sgp.api.config import Config, command_line
from sgp.api.predict import WrittenGraphs, predict
from sgp.apps.predict.inputs import PAGE
from sgp.errors import SgpError, first_few


def run(config: Config, overrides: Sequence[str]) -> None:
    report(predict(config))


def report(written: WrittenGraphs | None) -> None:
    if written:
        count, failed = written.graphs, written.failed
        print(f"Wrote {count:,} graph{'s' * (count != 1)} in {written.folder}: {', '.join(written.files)}")
        if count:
            search = command_line("search", {"graphs": written.folder, "query": "SUBJECT PREDICATE OBJECT"})
            print(f"Next, open {written.folder / PAGE}, or find images with: {search}")
        if failed:
            raise SgpError(f"{len(failed):,} of {written.tried:,} files failed: {first_few(failed)}")

"""`sgp predict`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.predict import WrittenGraphs, predict
from sgp.errors import SgpError, first_few


def run(config: Config, overrides: Sequence[str]) -> None:
    report(predict(config))


def report(written: WrittenGraphs | None) -> None:
    if written:
        count, failed = written.graphs, written.failed
        print(f"Wrote {count:,} graph{'s' * (count != 1)} in {written.folder}: {', '.join(written.files)}")
        if failed:
            raise SgpError(f"{len(failed):,} of {written.tried:,} files failed: {first_few(failed)}")

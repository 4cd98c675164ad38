"""`sgp eval`"""

from collections.abc import Sequence

from sgp.api.config import Config, command_line
from sgp.api.evaluate import evaluate


def run(config: Config, overrides: Sequence[str]) -> None:
    if written := evaluate(config):
        print(f"{written.tables}\nWrote in {written.folder}: {', '.join(written.files)}")
        if written.checkpoint:
            print("Next:", command_line("predict", {"checkpoint": written.checkpoint, "images": "DIR"}))
        else:
            print("Next, to compare another model with this one, add", f"compare={written.folder}", "to its `sgp eval`")

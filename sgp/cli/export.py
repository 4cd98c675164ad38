"""`sgp export`"""

from collections.abc import Sequence

from sgp.api.config import Config
from sgp.api.export import export


def run(config: Config, overrides: Sequence[str]) -> None:
    path = export(config)
    print(f"Wrote {path} ({path.stat().st_size / 1e6:,.1f} MB), and checked it against PyTorch")
    print(
        "Next, run it with onnxruntime: `sgp export --help` names its inputs and outputs, and docs/export.md has code"
    )

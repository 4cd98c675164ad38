"""A folder that sgp shares with its user: only the files that sgp wrote there are replaced or deleted."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from sgp.errors import SgpError
from sgp.files import read_json, write_json
from sgp.settings import typed


@dataclass(frozen=True)
class OutputFolder:
    """The manifest lists the checksums of each file that sgp wrote, so a file that was edited counts as the user's."""

    path: Path
    manifest: str  # its file name
    unlisted: Callable[[Path], Iterable[str]]  # sgp's files in a folder without a manifest, as the first release wrote

    def wrote(self, name: str) -> bool:
        return (self.path / name).is_file() and _checksum(self.path / name) in self._checksums().get(name, [])

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless each of these files is absent or sgp's own."""
        if self.path.exists() and not self.path.is_dir():
            raise SgpError(f"run_dir={self.path} is a file")
        for name in names:
            if (self.path / name).exists() and not self.wrote(name):
                raise SgpError(
                    f"{self.path / name} would be replaced, but sgp did not write it, or it was edited since: "
                    "move it, or choose another run_dir"
                )

    def scratch(self) -> TemporaryDirectory[str]:
        """Where to write the files for `publish`."""
        self.path.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(prefix=".partial-", dir=self.path)

    def publish(self, scratch: Path, stale: Iterable[str] = ()) -> None:
        """Move in the files of `scratch`, and delete those of `stale` that sgp wrote."""
        new = {file.name: [_checksum(file)] for file in sorted(scratch.iterdir())}
        self.check(new)
        old, stale = self._checksums(), [name for name in stale if name not in new and self.wrote(name)]
        # Both versions are listed during the move, so that a kill leaves no file of sgp's unaccounted for.
        write_json(self.path / self.manifest, old | {name: old.get(name, []) + new[name] for name in new})
        for name in stale:
            (self.path / name).unlink()
        for name in new:
            (scratch / name).replace(self.path / name)
        write_json(self.path / self.manifest, {name: old[name] for name in old if name not in stale} | new)

    def _checksums(self) -> dict[str, list[str]]:
        if (manifest := self.path / self.manifest).is_file():
            return typed(dict[str, list[str]], read_json(manifest), str(manifest))
        files = [self.path / name for name in self.unlisted(self.path)]
        return {file.name: [_checksum(file)] for file in files if file.is_file()}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

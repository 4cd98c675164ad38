"""How a command claims its output: one writer at a time, which replaces or deletes only files that sgp wrote."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from sgp.errors import SgpError
from sgp.files import RUN_ADVICE, read_json, write_json, writing
from sgp.settings import typed

ADVICE = "choose another run_dir"


@dataclass(frozen=True)
class OutputFolder:
    """One command's files in a folder that it may share with the user and with other commands.

    `publish` lists each file's checksum in a manifest, so a file that was edited counts as the user's. Without a
    manifest, `unlisted` names sgp's files. That serves a command that writes in place and has its own record.
    """

    path: Path
    manifest: str  # its file name, which also names the command's lock
    unlisted: Callable[[Path], Iterable[str]] = lambda _: ()

    @contextmanager
    def claim(self, names: Iterable[str] = ()) -> Iterator[None]:
        """Be the only job of this command in the folder, and `check` these files."""
        lock, names = Path(self.manifest).with_suffix(".lock").name, list(names)
        self._check_links([lock, *names])
        with ExitStack() as held:
            if not self.path.exists():
                held.callback(self._remove_if_unused, lock)
            with writing(self.path, RUN_ADVICE):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    held.enter_context(FileLock(self.path / lock, blocking=False))
                except Timeout as error:
                    raise SgpError(f"another process is writing in {self.path}: wait for it, or {ADVICE}") from error
            self.check(names)
            yield

    def wrote(self, name: str) -> bool:
        if not (self.path / self.manifest).is_file():
            return (self.path / name).exists() and name in self.unlisted(self.path)
        return (self.path / name).is_file() and _checksum(self.path / name) in self._checksums().get(name, [])

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless each of these files is absent or sgp's own."""
        self._check_links(names := list(names))
        for name in names:
            if (self.path / name).exists() and not self.wrote(name):
                raise SgpError(
                    f"{self.path / name} would be replaced, but sgp did not write it, or it was edited since: "
                    f"move it, or {ADVICE}"
                )

    def scratch(self) -> TemporaryDirectory[str]:
        """Where to write the files for `publish`."""
        with writing(self.path, RUN_ADVICE):
            self.path.mkdir(parents=True, exist_ok=True)
            return TemporaryDirectory(prefix=".partial-", dir=self.path)

    def publish(self, scratch: Path, stale: Iterable[str] = ()) -> None:
        """Move in the files of `scratch`, and delete those of `stale` that sgp wrote."""
        files = [file for file in sorted(scratch.rglob("*")) if file.is_file()]
        new, stale = {file.relative_to(scratch).as_posix(): [_checksum(file)] for file in files}, list(stale)
        self._check_links({name.partition("/")[0] for name in (*new, *stale) if "/" in name})
        self.check(new)
        old, stale = self._checksums(), [name for name in stale if name not in new and self.wrote(name)]
        # Both versions are listed during the move, so that a kill leaves no file of sgp's unaccounted for.
        write_json(self.path / self.manifest, old | {name: old.get(name, []) + new[name] for name in new})
        for name in stale:
            (self.path / name).unlink()
        for name in new:
            with writing(self.path / name, ADVICE):
                (self.path / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(self.path / name)
        write_json(self.path / self.manifest, {name: old[name] for name in old if name not in stale} | new)

    def _remove_if_unused(self, lock: str) -> None:
        with suppress(OSError):
            if all(file.name == lock for file in self.path.iterdir()):
                (self.path / lock).unlink(missing_ok=True)
                self.path.rmdir()

    def _check_links(self, names: Iterable[str]) -> None:
        """The folder may come from somebody else, and its links may lead anywhere."""
        if self.path.exists() and not self.path.is_dir():
            raise SgpError(f"run_dir={self.path} is a file")
        for name in names:
            refuse_link(self.path / name)

    def _checksums(self) -> dict[str, list[str]]:
        if (manifest := self.path / self.manifest).is_file():
            return typed(dict[str, list[str]], read_json(manifest), str(manifest))
        files = [self.path / name for name in self.unlisted(self.path)]
        return {file.name: [_checksum(file)] for file in files if file.is_file()}


def refuse_link(path: Path) -> Path:
    """For a path that sgp chose to write to, as against one that the user named."""
    if path.is_symlink():
        raise SgpError(f"{path} is a symbolic link, and sgp does not write through one: remove it, or {ADVICE}")
    return path


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

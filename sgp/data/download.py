"""Fetching a data set's files: resumed, checked, and under their own name only once they are whole."""

import codecs
import hashlib
import logging
import shutil
import zipfile
import zlib
from collections.abc import Mapping
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Annotated
from urllib.parse import urlsplit

import h5py
import requests
from filelock import FileLock
from pydantic import BaseModel, BeforeValidator, Field, NonNegativeFloat

from sgp.errors import SgpError
from sgp.files import read_json
from sgp.progress import tqdm

log = logging.getLogger(__name__)

CHUNK = 1 << 16
TIMEOUT_SECONDS = 30

Listed = BeforeValidator(lambda value: [] if value is None else [value] if isinstance(value, str) else value)
Checksum = Annotated[str, Field(pattern="^(sha256:[0-9a-f]{64}|sha1:[0-9a-f]{40})$")]


class Remote(BaseModel, extra="forbid"):
    """Where one file or folder can be had. An address that ends in `.zip` gives an archive that holds it."""

    urls: Annotated[list[str], Listed]  # tried in order
    checksums: Annotated[list[Checksum], Listed]  # a download must match one of them, if there are any
    size: NonNegativeFloat  # bytes on disk once unpacked, for the check of free space


class BadDownload(Exception):
    """This address did not give the file."""


def fetch(remotes: Mapping[str, Remote], folder: Path) -> None:
    """Give `folder` each named file or subfolder that it lacks. One without an address is left out."""
    if not _lacking(remotes, folder):
        return
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".download.lock"):
        wanted = _lacking(remotes, folder)
        _check_space(wanted, folder)
        for name, remote in wanted.items():
            _fetch_one(folder / name, remote)


def _lacking(remotes: Mapping[str, Remote], folder: Path) -> dict[str, Remote]:
    return {name: remote for name, remote in remotes.items() if remote.urls and not (folder / name).exists()}


def _check_space(remotes: Mapping[str, Remote], folder: Path) -> None:
    """Each archive is deleted once it is unpacked, so only the largest counts twice."""
    archives = [remote.size for remote in remotes.values() if _is_archive(remote.urls[0])]
    needed = sum(remote.size for remote in remotes.values()) + max(archives, default=0)
    for name, remote in remotes.items():
        begun = (_partial(folder / name, remote.urls[0]), folder / _file_name(remote.urls[0]))
        needed -= sum(path.stat().st_size for path in begun if path.is_file())
    if needed > (free := shutil.disk_usage(folder).free):
        raise SgpError(
            f"the downloads need {needed / 1e9:,.1f} GB in {folder}, which has {free / 1e9:,.1f} GB free: "
            "make room, or use another disk with data.root=DIR data.download=true"
        )


def _fetch_one(target: Path, remote: Remote) -> None:
    for archive in (target.with_name(_file_name(url)) for url in remote.urls if _is_archive(url)):
        if archive.is_file():  # the user's own, so it is kept
            try:
                return _unpack(archive, target)
            except BadDownload as error:
                raise SgpError(
                    f"{archive} cannot be used ({error}): replace it, or delete it to download it"
                ) from error

    failures = []
    for url in remote.urls:
        log.info("Downloading %s", url)
        try:
            _download(url, partial := _partial(target, url))
            _accept(partial, url, remote, target)
        except (BadDownload, requests.RequestException) as error:
            failures.append(f"{url}: {_cause(error)}")
        else:
            for other in remote.urls:
                _partial(target, other).unlink(missing_ok=True)
            return None
    by_hand = target.with_name(_file_name(remote.urls[0])) if _is_archive(remote.urls[0]) else target
    raise SgpError(
        f"cannot download {target.name} ({'; '.join(failures)}). "
        f"Run the command again to resume, or fetch the file by hand and put it at {by_hand}"
    )


def _download(url: str, partial: Path) -> None:
    """Complete `partial`. What arrived before a connection broke stays in it."""
    have = partial.stat().st_size if partial.is_file() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with requests.get(url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS) as response:
        if have and response.status_code == requests.codes.range_not_satisfiable:
            return  # nothing was left to fetch
        if not response.ok:
            raise BadDownload(f"{response.status_code} {response.reason}")
        chunks = response.iter_content(CHUNK)
        first = next(chunks, b"")
        if response.status_code != requests.codes.partial_content:
            if first.removeprefix(codecs.BOM_UTF8).lstrip()[:1] in (b"<", b""):
                raise BadDownload("the answer is a web page or empty, not the file")
            have = 0
        total = have + int(response.headers["Content-Length"]) if "Content-Length" in response.headers else None
        with partial.open("ab" if have else "wb") as file, _progress(_file_name(url), total, have) as progress:
            for chunk in chain([first], chunks):
                progress.update(file.write(chunk))


def _accept(partial: Path, url: str, remote: Remote, target: Path) -> None:
    """Turn a finished download into `target`, or delete it."""
    try:
        if remote.checksums and not any(_matches(partial, checksum) for checksum in remote.checksums):
            raise BadDownload("the checksum is wrong")
        if _is_archive(url):
            _unpack(partial, target)
        else:
            _check_opens(partial, target.suffix)
            partial.replace(target)
    except BadDownload:
        partial.unlink()
        raise


def _matches(path: Path, checksum: str) -> bool:
    algorithm, _, expected = checksum.partition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest() == expected


def _check_opens(path: Path, suffix: str) -> None:
    """Some files have no published checksum."""
    try:
        if suffix == ".h5":
            h5py.File(path, "r", locking=False).close()
        elif suffix == ".json":
            read_json(path)
    except (OSError, SgpError) as error:
        raise BadDownload(f"the answer is not a whole {suffix} file") from error


def _unpack(archive: Path, target: Path) -> None:
    scratch = target.with_name(f".{target.name}.unpacking")
    try:
        with zipfile.ZipFile(archive) as file:
            members = [
                member for member in file.infolist() if PurePosixPath(member.filename).parts[:1] == (target.name,)
            ]
            if not members:
                raise BadDownload(f"the archive has no {target.name}")
            with _progress(f"unpacking {target.name}", sum(member.file_size for member in members)) as progress:
                for member in members:
                    file.extract(member, scratch)
                    progress.update(member.file_size)
        (scratch / target.name).replace(target)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise BadDownload(f"the archive is damaged: {error}") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _cause(error: Exception) -> str:
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke before the end"
    if isinstance(error, requests.exceptions.SSLError):
        return "no secure connection could be made"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server does not answer"
    return str(error)


def _progress(description: str, total: int | None, initial: int = 0) -> tqdm:
    return tqdm(desc=description, total=total, initial=initial, unit="B", unit_scale=True, delay=1)


def _file_name(url: str) -> str:
    return PurePosixPath(urlsplit(url).path).name


def _is_archive(url: str) -> bool:
    return _file_name(url).endswith(".zip")


def _partial(target: Path, url: str) -> Path:
    """Addresses that end in the same name serve the same bytes, so one can finish what another began."""
    return target.with_name(f"{_file_name(url) or target.name}.partial")

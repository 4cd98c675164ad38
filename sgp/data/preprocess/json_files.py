"""Checking the records of a JSON file, so that a fault is named by its place."""

import codecs
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TypeVar

import ijson
from pydantic import AfterValidator, Field, GetPydanticSchema

from sgp.errors import SgpError
from sgp.files import read_json
from sgp.progress import tqdm
from sgp.settings import validated

T = TypeVar("T")


def _storable(text: str) -> str:
    if not text.strip() or "\0" in text:  # HDF5 strings end at a NUL
        raise ValueError(f"{text!r} is blank or holds a NUL")
    return text


def normalize_class(name: str) -> str:
    """Names that look alike are one class, whatever their spaces and however their accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", name).split())


Name = Annotated[str, Field(min_length=1), AfterValidator(_storable)]
ClassName = Annotated[Name, AfterValidator(normalize_class)]
Id = Annotated[str, GetPydanticSchema(lambda _, schema: schema(int | Name)), AfterValidator(str)]  # 7 is "7"
Coordinate = Annotated[float, Field(allow_inf_nan=False, gt=-1e7, lt=1e7)]  # float32 holds whole pixels up to here
Side = Annotated[int, Field(ge=0, lt=10**7)]
Score = Annotated[float, Field(ge=0, le=1)]
Position = Annotated[int, Field(gt=-(2**31), lt=2**31)]  # in a list; one that is out of range is counted, not refused

Box = tuple[Coordinate, Coordinate, Coordinate, Coordinate]


def checked(kind: type[T], value: Any, where: str) -> T:
    return validated(kind, value, where)


def read_checked(kind: type[T], path: Path) -> T:
    if not path.is_file():
        raise SgpError(f"{path} is missing")
    return checked(kind, read_json(path), str(path))


def stream_checked(kind: type[T], path: Path, key: str | None = None) -> Iterator[T]:
    """The items of a JSON list that may be too long for memory: the whole file, or the list under its `key`."""
    prefix, where = (f"{key}.item", f"{path}[{key!r}]") if key else ("item", str(path))
    with _streaming(path, b"{" if key else b"[") as file:
        for index, item in enumerate(ijson.items(file, prefix, use_float=True)):
            yield checked(kind, item, f"{where}[{index}]")


def stream_members(kind: type[T], path: Path) -> Iterator[tuple[str, T]]:
    """The keys and values of a JSON object that may be too large for memory."""
    with _streaming(path, b"{") as file:
        for key, value in ijson.kvitems(file, "", use_float=True):
            yield checked(Name, key, f"{path}: a key"), checked(kind, value, f"{path}[{key!r}]")


@contextmanager
def _streaming(path: Path, opening: bytes) -> Iterator[Any]:
    with path.open("rb") as file:
        start = file.read(1024)
        if not start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(opening):
            raise SgpError(f"{path} is not a JSON {'list' if opening == b'[' else 'object'} in UTF-8")
        file.seek(start.index(opening))
        try:
            with tqdm.wrapattr(file, "read", path.stat().st_size, desc=path.name, delay=2, leave=False) as counted:
                yield counted
        except (ijson.JSONError, UnicodeError) as error:
            raise SgpError(f"{path} is not valid JSON: {str(error).splitlines()[0]}") from error

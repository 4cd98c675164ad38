"""Checking the records of a JSON file, so that a fault is named by its place."""

import codecs
import unicodedata
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import ijson
from pydantic import AfterValidator, Field, GetPydanticSchema, TypeAdapter, ValidationError
from tqdm import tqdm

from sgp.errors import SgpError
from sgp.files import read_json

T = TypeVar("T")


def _storable(text: str) -> str:
    if not text.strip() or "\0" in text:  # HDF5 strings end at a NUL
        raise ValueError(f"{text!r} is blank or holds a NUL")
    return text


def _as_it_looks(name: str) -> str:
    """Names that look alike are one class, whatever their spaces and however their accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", name).split())


Name = Annotated[str, Field(min_length=1), AfterValidator(_storable)]
ClassName = Annotated[Name, AfterValidator(_as_it_looks)]
Id = Annotated[str, GetPydanticSchema(lambda _, schema: schema(int | Name)), AfterValidator(str)]  # 7 is "7"
Coordinate = Annotated[float, Field(allow_inf_nan=False, gt=-1e7, lt=1e7)]  # float32 holds whole pixels up to here
Side = Annotated[int, Field(ge=0, lt=10**7)]

_adapter = cache(TypeAdapter)


def checked(kind: type[T], value: Any, where: str) -> T:
    try:
        return _adapter(kind).validate_python(value)  # type: ignore[arg-type]
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        place = "".join(f"[{part!r}]" for part in first["loc"])
        raise SgpError(f"{where}{place}: {first['msg']}") from error


def read_checked(kind: type[T], path: Path) -> T:
    if not path.is_file():
        raise SgpError(f"{path} is missing")
    return checked(kind, read_json(path), str(path))


def stream_checked(kind: type[T], path: Path) -> Iterator[T]:
    """The items of a JSON list that may be too long for memory."""
    with (
        path.open("rb") as file,
        tqdm(desc=path.name, total=path.stat().st_size, unit="B", unit_scale=True, delay=2, leave=False) as progress,
    ):
        start = file.read(1024)
        if not start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            raise SgpError(f"{path} is not a JSON list in UTF-8")
        file.seek(start.index(b"["))
        try:
            for index, item in enumerate(ijson.items(file, "item", use_float=True)):
                yield checked(kind, item, f"{path}[{index}]")
                progress.update(file.tell() - progress.n)
        except (ijson.JSONError, UnicodeError) as error:
            raise SgpError(f"{path} is not valid JSON: {str(error).splitlines()[0]}") from error

"""One line of the graph format, as typed records. `docs/evaluation.md` describes the format."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Annotated, Any
from unicodedata import normalize

from msgspec import DecodeError, Meta, Struct, ValidationError
from msgspec.json import Decoder

from sgp.errors import SgpError

Score = Annotated[float, Meta(ge=0, le=1)]
Coordinate = Annotated[float, Meta(ge=-1e9, le=1e9)]
Index = Annotated[int, Meta(ge=0, lt=2**31)]


class UnknownNameError(SgpError):
    """A label or a predicate that the vocabulary lacks."""


class Entity(Struct, gc=False):
    box: tuple[Coordinate, Coordinate, Coordinate, Coordinate]
    label: str | None = None
    score: Score | None = None


class Relation(Struct, gc=False):
    """Its `triple_score` follows from the other scores, so it is not read."""

    subject: Index
    object: Index
    predicate: str
    score: Score


class BoxesLine(Struct, kw_only=True):
    entities: list[Entity]
    image_id: str | int | None = None
    file: str | None = None
    final: Any = False  # another tool may use this name for something else


class GraphLine(BoxesLine, kw_only=True):
    relations: list[Relation]


class FieldsLine(Struct):
    entities: list[dict[str, Any]]


# Not strict, so that "2" is the index 2.
_DECODERS: dict[bool, Decoder[Any]] = {True: Decoder(GraphLine, strict=False), False: Decoder(BoxesLine, strict=False)}


def decode(line: str, *, relations: bool = True) -> BoxesLine:
    """With `relations=False`, the line needs none, and any that it has are ignored."""
    try:
        return _DECODERS[relations].decode(line)
    except (ValidationError, RecursionError) as error:
        raise SgpError(str(error).replace("`$.", "`")) from error
    except DecodeError as error:
        raise SgpError(_malformed(line, str(error))) from error


def entity_fields(line: str) -> list[dict[str, Any]] | None:
    """What each entity has besides its box, label and score; None if no entity has more."""
    try:
        entities = Decoder(FieldsLine).decode(line).entities
    except (DecodeError, RecursionError) as error:
        raise SgpError(str(error).replace("`$.", "`")) from error
    fields = [{key: value for key, value in each.items() if key not in Entity.__struct_fields__} for each in entities]
    return fields if any(fields) else None


def class_indices(names: Sequence[str | None], index: Mapping[str, int], kind: str, missing: int = -1) -> list[int]:
    """Each name's entry in `index`, and `missing` for None. `kind` is "label" or "predicate", for the error."""
    try:
        return list(map(index.__getitem__, names))  # type: ignore[arg-type]
    except KeyError:
        return [missing if name is None else _class_index(name, index, kind) for name in names]


def find_class(name: str, index: Mapping[str, int], default: int) -> int:
    spellings = name, normalize("NFC", name), normalize("NFD", name)  # an accent has two encodings
    return next((index[spelling] for spelling in spellings if spelling in index), default)


def suggestion(name: str, index: Mapping[str, int]) -> str:
    """What to append to an unknown name in a message."""
    close = get_close_matches(name.lower(), index, n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""


def _class_index(name: str, index: Mapping[str, int], kind: str) -> int:
    if (found := find_class(name, index, -1)) < 0:
        raise UnknownNameError(f"unknown {kind} {name!r}{suggestion(name, index)}")
    return found


def _malformed(line: str, message: str) -> str:
    """Show the place, which is often a NaN: Python writes those, but JSON has none."""
    data, byte = line.strip().encode(), re.search(r"byte (\d+)", message)
    at = int(byte[1]) if byte else len(data)
    near = data[max(at - 20, 0) : at + 12].decode(errors="ignore")
    return f"{message}, near {near!r}. Each line is one JSON object, in UTF-8, with finite numbers"

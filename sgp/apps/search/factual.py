"""FACTUAL (Li et al., 2023): Visual Genome captions, each with a scene graph that people wrote."""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from sgp.errors import SgpError

ATTRIBUTE = "is"  # the predicate of (name, "is", attribute)

Triple = tuple[str, str, str]


class Caption(NamedTuple):
    text: str
    triples: frozenset[Triple]


def read_captions(path: Path) -> list[Caption]:
    """One split's CSV file. A graph there reads `( man , ride , horse ) , ( horse , is , brown )`."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            return [Caption(row["caption"], _triples(row["scene_graph"])) for row in csv.DictReader(file, restval="")]
    except (KeyError, UnicodeDecodeError, csv.Error) as error:
        raise SgpError(f"{path} is not a FACTUAL file, with the columns caption and scene_graph") from error


def _triples(graph: str) -> frozenset[Triple]:
    """An entity without a relation, written `( man )`, becomes ("man", "", "")."""
    facts = ([part.strip() for part in fact.split(",")] for fact in re.findall(r"\(([^()]*)\)", graph))
    return frozenset((parts[0], " ".join(parts[1:-1]), parts[-1] if parts[1:] else "") for parts in facts)

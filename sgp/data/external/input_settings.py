"""The `input` settings: how to read another tool's file, given as `boxes=` or `predictions=`."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, NonNegativeInt

from sgp.data.external.box_frames import Frame
from sgp.graph import MAX_BOXES
from sgp.settings import UserPath


@dataclass(frozen=True)
class InputSettings:
    """`configs/input.yaml` describes each."""

    drop_unknown: bool = False
    frame: Frame | None = None
    names: UserPath | None = None
    first_id: NonNegativeInt | None = None
    min_score: Annotated[float, Field(ge=0, le=1)] = 0
    max_boxes: Annotated[int, Field(ge=1, le=MAX_BOXES)] = 100

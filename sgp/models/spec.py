"""The plain description from which a network is built, for training and again from a run directory."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from sgp.graph import Task
from sgp.models.backbones.backbone_settings import BackboneSettings

StageName = Literal["backbone", "pyramid", "detector", "pooler", "relation_model", "refiner"]
STAGES: tuple[StageName, ...] = get_args(StageName)


@dataclass(frozen=True)
class StageSpec:
    name: str  # its choice in the config group
    target: str  # the class, as module.Class
    settings: dict[str, Any]
    word_width: int = 0
    code: str | None = field(default=None, compare=False)  # the identity of a class of the user's, as it was trained


@dataclass(frozen=True)
class NetworkSpec:
    """Any stage may be absent."""

    backbone: BackboneSettings | None = None
    pyramid: StageSpec | None = None
    detector: StageSpec | None = None
    pooler: StageSpec | None = None
    relation_model: StageSpec | None = None
    refiner: StageSpec | None = None
    box_network: "NetworkSpec | None" = None  # finds the boxes in place of `detector`, on a backbone of its own
    detector_tokens: bool = False  # a box's features are the detector's tokens, not the pooler's

    @property
    def last(self) -> StageSpec:
        """The stage that gives the scores, and the run its name."""
        last = self.refiner or self.relation_model or self.detector
        assert last is not None
        return last

    @property
    def tasks(self) -> tuple[Task, ...]:
        """Those that it serves by itself."""
        served = {
            Task.PREDCLS: self.relation_model,
            Task.SGCLS: self.backbone,
            Task.SGDET: self.detector or self.box_network,
        }
        return tuple(task for task in Task if served[task])

    def up_to(self, last: StageName) -> Self:
        """Without the stages after `last`."""
        later: dict[str, Any] = dict.fromkeys(STAGES[STAGES.index(last) + 1 :])
        return replace(self, **later, box_network=None if last == "detector" else self.box_network)

"""Published results on the VG150 test split. They are shown only beside metrics whose protocol is comparable."""

from dataclasses import dataclass

from sgp.graph import Task

HERZIG = "Herzig et al. 2018, Table 1"
TANG = "Tang, Scene-Graph-Benchmark.pytorch, METRICS.md"
VGG, RESNEXT = "VGG-16", "ResNeXt-101-FPN"

At = tuple[float, float]  # at K = 50 and 100


@dataclass(frozen=True)
class Published:
    model: str
    backbone: str  # trained on VG150 as a detector, which also gives SGDet's boxes
    citation: str
    families: dict[str, tuple[At, ...]]  # in the order of `Task`, as far as the source goes

    def metrics(self, task: Task) -> dict[str, float]:
        index = list(Task).index(task)
        return {
            f"{family}@{k}": value
            for family, tasks in self.families.items()
            if index < len(tasks)
            for k, value in zip((50, 100), tasks[index], strict=True)
        }


def _herzig(model: str, predcls: At, sgcls: At, ng_predcls: At, ng_sgcls: At) -> Published:
    return Published(model, VGG, HERZIG, {"R": (predcls, sgcls), "ng-R": (ng_predcls, ng_sgcls)})


TABLE_1 = (
    Published("Pixel2Graph", "Hourglass", HERZIG, {"ng-R": ((68.0, 75.2), (26.5, 30.0))}),
    _herzig("Baseline (no context)", (63.7, 65.6), (34.6, 35.3), (78.8, 85.9), (43.4, 46.6)),
    _herzig("Neural Motifs", (65.2, 67.1), (35.8, 36.5), (81.1, 88.3), (44.5, 47.7)),
    _herzig("GPI, no attention", (64.5, 66.3), (35.3, 37.2), (79.7, 86.7), (44.1, 48.5)),
    _herzig("GPI, neighbor attention", (64.6, 66.6), (35.7, 38.5), (80.0, 87.1), (44.7, 49.9)),
    _herzig("GPI, linguistic", (65.1, 66.9), (36.5, 38.8), (80.8, 88.2), (45.5, 50.8)),
)

PUBLISHED = (
    *TABLE_1,
    Published(
        "Neural Motifs",
        RESNEXT,
        TANG,
        {
            "R": ((65.18, 67.01), (38.92, 39.77), (32.78, 37.16)),
            "ng-R": ((81.02, 88.24), (48.48, 51.98), (36.58, 43.43)),
            "mR": ((14.79, 16.08), (8.28, 8.81), (6.75, 7.90)),
        },
    ),
    Published(
        "Transformer",
        RESNEXT,
        TANG,
        {
            "R": ((65.55, 67.29), (40.18, 41.02), (33.04, 37.40)),
            "ng-R": ((81.83, 88.95), (50.18, 53.93), (36.98, 43.90)),
            "mR": ((16.30, 17.63), (10.09, 10.73), (8.13, 9.56)),
        },
    ),
)

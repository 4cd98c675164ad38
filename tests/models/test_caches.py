"""A cache changes the time and nothing else."""

import pytest

import sgp
from tests.detection.painted import painted_store, three_boxes
from tests.training.run_files import log_of

KEYS = ["backbone=tiny", "backbone.train=false", "backbone.size=32", "backbone.width=16", "model.width=16"]
KEYS += ["trainer.epochs=2", "trainer.batch_size=2", "logger=none"]


def computed(metrics):
    return {name: value for name, value in metrics.items() if value is not None}


@pytest.mark.parametrize(
    ("keys", "kinds"),
    [
        (["model=baseline"], {"features"}),
        (["model=gpi_neighbor_attention", "baseline={baseline}"], {"features", "probabilities"}),
        (["model=baseline", "detector.source=auto", "detector.max_boxes=4"], {"maps", "boxes", "features", "detector"}),
    ],
    ids=["baseline", "gpi", "sgdet"],
)
def test_training_and_evaluation_give_the_same_results_without_caches(tmp_path, keys, kinds):
    common = [f"data.store={painted_store(tmp_path, three_boxes, train=6, val=3, test=3)}", *KEYS]
    if "baseline={baseline}" in keys:
        sgp.train(*common, model="baseline", run_dir=tmp_path / "baseline")
    keys, results = [key.format(baseline=tmp_path / "baseline") for key in keys], []
    for budget, expected in (4, kinds), (0, set()):
        caching = f"data.cache={tmp_path / f'{budget}.cache'}", f"trainer.cache_gb={budget}"
        run = sgp.train(*common, *keys, *caching, run_dir=tmp_path / str(budget))
        metrics = sgp.evaluate(*caching, checkpoint=run.path / "last.pt", report=False, logger="none")
        assert {file.name.partition("-")[0] for file in tmp_path.glob(f"{budget}.cache/[!.]*")} == expected
        results.append([*log_of(run.path), *(computed(metrics[task]) for task in run.tasks)])
    assert any("train/loss" in line for line in results[0])
    for cached, recomputed in zip(*results, strict=True):
        assert cached == pytest.approx(recomputed, rel=1e-4)

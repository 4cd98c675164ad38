import torch

import sgp
from benchmarks.out_of_fold import out_of_fold_probabilities
from sgp.data.store import Store
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from sgp.runs.split_inputs import SplitInputs


def test_each_training_image_is_scored_by_the_baseline_that_did_not_see_it(shapes, tmp_path):
    small = "model=baseline", "backbone=tiny", "trainer.epochs=1", "logger=none"
    baseline = sgp.train(f"data.store={shapes}", *small, run_dir=tmp_path / "baseline")
    store, runtime = Store.open(shapes), Runtime.start()
    entities, _ = out_of_fold_probabilities(baseline, store, 2, tmp_path)

    train = list(store.split("train"))
    boxes = sum(len(graph.boxes) for graph in train[:30])
    for fold, (held_out, rows) in enumerate([(train[:30], slice(boxes)), (train[30:], slice(boxes, None))]):
        run = Run.open(tmp_path / f"fold-{fold}")
        seen = {graph.image_id for graph in Store.open(run.store_path).split("train")}
        assert len(seen) == 30 and seen.isdisjoint(graph.image_id for graph in held_out)
        expected, _ = SplitInputs(store, "train", runtime).probabilities(runtime.place(run.load_model()))
        torch.testing.assert_close(entities[rows], expected[rows], atol=0.02, rtol=0)
        assert not torch.allclose(entities, expected, atol=0.02, rtol=0), "the other fold's rows are another model's"

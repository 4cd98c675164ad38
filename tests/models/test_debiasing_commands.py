import json

from tests.commands import SMALL, sgp


def test_a_debiased_run_is_trained_and_scored_with_tde_in_a_folder_of_its_own(shapes, tmp_path):
    options = ["model=imp", "backbone=none", "words.use=false", "trainer.epochs=1", "trainer.batch_size=8", *SMALL]
    sgp("train", f"data.store={shapes}", *options, "loss=logit_adjusted", "trainer.resample=0.5", f"run_dir={tmp_path}")
    outcome = sgp("eval", f"checkpoint={tmp_path}", "tde=true", "report=false", "logger=none")
    assert "tde=true" in outcome.out and not (tmp_path / "metrics.json").exists()
    assert json.loads((tmp_path / "eval-test-tde" / "metrics.json").read_text())["protocol"]["tde"] is True

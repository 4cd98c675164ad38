"""The stages of `make benchmark`, at a very small size: each must time the work that it names, and no other."""

import json
import shutil
from functools import partial
from types import SimpleNamespace

import pytest

from benchmarks import counts, stages
from benchmarks.pipeline import GPI, comparisons
from sgp.data.readers.vg_reference import COUNTS
from sgp.runs.run import Run
from tests.detection.painted import painted_store, three_boxes


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return painted_store(tmp_path_factory.mktemp("source"), three_boxes, train=6, val=2, test=3)


def caches(folder):
    return sorted("-".join(file.name.split("-")[:2]) for file in folder.glob("*.cache/*.h5"))


def test_gpi_and_its_evaluation_are_timed_on_ready_caches_with_the_settings_of_vg150(source, tmp_path):
    shutil.copy(source, tmp_path)
    found = [stages.baseline(tmp_path)]
    ready = caches(tmp_path)
    assert ready == [f"{kind}-{split}" for kind in ("features", "probabilities") for split in ("test", "train", "val")]
    found.append(stages.context(tmp_path, "gpi", ["words.use=false"]))
    found += [stages.reference(tmp_path, "gpi", 1, padded=False), stages.scoring(tmp_path, "gpi")]
    assert caches(tmp_path) == ready
    assert [each["images"] for each in found] == [6, 6, 20, 3] and all(each["images_per_second"] > 0 for each in found)
    config = Run.open(tmp_path / "gpi").config()
    assert (config["model"]["name"], config["model"]["width"], config["trainer"]["batch_size"]) == (GPI, 500, 20)
    assert {"predcls", "sgcls"} <= json.loads((tmp_path / "gpi/metrics.json").read_text()).keys()


def test_extraction_is_timed_from_the_files_to_the_cache(source, tmp_path, monkeypatch):
    import transformers

    small = partial(transformers.Dinov2Config, hidden_size=8, num_hidden_layers=0, num_attention_heads=1)
    monkeypatch.setattr(transformers, "Dinov2Config", small)
    monkeypatch.setattr(stages, "make_store", lambda folder, rows: shutil.copy(source, folder))
    found = stages.extraction(tmp_path, 6)
    assert (found["images"], caches(tmp_path)) == (6, ["features-train"])
    assert 0 < found["share"] == pytest.approx(found["images_per_second"] / found["bare_images_per_second"])
    (milliseconds,) = counts.per_extraction_batch(tmp_path, batch_size=2).values()
    assert milliseconds > 0 and len(caches(tmp_path)) == 2


@pytest.mark.quick
@pytest.mark.parametrize(
    ("eager", "fast", "error"), [(90, 90.2, None), (90, 88, "does not reach"), (70.2, 70.2, "says nothing")]
)
def test_a_fast_path_must_reach_the_recall_of_an_eager_one_that_has_learned(eager, fast, error, tmp_path, monkeypatch):
    def run(name):
        recall = 70 if name == "baseline" else eager if name.startswith("eager") else fast
        return SimpleNamespace(record=SimpleNamespace(val={"recall": recall}))

    monkeypatch.setattr(stages, "_preprocess", lambda *_: None)
    monkeypatch.setattr(stages, "_train", lambda folder, name, *_: run(name))
    monkeypatch.setattr(Run, "open", lambda path: run(path.name))
    found = stages.agreement(tmp_path)
    assert error in found["error"] if error else "error" not in found


@pytest.mark.quick
def test_the_comparisons_use_the_fastest_path_that_worked():
    rates = {"feature extraction": 1000, "baseline": 4000, GPI: 600, "evaluation": 2000}
    found = {name: {"images": 1000, "images_per_second": rate} for name, rate in rates.items()}
    found |= {f"{name}, a tenth": {"images": 100, "images_per_second": rate / 2} for name, rate in rates.items()}
    found["feature extraction"]["share"], found["baseline"]["export_images_per_second"] = 0.8, 10_000
    found["plain equations"] = {"images_per_second": 50}
    assert [*comparisons(found, "cpu").values()] == pytest.approx([12, 80, 5])

    more = dict.fromkeys([f"{GPI}, cuda_graphs", "gpi_no_attention", "gpi_neighbor_attention"], 8000)
    found |= {name: {"images_per_second": rate} for name, rate in (more | {"padded bf16": 1000}).items()}
    rows = comparisons(found | {f"{GPI}, compile": {"error": "no"}}, "cuda")
    train, val, test = (COUNTS[split].images for split in ("train", "val", "test"))
    caching, training = (train + val + test) * (1 / 1000 + 1 / 10_000), train * (20 / 4000 + 30 / 8000)
    assert "cuda_graphs" in next(iter(rows))
    assert [*rows.values()] == pytest.approx([160, 8, (caching + training + (54 * val + 4 * test) / 2000) / 60, 80, 5])

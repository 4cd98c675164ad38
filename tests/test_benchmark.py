"""The benchmark's arithmetic, on made-up rates. Nothing here is timed."""

import pytest

from benchmarks.pipeline import stalls, targets
from sgp.data.readers.vg_reference import COUNTS


def stages(**more):
    rates = {"feature extraction": 1000, "baseline": 4000, "gpi_linguistic": 600, "evaluation": 2000}
    found = {name: {"images": 1000, "images_per_second": rate} for name, rate in rates.items()}
    found |= {f"{name}, a tenth": {"images": 100, "images_per_second": rate / 2} for name, rate in rates.items()}
    found["feature extraction"]["share"], found["baseline"]["export_images_per_second"] = 0.8, 10_000
    return found | {name: {"images_per_second": rate} for name, rate in ({"plain equations": 50} | more).items()}


def test_a_cpu_leaves_the_gpu_rows_unmeasured():
    assert [row["measured"] for row in targets(stages(), "cpu")] == pytest.approx([None, None, None, 12, 80, None, 5])


def test_a_gpu_names_its_fastest_path_and_sums_the_stages():
    more = {"padded bf16": 1000, "gpi_linguistic, cuda_graphs": 8000, "gpi_no_attention": 8000}
    rows = targets(stages(**more, gpi_neighbor_attention=8000) | {"gpi_linguistic, compile": {"error": "no"}}, "cuda")
    train, val, test = (COUNTS[split].images for split in ("train", "val", "test"))
    caches, training = (train + val + test) * (1 / 1000 + 1 / 10_000), train * (20 / 4000 + 30 / 8000)
    minutes = (caches + training + (54 * val + 4 * test) / 2000) / 60
    assert "cuda_graphs" in rows[0]["measure"]
    assert [row["measured"] for row in rows] == pytest.approx([8000, 160, 8, None, 80, minutes, 5])


def test_the_counts_stand_beside_the_first_release_s():
    found = {"extraction's main thread": {"main thread's ms for an extraction batch": 2, "peak_host_gb": 1}}
    rows = stalls(found | {"pretend GPU": {"waits in a validation batch": 3, "operations in a validation batch": 9}})
    assert [(row["first release"], row["measured"]) for row in rows] == [("22 to 32", 2), (22, 3), (None, 9)]

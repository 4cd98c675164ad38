"""Reading what a training wrote."""

import json

import torch
import yaml
from torch.testing import assert_close


def log_of(run):
    """Without the speed, which no two runs share."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if "per_second" not in key} for line in lines]


def weights_of(run, which="last"):
    return torch.load(run / f"{which}.pt")["model"]


def record_of(run):
    return json.loads((run / "run.json").read_text())


def config_of(run):
    return yaml.safe_load((run / "config.yaml").read_text())


def changed_stages(before, after):
    """Of two sets of weights. What validation chooses is not a weight."""
    names = [name for name in before if name.endswith(("weight", "bias"))]
    return {name.partition(".")[0] for name in names if not torch.equal(before[name], after[name])}


def assert_same_run(run, other):
    for which in ("last", "best"):
        assert_close(weights_of(run, which), weights_of(other, which), atol=0, rtol=0)
    assert log_of(run) == log_of(other)
    assert record_of(run)["val"] == record_of(other)["val"]


def losses_of(run):
    return [line["train/loss"] for line in log_of(run) if "train/loss" in line]


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())

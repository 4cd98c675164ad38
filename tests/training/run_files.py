"""Reading what a training wrote."""

import json

import torch


def log_of(run):
    """Without the speed, which no two runs share."""
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [{key: value for key, value in line.items() if "per_second" not in key} for line in lines]


def weights_of(run, which="last"):
    return torch.load(run / f"{which}.pt")["model"]


def record_of(run):
    return json.loads((run / "run.json").read_text())


def losses_of(run):
    return [line["train/loss"] for line in log_of(run) if "train/loss" in line]


def metrics_of(folder):
    return json.loads((folder / "metrics.json").read_text())

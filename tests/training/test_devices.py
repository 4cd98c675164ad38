"""The choice of a device and a precision, on mocked hardware; and what long work says about itself."""

import logging
import os
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import tqdm.std

import sgp as package
from sgp import progress
from sgp.batch import Packing
from sgp.data import loader
from sgp.data.boxes import Boxes
from sgp.data.store import Store
from sgp.errors import SgpError
from sgp.models.backbones.backbone_settings import BackboneSettings
from sgp.models.layers.recurrent import BiLSTM
from sgp.runs import devices
from sgp.runs.run import Run
from sgp.runs.runtime import Runtime
from tests.training.stores import train, write_vit

FROZEN = BackboneSettings("dinov2_small", "transformers", 448, 384, source="facebook/dinov2-small")


def mock_cuda(monkeypatch, **answers):
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))


def mock_bf16_cpu(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})


@pytest.mark.parametrize(
    ("available", "capability", "words"),
    [(False, None, "driver is too old.*cu126"), (True, (7, 0), r"7\.0.*cu126"), (True, (12, 0), r"12\.0.*cu130")],
)
@pytest.mark.quick
def test_a_gpu_that_torch_cannot_use_names_the_wheel(monkeypatch, caplog, available, capability, words):
    mock_cuda(monkeypatch, is_available=available, device_count=1, get_device_capability=capability)
    monkeypatch.setattr(torch, "zeros", Mock(side_effect=RuntimeError("CUDA error: no kernel image is available")))
    assert devices.choose_device("auto") == (devices.CPU, "since torch cannot use the GPU")
    assert "pip install" in caplog.text
    with pytest.raises(SgpError, match=words):
        devices.choose_device("cuda")


@pytest.mark.quick
def test_apples_gpu_is_taken_where_there_is_one_and_is_called_untested(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(SgpError, match="no Apple GPU"):
        devices.choose_device("mps")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    device, reason = devices.choose_device("auto")
    assert device.type == "mps" and "untested" in reason and not devices.has_native_bf16(device)


@pytest.mark.quick
def test_torchrun_refuses_one_named_gpu_for_every_process(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SgpError, match="CUDA_VISIBLE_DEVICES"):
        Runtime.configured({"device": "cuda:1"})


def test_loading_sets_no_device_and_joins_no_process_group(baseline_run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.distributed, "init_process_group", Mock())
    package.load(baseline_run, device="cpu")
    mock_cuda(monkeypatch, is_available=True, device_count=2, set_device=None, get_device_capability=(8, 0))
    monkeypatch.setattr(devices, "_kernel_problem", lambda _: None)
    assert Runtime.start(device="cuda:1").device == torch.device("cuda", 1)
    assert not torch.cuda.set_device.called and not torch.distributed.init_process_group.called


@pytest.mark.quick
def test_workers_follow_the_allocation(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    assert Runtime.start(device="cpu").workers == 6
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    assert Runtime.start(device="cpu").workers == 3
    assert [Runtime.start(device="cpu", workers=given).augmenting_workers for given in (None, 2)] == [0, 2]


@pytest.mark.parametrize(("in_use", "home"), [(10, "cuda"), (65, "cpu")])
def test_caches_go_to_a_gpu_whose_memory_torch_holds_but_does_not_use(shapes, monkeypatch, in_use, home):
    mock_cuda(monkeypatch, mem_get_info=(1, 80), memory_reserved=70, memory_allocated=in_use)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    boxes, cached = Boxes(Store.open(shapes).split("val")), loader.Tables((torch.zeros(20, dtype=torch.uint8),))
    assert loader.Loader(boxes, torch.device("cuda", 0), tables=cached).home.type == home


@pytest.mark.quick
def test_bf16_follows_the_chosen_gpu_and_not_the_current_one(monkeypatch):
    mock_cuda(monkeypatch, is_available=True, device_count=2, current_device=0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: [(8, 0), (7, 5)][device.index])
    monkeypatch.setattr(devices, "_kernel_problem", lambda _: None)
    assert [Runtime.start(device=name).bf16 for name in ("cuda:0", "cuda:1")] == [True, False]


@pytest.mark.parametrize("kind", ["cpu", "cuda"])
@pytest.mark.quick
def test_an_lstm_runs_outside_autocast(kind):
    layer, autocast = BiLSTM(3, 4), []
    for lstm in (layer.forwards, layer.backwards):
        lstm.register_forward_pre_hook(lambda *_: autocast.append(torch.is_autocast_enabled(kind)))
    torch.set_autocast_enabled(kind, True)  # torch.autocast would turn itself off without a GPU
    try:
        layer(torch.randn(5, 3), Packing.of([2, 3]))
    finally:
        torch.set_autocast_enabled(kind, False)
    assert autocast == [False, False]


@pytest.mark.parametrize(
    ("native", "precision", "frozen", "training"),
    [
        (True, "auto", True, False),
        (False, "auto", False, False),
        (True, "fp32", False, False),
        (False, "bf16", True, True),
    ],
)
@pytest.mark.quick
def test_auto_precision_on_a_cpu_is_native_bf16_for_frozen_backbones_only(
    monkeypatch, native, precision, frozen, training
):
    mock_bf16_cpu(monkeypatch, native)
    runtime = Runtime.start(device="cpu", precision=precision)
    assert runtime.uses_bf16(FROZEN) == frozen
    assert runtime.bf16 == runtime.uses_bf16(replace(FROZEN, fine_tuned=True)) == training


@pytest.mark.parametrize("trained_in_bf16", [False, True])
def test_a_run_s_backbone_keeps_the_precision_of_its_training(few, monkeypatch, trained_in_bf16):
    mock_bf16_cpu(monkeypatch, trained_in_bf16)
    train(*write_vit("weights"), "trainer.device=cpu", "run_dir=new")
    mock_bf16_cpu(monkeypatch, True)
    model = Runtime.start(device="cpu").place(Run.open(few / "new").load_network())
    assert model.backbone.bf16 == trained_in_bf16


@pytest.mark.quick
def test_in_a_log_file_long_work_draws_no_bar_and_gives_one_early_estimate(monkeypatch, capsys, caplog):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(tqdm.std, "time", lambda: clock.seconds)
    monkeypatch.setattr(logging.getLogger("sgp"), "handlers", [])
    with caplog.at_level(logging.INFO, "sgp"):
        for _ in progress.tqdm(range(721), "features", mininterval=0.1):
            clock.seconds += 10
    assert caplog.messages == ["features: about 2 h 0 min to go"] and capsys.readouterr().err == ""

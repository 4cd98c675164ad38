import numpy as np
import pytest
import torch
from PIL import Image

from scripts import synthetic
from scripts.synthetic import MODELS, NODES, Sample, Settings, Trial


@pytest.mark.quick
def test_a_label_counts_the_neighbours_in_the_same_set():
    sample = Sample.random(5, np.random.default_rng(0))
    for sets, edges, labels in zip(sample.z_i.argmax(2), sample.z_ij, sample.labels, strict=True):
        for i in range(NODES):
            others = [j for j in range(NODES) if j != i]
            assert labels[i] == sum(edge for j, edge in zip(others, edges[i], strict=True) if sets[j] == sets[i])
    reverse = synthetic.complete_graphs(5).reverse
    assert torch.equal(sample.z_ij.flatten(), sample.z_ij.flatten()[reverse])


def test_the_models_are_of_equal_size():
    target = Settings().parameters
    for model in MODELS.values():
        parameters = model(synthetic.width_for(model, target)).parameters()
        assert sum(parameter.numel() for parameter in parameters) == pytest.approx(target, rel=0.03)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.quick
def test_only_gpi_is_permutation_invariant(name):
    torch.manual_seed(0)
    sets, edges, order = torch.randint(3, (2, NODES)), torch.rand(2, NODES, NODES) < 0.5, torch.randperm(NODES)
    samples = Sample.of(sets, edges), Sample.of(sets[:, order], edges[:, order][:, :, order])
    model = MODELS[name](16)

    def output(sample):
        torch.manual_seed(1)  # the LSTM draws an order on every call
        return model(sample.z_i, sample.z_ij)

    before, after = map(output, samples)
    assert torch.equal(output(samples[0]), before)
    assert torch.allclose(before[:, order], after, atol=1e-6) == (name == "GPI")


def test_gpi_generalises_from_a_few_graphs_that_the_fully_connected_model_only_memorises():
    settings = Settings(parameters=5000)
    gpi, dense = (synthetic.train(name, 20, 0, 0.01, settings) for name in ("GPI", "Fully connected"))
    assert gpi.test >= 99
    assert dense.train >= 99 and dense.test < 50


@pytest.mark.quick
def test_the_rate_is_chosen_on_validation_graphs(monkeypatch):
    monkeypatch.setattr(synthetic, "train", lambda name, size, seed, rate, _: Trial(rate, rate, -rate, rate))
    results = synthetic.experiment(Settings(sizes=[5], seeds=2, rates=[0.2, 0.1, 0.3]))
    assert [trial.rate for trial in results["LSTM"][5]] == [0.1, 0.1]


def test_the_command_prints_a_repeatable_table_and_writes_the_plot(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(synthetic, "HELD_OUT", 20)
    options, printed = "--sizes 2 4 --seeds 2 --parameters 2000 --steps 3 --rates 0.01 --plot", []
    for _ in range(2):
        synthetic.main([*options.split(), str(tmp_path / "new" / "plot.png")])
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    assert [printed[0].count(f"| {name} ") for name in MODELS] == [2, 2, 2]
    with Image.open(tmp_path / "new" / "plot.png") as plot:
        assert plot.format == "PNG"


@pytest.mark.quick
def test_a_size_of_zero_is_refused(capsys):
    with pytest.raises(SystemExit):
        synthetic.main(["--sizes", "10", "0"])
    assert "--sizes must be above 0" in capsys.readouterr().err

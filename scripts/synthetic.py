"""The synthetic experiment of Herzig et al.: how many training graphs does permutation invariance save?

Each node of a random graph is in one of a few sets, and its label is its number of neighbours in its own set. Three
models of equal size learn that from more and more graphs. The command prints their accuracy and plots it.
The models regress the count: as classes, counts that a small training set lacks could never be predicted.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from matplotlib.figure import Figure
from tabulate import tabulate
from torch import Tensor, nn
from torch.nn.functional import mse_loss, one_hot
from tqdm import tqdm

from sgp.batch import Packing
from sgp.files import atomic
from sgp.models.gpi_layer import GPILayer, PairLinear

NODES = 10
SETS = 3
EDGE_PROBABILITY = 0.5
BATCH = 20
WEIGHT_DECAY = 0.1
HELD_OUT = 1000  # graphs for validation, and as many again for the test


@dataclass(frozen=True)
class Settings:
    sizes: Sequence[int] = (2, 5, 10, 20, 100, 500, 5000)
    seeds: int = 3
    parameters: int = 20_000
    steps: int = 1000
    rates: Sequence[float] = (0.003, 0.01, 0.03)


HELP = {
    "sizes": "numbers of training graphs",
    "seeds": "repeats, each with its own graphs and initial weights",
    "parameters": "of each model; the paper's have about 1,200,000",
    "steps": f"of AdamW, on {BATCH} graphs each",
    "rates": "peak learning rates; for each model and size, the first seed's validation graphs choose one",
}


@dataclass(frozen=True)
class Sample:
    """G graphs of n nodes."""

    z_i: Tensor  # [G, n, SETS] each node's set, one-hot
    z_ij: Tensor  # [G, n, n - 1] whether it has an edge to each other node, in the order of `Packing`
    labels: Tensor  # [G, n]

    @classmethod
    def of(cls, sets: Tensor, edges: Tensor) -> Self:
        """From each node's set [G, n] and the adjacency matrices [G, n, n]."""
        labels = (edges & (sets[:, :, None] == sets[:, None])).sum(2)
        others = edges[:, ~torch.eye(NODES, dtype=torch.bool)].unflatten(1, (NODES, NODES - 1))
        return cls(one_hot(sets, SETS).float(), others.float(), labels)

    @classmethod
    def random(cls, count: int, rng: np.random.Generator) -> Self:
        upper = np.triu(rng.random((count, NODES, NODES)) < EDGE_PROBABILITY, k=1)
        sets = rng.integers(SETS, size=(count, NODES))
        return cls.of(torch.from_numpy(sets), torch.from_numpy(upper | upper.swapaxes(1, 2)))


@cache
def complete_graphs(count: int) -> Packing:
    return Packing.of([NODES] * count)


def rho(width: int) -> nn.Module:
    """From (z_k, s_k, g) to node k's count. It needs s_k, because z_k alone does not tell which node it is."""
    return nn.Sequential(nn.Linear(SETS + 2 * width, width), nn.ReLU(), nn.Linear(width, 1))


class GPI(nn.Module):
    """Without attention or recurrence. Like the others, it gives a real count [G, n] for each node."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer, self.rho = GPILayer(SETS, 1, width), rho(width)

    def forward(self, z_i: Tensor, z_ij: Tensor) -> Tensor:
        nodes = z_i.flatten(0, 1)
        context = self.layer(nodes, z_ij.reshape(-1, 1), complete_graphs(len(z_i)))
        # Each sum is divided by its number of terms, which puts rho's inputs on one scale, as the LSTM's are.
        inputs = [nodes, context.s / (NODES - 1), context.g / (NODES * (NODES - 1))]
        return self.rho(torch.cat(inputs, dim=1)).view(-1, NODES)


class Recurrent(nn.Module):
    """GPI with each sum replaced by an LSTM that reads the terms in a random order."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.phi, self.alpha, self.rho = PairLinear(SETS, 1, SETS, width), nn.Linear(SETS + width, width), rho(width)
        self.over_neighbours, self.over_nodes = nn.LSTM(width, width), nn.LSTM(width, width)

    def forward(self, z_i: Tensor, z_ij: Tensor) -> Tensor:
        nodes = z_i.flatten(0, 1)
        phi = self.phi(nodes, z_ij.reshape(-1, 1), nodes, complete_graphs(len(z_i))).relu()
        z_and_s = torch.cat([nodes, self.read(self.over_neighbours, phi, NODES - 1)], dim=1)
        g = self.read(self.over_nodes, self.alpha(z_and_s).relu(), NODES)
        return self.rho(torch.cat([z_and_s, g.repeat_interleave(NODES, dim=0)], dim=1)).view(-1, NODES)

    @staticmethod
    def read(lstm: nn.LSTM, terms: Tensor, length: int) -> Tensor:
        """The last state after each run of `length` rows."""
        order = torch.rand(len(terms) // length, length).argsort(1).T + torch.arange(0, len(terms), length)
        return lstm(terms.index_select(0, order.flatten()).unflatten(0, order.shape))[0][-1]


class FullyConnected(nn.Module):
    """Two hidden layers over all of a graph's features, joined."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.Linear(NODES * (SETS + NODES - 1), width), nn.ReLU()),
            *(nn.Linear(width, width), nn.ReLU()),
            nn.Linear(width, NODES),
        )

    def forward(self, z_i: Tensor, z_ij: Tensor) -> Tensor:
        return self.layers(torch.cat([z_i, z_ij], dim=2).flatten(1))


Model = Callable[[int], nn.Module]
MODELS: dict[str, Model] = {"GPI": GPI, "LSTM": Recurrent, "Fully connected": FullyConnected}


def count_parameters(model: Model, width: int) -> int:
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in model(width).parameters())


@cache
def width_for(model: Model, parameters: int) -> int:
    """The width that comes nearest to a number of parameters."""
    width = 2
    while count_parameters(model, width) < parameters:
        width += 1
    return min(width - 1, width, key=lambda width: abs(count_parameters(model, width) - parameters))


@dataclass(frozen=True)
class Trial:
    """One trained model. Accuracy is the percentage of nodes whose rounded count is right."""

    rate: float
    train: float
    val: float
    test: float


Results = dict[str, dict[int, list[Trial]]]  # by model and size, one trial for each seed


def train(name: str, size: int, seed: int, rate: float, settings: Settings) -> Trial:
    """Every model gets the same graphs, batches and schedule."""
    rng = np.random.default_rng(seed)
    test, val, graphs = (Sample.random(count, rng) for count in (HELD_OUT, HELD_OUT, size))
    torch.manual_seed(seed)
    model = MODELS[name](width_for(MODELS[name], settings.parameters))
    optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=WEIGHT_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, settings.steps)
    for rows in torch.from_numpy(rng.integers(size, size=(settings.steps, BATCH))):
        counts = model(graphs.z_i[rows], graphs.z_ij[rows])
        optimiser.zero_grad()
        mse_loss(counts, graphs.labels[rows].float()).backward()
        optimiser.step()
        schedule.step()
    return Trial(rate, *(accuracy(model, sample) for sample in (graphs, val, test)))


@torch.no_grad()
def accuracy(model: nn.Module, sample: Sample) -> float:
    counts = torch.cat([model(*batch) for batch in zip(sample.z_i.split(100), sample.z_ij.split(100), strict=True)])
    return 100 * (counts.round() == sample.labels).double().mean().item()


def experiment(settings: Settings) -> Results:
    results: Results = {name: {} for name in MODELS}
    for size, name in tqdm([(size, name) for size in sorted(set(settings.sizes)) for name in MODELS], disable=None):
        first = max((train(name, size, 0, rate, settings) for rate in settings.rates), key=lambda trial: trial.val)
        others = [train(name, size, seed, first.rate, settings) for seed in range(1, settings.seeds)]
        results[name][size] = [first, *others]
    return results


def table(results: Results, settings: Settings) -> str:
    rows = []
    for name, by_size in results.items():
        parameters = count_parameters(MODELS[name], width_for(MODELS[name], settings.parameters))
        for size, trials in by_size.items():
            test, fit = [trial.test for trial in trials], np.mean([trial.train for trial in trials])
            rows.append([name, parameters, size, trials[0].rate, fit, np.mean(test), min(test), max(test)])
    headers = ["Model", "Parameters", "Graphs", "Rate", "Train %", "Test %", "Lowest seed", "Highest seed"]
    return tabulate(rows, headers, "github", floatfmt=["", "", "", "g", *[".1f"] * 4])


def plot(results: Results, settings: Settings) -> Figure:
    figure = Figure((6.4, 4), dpi=130, layout="constrained")
    ax = figure.subplots()
    for (name, by_size), marker in zip(results.items(), "os^", strict=True):
        sizes, test = list(by_size), np.array([[trial.test for trial in trials] for trials in by_size.values()])
        (line,) = ax.plot(sizes, test.mean(1), marker=marker, label=name, zorder=3 if name == "GPI" else 2)
        ax.fill_between(sizes, test.min(1), test.max(1), color=line.get_color(), alpha=0.2, linewidth=0)
    ax.set(xscale="log", xlabel="Training graphs", ylabel="Test accuracy per node (%)", ylim=(0, 103))
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_title(f"About {settings.parameters:,} parameters each; mean and range of {settings.seeds} seeds", size=10)
    ax.minorticks_off()
    ax.grid(alpha=0.3)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(loc="lower right", frameon=False)
    return figure


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    for field in fields(Settings):
        kind, many = float if field.name == "rates" else int, "+" if isinstance(field.default, tuple) else None
        parser.add_argument(f"--{field.name}", type=kind, nargs=many, default=field.default, help=HELP[field.name])
    parser.add_argument("--plot", type=Path, default=Path("runs/synthetic.png"), help="the PNG file to write")
    options = vars(parser.parse_args(arguments))
    path = options.pop("plot")
    for name, value in options.items():
        if not np.all(np.greater(value, 0)):
            parser.error(f"--{name} must be above 0")

    settings = Settings(**options)
    results = experiment(settings)
    print(table(results, settings))
    with atomic(path) as scratch:
        plot(results, settings).savefig(scratch, format="png")
    print(f"The plot is {path}")


if __name__ == "__main__":
    main(sys.argv[1:])

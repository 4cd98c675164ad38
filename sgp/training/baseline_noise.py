"""A baseline whose backbone was trained knows its training images by heart, so a refiner sees no errors to mend.

Dropout in its heads hardly changes that. Noise on its logits does, and val says how much is true to new images.
"""

import logging

import numpy as np
import torch

from sgp.data.loader import Loader
from sgp.data.sampling import BatchIndices
from sgp.graph import Task
from sgp.models.losses import Loss
from sgp.models.network import SceneGraphNet, with_noise

log = logging.getLogger(__name__)

SPREADS = (0.5, 1.0, 1.5, 2.0, 2.5)
IMAGES = 100  # of each split


@torch.no_grad()
def matching_noise(net: SceneGraphNet, train: Loader, val: Loader, criterion: Loss) -> float:
    """The largest spread at which the baseline's loss for a box is no higher in training than on val."""

    def losses(loader: Loader, spreads: tuple[float, ...]) -> np.ndarray:
        images = np.random.default_rng(0).permutation(len(loader.graphs))[:IMAGES]
        total = np.zeros(len(spreads))
        for batch, targets in loader.examples(BatchIndices.of(each, Task.SGCLS) for each in images[:, None]):
            batch = net.with_baseline(net.with_features(net.with_maps(batch)))
            assert batch.baseline is not None
            noisy = (with_noise(batch.baseline, batch, spread) for spread in spreads)
            total += [float(sum(criterion(scores, targets).values())) for scores in noisy]
        return total / max(loader.box_counts[images].sum(), 1)

    torch.manual_seed(0)
    net.eval()
    (on_val,) = losses(val, (0,))
    net.train()
    spread = max(
        (each for each, loss in zip(SPREADS, losses(train, SPREADS), strict=True) if loss <= on_val), default=0
    )
    if spread:
        log.info("The baseline errs less in training than on val, so its logits get noise of spread %g", spread)
    return spread

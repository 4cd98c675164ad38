"""A Markov random field that separates an object from its background, after Kato and Pong (2006).

    U(w) = sum over pixels s of -log N(f_s; mu_{w_s}, Sigma_{w_s})
           + beta * sum over neighbours {s, r} of delta(w_s, w_r)

f_s holds a pixel's CIE L*u*v* colour and Gabor texture. The cliques are first-order (four neighbours), and delta is
-1 for equal labels and +1 otherwise. Three things differ from the paper. The Gaussian classes are grouped into two
labels, object and background, so a minimum cut finds the least energy exactly, without annealing. The classes are
refitted to each cut in turn. And the box adds a singleton term, since an object rarely fills its box's corners.
"""

import numpy as np
import scipy  # it imports each part on first use
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sgp.graph import Floats

Mask = NDArray[np.bool_]

BETA = 0.5
CLASSES = 3  # Gaussians for the object, and as many for the background
ROUNDS = 3  # of fitting the classes and cutting
EM_STEPS = 3
NOISE = 12.0  # a standard deviation, in L*u*v* units, that is added to every class
MAX_EVIDENCE = 20.0  # nats from one pixel's features
WAVELENGTH = 4.0  # of the Gabor filters, in pixels
CAPACITY_UNITS = 100  # to a nat: the flow solver takes integers

RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
WHITE_UV = np.array([0.1978, 0.4683])  # D65


def luv(rgb: NDArray[np.uint8]) -> Floats:
    """[H, W, 3] CIE L*u*v* from sRGB."""
    values = rgb / 255
    xyz = np.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92) @ RGB_TO_XYZ.T
    lightness = np.where(xyz[..., 1:2] > 0.008856, 116 * np.cbrt(xyz[..., 1:2]) - 16, 903.3 * xyz[..., 1:2])
    uv = xyz[..., :2] * [4, 9] / (xyz @ [1, 15, 3]).clip(min=1e-9)[..., None]
    return np.concatenate([lightness, 13 * lightness * (uv - WHITE_UV)], axis=-1)


def gabor(lightness: Floats) -> Floats:
    """[H, W, 4] the magnitude of a Gabor filter's response at 0, 45, 90 and 135 degrees."""
    y, x = np.meshgrid(*map(np.arange, lightness.shape), indexing="ij")
    detail, angles = lightness - scipy.ndimage.gaussian_filter(lightness, WAVELENGTH / 2), np.arange(4) * np.pi / 4
    waves = np.exp(2j * np.pi / WAVELENGTH * (x[..., None] * np.cos(angles) + y[..., None] * np.sin(angles)))
    return np.abs(scipy.ndimage.gaussian_filter(detail[..., None] * waves, WAVELENGTH / 2, axes=(0, 1)))


def segment(rgb: NDArray[np.uint8], log_odds: Floats, beta: float = BETA) -> Mask:
    """[H, W] the object's pixels, given the prior log-odds of each. Those with -inf are known to be background."""
    colour = luv(rgb)
    features = np.concatenate([colour, gabor(colour[..., 0])], axis=-1).reshape(log_odds.size, -1)
    outside = np.isinf(log_odds)
    mask, background = log_odds > 0, outside if outside.any() else log_odds <= 0
    for _ in range(ROUNDS):
        if not mask.any() or not background.any():
            break
        evidence = log_density(features, features[mask.ravel()]) - log_density(features, features[background.ravel()])
        mask = minimum_cut(evidence.reshape(mask.shape).clip(-MAX_EVIDENCE, MAX_EVIDENCE) + log_odds, beta)
        background = ~mask
    return mask


def log_density(features: Floats, samples: Floats) -> Floats:
    """[N] at each row of `features`, of a mixture of Gaussian classes that EM fits to `samples`."""
    centred = samples - samples.mean(0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]  # EM starts from slices along the main axis
    slices = np.digitize(along, np.linspace(along.min(), along.max(), CLASSES + 1)[1:-1])
    responsibilities = np.eye(CLASSES)[slices].T
    for step in range(EM_STEPS):
        sizes = responsibilities.sum(1) + 1e-9
        mu = responsibilities @ samples / sizes[:, None]
        offsets = samples - mu[:, None]
        sigma = (responsibilities[..., None] * offsets).mT @ offsets / sizes[:, None, None]
        root = np.linalg.cholesky(sigma + NOISE**2 * np.eye(samples.shape[1]))
        whitened = ((features if step == EM_STEPS - 1 else samples) - mu[:, None]) @ np.linalg.inv(root).mT
        log_scale = np.log(sizes / len(samples)) - np.log(root.diagonal(axis1=1, axis2=2)).sum(1)
        joint = log_scale[:, None] - 0.5 * (whitened**2).sum(2)  # up to a constant that all classes share
        total = np.logaddexp.reduce(joint)
        responsibilities = np.exp(joint - total)
    return total


def minimum_cut(log_odds: Floats, beta: float) -> Mask:
    """[H, W] the labels of least energy, where a pixel gains its `log_odds` by being object (Greig et al., 1989)."""
    if not beta:
        return log_odds > 0
    count = log_odds.size
    pixels, source, sink = np.arange(count).reshape(log_odds.shape), count, count + 1
    first = np.concatenate([pixels[:, :-1].ravel(), pixels[:-1].ravel()])
    second = np.concatenate([pixels[:, 1:].ravel(), pixels[1:].ravel()])
    gains = log_odds.ravel().clip(-8 * beta - 1, 8 * beta + 1)  # past this, no neighbours can change a pixel's label
    tails = np.concatenate([first, second, np.where(gains > 0, source, pixels.ravel())])
    heads = np.concatenate([second, first, np.where(gains > 0, pixels.ravel(), sink)])
    capacities = np.concatenate([np.full(2 * len(first), 2 * beta), np.abs(gains)])
    network = csr_array(
        ((CAPACITY_UNITS * capacities).round().astype(np.int32), (tails.astype(np.int32), heads.astype(np.int32))),
        (count + 2,) * 2,
    )
    residual = (network - scipy.sparse.csgraph.maximum_flow(network, source, sink).flow) > 0
    reached = np.zeros(count + 2, bool)
    reached[scipy.sparse.csgraph.breadth_first_order(residual, source, return_predecessors=False)] = True
    return reached[:count].reshape(log_odds.shape)

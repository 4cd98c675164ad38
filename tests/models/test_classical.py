"""The CRF and the topic models."""

from dataclasses import replace
from itertools import combinations, islice, pairwise, product

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from torch.testing import assert_close

from sgp.batch import Scores
from sgp.models.relations.plsa import em
from sgp.models.relations.topics import LEAST
from tests.models import made

pytestmark = pytest.mark.quick


def with_baseline(entities):
    batch = made.batch_of([made.unlabelled(made.graph(len(entities), np.random.default_rng(0)))], None)
    return replace(batch, baseline=Scores(entities, torch.zeros(len(batch.packing.subject), 4)))


def enumerated(log_p, phi):
    """[N, C] the CRF's exact marginals."""
    marginals = torch.zeros_like(log_p)
    for labels in product(range(log_p.shape[1]), repeat=len(log_p)):
        places = range(len(log_p)), list(labels)
        marginals[places] += (log_p[places].sum() + sum(phi[a, b] for a, b in combinations(labels, 2))).exp()
    return marginals / marginals.sum(1, keepdim=True)


@pytest.mark.parametrize(("boxes", "seed"), [(3, 0), (3, 1), (4, 2), (4, 3)])
def test_mean_field_is_near_enumeration(boxes, seed):
    crf = made.model("crf")
    torch.manual_seed(seed)
    noise, log_p = torch.randn(5, 5).double(), (2 * torch.randn(boxes, 5).double()).log_softmax(1)
    crf.phi.copy_((noise + noise.T) / 4)
    exact = enumerated(log_p, crf.strength * crf.phi)
    error, without_context = ((q.exp() - exact).abs().max() for q in (crf.mean_field(with_baseline(log_p)), log_p))
    assert error < 0.02 and error < without_context / 4


def test_mean_field_is_exact_when_the_other_labels_are_given():
    crf, log_p = made.model("crf"), torch.tensor([[0.1, 0.2, 0.3, 0.2, 0.2]] * 3).double().log()
    batch = replace(with_baseline(log_p), labels=torch.tensor([-1, 0, 3]))
    expected = (log_p[0] + crf.strength * (crf.phi[0] + crf.phi[3])).softmax(0)
    assert_close(crf.phi, crf.phi.T)
    assert_close(crf.mean_field(batch)[0].exp(), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", ["crf", "topics"])
def test_predicates_follow_the_revised_labels(name):
    net, random = made.disturbed(name), np.random.default_rng(0)
    baseline = net.up_to("relation_model")
    net.refiner.strength.fill_(30)
    scenes, images = [made.unlabelled(made.graph(7, random)) for _ in range(4)], made.pixels(4, random)
    revised = made.scores(net, scenes, images)
    labels = revised.entities.argmax(1)
    assert not torch.equal(labels, made.scores(baseline, scenes, images).entities.argmax(1))
    told = replace(made.batch_of(scenes, images), labels=labels)
    assert_close(revised.predicates, baseline(told)[1].predicates)


def planted(random):
    """Three topics over twelve labels, and the label counts of images that mix them."""
    words = random.dirichlet(np.ones(4), 3)
    words = 0.95 * np.kron(np.eye(3), np.ones(4)) * np.tile(words, 3) + 0.05 / 12
    return words, csr_array(random.multinomial(15, random.dirichlet(np.full(3, 0.2), 400) @ words).astype(float))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("alpha", "beta"), [(1e-12, 1e-12), (LEAST, 0.1), (0.5, 0.1)], ids=["bare", "plsa", "lda"])
def test_em_never_lowers_the_likelihood(seed, alpha, beta):
    random = np.random.default_rng(seed)
    counts = planted(random)[1]
    fits = list(islice(em(counts, 4, alpha, beta, random), 40))
    for fit in fits[0], fits[-1]:
        priors = alpha * np.log(fit.mixtures).sum() + beta * np.log(fit.words).sum()
        assert fit.objective == pytest.approx((counts.toarray() * np.log(fit.mixtures @ fit.words)).sum() + priors)
    assert all(later.objective >= earlier.objective - 1e-8 for earlier, later in pairwise(fits))
    assert fits[-1].objective > fits[0].objective + 1000


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("alpha", [LEAST, 0.05], ids=["plsa", "lda"])
def test_planted_topics_are_recovered(seed, alpha):
    random = np.random.default_rng(seed)
    words, counts = planted(random)
    found = next(islice(em(counts, 3, alpha, 0.1, random), 100, None)).words
    distance = np.abs(words[:, None] - found).sum(2) / 2
    assert distance[linear_sum_assignment(distance)].max() < 0.08

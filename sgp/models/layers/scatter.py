"""Sums and softmax over groups of rows, such as the pairs of one subject or the entities of one image."""

import torch
from torch import Tensor


def sum_by(terms: Tensor, group: Tensor, num_groups: int) -> Tensor:
    """Add up the rows of `terms` that share a `group`, in at least single precision. An empty group gives zeros."""
    terms = terms.to(torch.promote_types(terms.dtype, torch.float32))
    return terms.new_zeros(num_groups, *terms.shape[1:]).index_add_(0, group, terms)


def weighted_sum(
    terms: Tensor, scores: Tensor | None, group: Tensor, num_groups: int, keep_weights: bool = False
) -> tuple[Tensor, Tensor | None]:
    """`sum_by`, weighted by the softmax of `scores` within each group; and, if asked for, each row's mean weight."""
    if scores is None:
        return sum_by(terms, group, num_groups), None
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
    highest = scores.new_zeros(num_groups, scores.shape[1]).scatter_reduce(
        0, group[:, None].expand_as(scores), scores.detach(), "amax", include_self=False
    )
    weights = (scores - highest.index_select(0, group)).exp_()
    total = sum_by(weights, group, num_groups).clamp(min=0.5)  # at least 1 unless the group is empty
    mean_weights = (weights / total.index_select(0, group)).mean(1) if keep_weights else None
    return sum_by(weights * terms, group, num_groups) / total, mean_weights

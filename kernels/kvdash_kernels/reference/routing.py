"""Which experts a token goes to."""

import torch
from torch import Tensor

from kvdash_kernels.weights import Router


def route(logits: Tensor, router: Router) -> tuple[Tensor, Tensor]:
    """The chosen experts and their float32 weights, both [tokens, top_k]."""
    sigmoid = router.scoring == "sigmoid"
    scores = logits.float().sigmoid() if sigmoid else logits.float().softmax(-1)
    biased = scores if router.bias is None else scores + router.bias
    if router.top_groups < router.groups:
        grouped = biased.unflatten(1, (router.groups, -1))
        group_scores = grouped.topk(2 if sigmoid else 1).values.sum(-1)
        losers = group_scores.topk(router.groups - router.top_groups, largest=False).indices
        mask = torch.zeros_like(group_scores).scatter(1, losers, -torch.inf)
        biased = (grouped + mask[..., None]).flatten(1)
    chosen = biased.topk(router.top_k).indices
    weights = scores.gather(1, chosen)
    if router.normalise:
        weights = weights / (weights.sum(-1, keepdim=True) + 1e-20)
    return chosen, weights * router.scale

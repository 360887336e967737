"""Annealed importance sampling (Neal, physics/9803008), as a driver over any update."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor

from nelsa.interfaces.update import Targets, Update
from nelsa.runtime import interrupts


@torch.no_grad()
def anneal(
    update: Update, x: Tensor, path: Iterable[Targets], rng: torch.Generator, adapt: bool = True
) -> tuple[Tensor, Tensor]:
    """Takes samples of the first targets of `path` through all the others. Returns them, with log weights.

    A weight's mean is the ratio of the last target's Z to the first one's. With `adapt`, steps adapt on the
    way to the mean over a target's copies, so that no replica has a notable say in its own.
    """
    log_w = x.new_zeros(len(x), dtype=torch.float64)
    for before, after in itertools.pairwise(path):
        interrupts.check()
        terms = after.lattice.terms(x)
        log_w += before.action(terms) - after.action(terms)
        x = update.move(x, after, rng)
        if adapt:
            update.adapt(1.0, after.copies)
    return x, log_w

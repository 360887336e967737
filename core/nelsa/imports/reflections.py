"""Tests the balance of phases that a reflection, such as flipping all spins, exchanges.

No local identity can see it, since few samples lie between the phases.
"""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa.imports.samples import Samples, error_of_mean, in_batches, spread_out
from nelsa.interfaces.lattice import Named, Symmetry
from nelsa.interfaces.space import Circle

LARGEST_GAP_IN_ERRORS = 5


@torch.no_grad()
def unbalanced_reflections(samples: Samples) -> list[Symmetry]:
    """Those that would change the sum of the variables, if each sample took them with Barker's rate."""
    target, lattice = samples.target, samples.target.lattice
    if isinstance(lattice.space, Circle):
        return []
    example = lattice.space.random(4, torch.Generator().manual_seed(0))
    found = []
    for symmetry in lattice.symmetries():
        image = symmetry.apply(example)
        if not torch.equal(symmetry.apply(image), example) or torch.allclose(_sum(image), _sum(example)):
            continue
        halves, changes = np.empty((2, samples.n))
        for rows, x in in_batches(samples.take, range(samples.n), target):
            image = symmetry.apply(x)
            halves[rows] = changes[rows] = (_sum(image) - _sum(x)).numpy() / 2
            if not symmetry.exact:
                cost = target.action(lattice.terms(image)) - torch.from_numpy(samples.series["action"][rows])
                changes[rows] *= 2 * (-cost).sigmoid().numpy()
        w = samples.weights
        # A phase too rare to move the mean by its own error may be missing.
        error = max(error_of_mean(w * (each - np.mean(w * each))) for each in (changes, halves))
        unseen = 4 * abs(halves).max() * w.max() * 2 * samples.tau / samples.n
        if abs(np.mean(w * changes)) > LARGEST_GAP_IN_ERRORS * math.hypot(error, unseen):
            found.append(symmetry)
    return found


def _sum(x: Tensor) -> Tensor:
    return x.flatten(1).sum(1, dtype=torch.float64)


@torch.no_grad()
def changed_means(samples: Samples, symmetry: Symmetry) -> list[str]:
    """The names of the means that are not invariant under `symmetry`."""
    lattice, at = samples.target.lattice, samples.target.at

    def averaged(x: Tensor) -> Named:
        terms = lattice.terms(x)
        return lattice.averaged(lattice.measure(x, terms, at), terms, at)

    x = samples.take(spread_out(samples.n, 16))
    before, after = averaged(x), averaged(symmetry.apply(x))
    return [
        name for name, each in before.items() if (each - after[name]).abs().max() > 1e-4 * each.abs().max()
    ]

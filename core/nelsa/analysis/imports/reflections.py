"""Tests the balance of phases that a reflection, such as flipping all spins, exchanges.

No local identity can see it, since few samples lie between the phases.
"""

import math
from collections.abc import Iterator

import numpy as np
import scipy
import torch
from scipy.special import expit
from torch import Tensor

from nelsa.analysis.imports.samples import Samples, error_of_mean, in_batches, spread_out
from nelsa.interfaces.estimator import Chunk
from nelsa.interfaces.lattice import Named, Symmetry, Target
from nelsa.runtime.streams import generator
from nelsa.spaces.groups import SpecialUnitary
from nelsa.spaces.manifolds import Circle
from nelsa.statistics.notation import with_error

LARGEST_GAP_IN_ERRORS = 5
# A field is fitted within the range that changes the log odds of the phases by so much.
LARGEST_LOG_ODDS = 30


@torch.no_grad()
def imbalances(samples: Samples) -> Iterator[tuple[Symmetry, str]]:
    """Each reflection whose phases are out of balance, with any field that fits, as in "h = 0.0041(6)"."""
    lattice = samples.target.lattice
    # The test rests on the sum of the variables, which means nothing for angles or links.
    if isinstance(lattice.space, Circle | SpecialUnitary):
        return
    example = lattice.space.random(4, generator(0))
    for symmetry in lattice.symmetries():
        image = symmetry.apply(example)
        if torch.equal(symmetry.apply(image), example) and not torch.allclose(_sum(image), _sum(example)):
            fit = _imbalance(samples, symmetry, _odd_coupling(samples.target, example, image))
            if fit is not None:
                yield symmetry, fit


def _response(target: Target, name: str, terms: Named) -> Tensor:
    """The change of the action when the coupling `name` grows by 1."""
    return target.lattice.action(terms, {**target.at, name: target.at[name] + 1}) - target.action(terms)


def _odd_coupling(target: Target, x: Tensor, image: Tensor) -> str | None:
    for name in target.lattice.reweightable:
        before, after = (_response(target, name, target.lattice.terms(each)) for each in (x, image))
        if before.any() and torch.allclose(before, -after):
            return name
    return None


def _imbalance(samples: Samples, symmetry: Symmetry, field: str | None) -> str | None:
    """None if the phases are in balance. Otherwise the value of `field` that fits, or "" if none does.

    Under p, the sum of the variables keeps its mean if each sample is reflected at Barker's rate.
    """
    target, w = samples.target, samples.weights
    changes, costs, slopes = np.zeros((3, samples.n))
    for rows, x in in_batches(samples.take, range(samples.n), target):
        image = symmetry.apply(x)
        changes[rows] = (_sum(image) - _sum(x)).numpy()
        if not symmetry.exact:
            terms = target.lattice.terms(image)
            costs[rows] = target.action(terms).numpy() - samples.series["action"][rows]
            slopes[rows] = 2 * _response(target, field, terms).numpy() if field else 0

    def balance(shift: float) -> float:
        return float(np.mean(w * changes * expit(-costs - shift * slopes)))

    # The second error is that of the sum itself: a phase too rare to move it may be missing.
    error = max(error_of_mean(w * (v - np.mean(w * v))) for v in (changes * expit(-costs), changes / 2))
    error = math.hypot(error, 2 * abs(changes).max() * w.max() * 2 * samples.tau / samples.n)
    if abs(balance(0)) <= LARGEST_GAP_IN_ERRORS * error:
        return None
    if field and samples.log_q is None and slopes.any():
        reach = LARGEST_LOG_ODDS / abs(slopes).mean()
        if balance(-reach) * balance(reach) < 0:
            shift, step = scipy.optimize.brentq(balance, -reach, reach), reach / 1000
            spread = error * step / abs(balance(shift + step))
            if spread < abs(shift) / 2:
                return f"{field} = {with_error(target.at[field] + shift, spread)}"
    return ""


def _sum(x: Tensor) -> Tensor:
    return x.flatten(1).sum(1, dtype=torch.float64)


@torch.no_grad()
def changed_means(samples: Samples, symmetry: Symmetry) -> list[str]:
    """The names of the means that are not invariant under `symmetry`."""
    target, x = samples.target, samples.take(spread_out(samples.n, 16))
    before, after = (Chunk.of(target, each).averaged(target) for each in (x, symmetry.apply(x)))
    return [name for name, old in before.items() if (old - after[name]).abs().max() > 1e-4 * old.abs().max()]

"""A gradient for the coarse levels of a network on a large lattice."""

import torch

from nelsa import Batch, Context, Target
from nelsa.toolkit import Coarse
from nelsa_training.gradients.reinforce import Reinforce, powered

# With more of the sites left to train than this share, scoring their copies costs more than it gains.
LARGEST_SHARE = 1 / 256
# The copies hold about this share of the sites that the draws do.
COPIED_SHARE = 1 / 12


class Shifted(Reinforce):
    """As `reinforce`, until a grown network trains only a small sublattice. Then it follows KL(p || q).

    A draw holds one configuration of that sublattice, and its translations hold hundreds more, which cost
    nothing to make. Picked by their draws' weights they follow the target, so their likelihood is raised.
    """

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        sampler = self.sampler
        if not (isinstance(sampler, Coarse) and (share := sampler.trained_share()) <= LARGEST_SHARE):
            return super().backward(target, n, context)
        x, log_q = self.sampler.sample(n, target, context.rng)
        terms = target.lattice.terms(x)
        log_w = target.log_weight(terms, log_q)
        weights = powered(context.join(log_w), 1.0)
        ends = (weights / weights.mean())[context.part * n : (context.part + 1) * n].cumsum(0)
        copies = n * round(COPIED_SHARE / share)
        points = (torch.arange(copies, dtype=ends.dtype, device=ends.device) + 0.5) * (ends[-1] / copies)
        picked = torch.searchsorted(ends[:-1], points)
        (sampler.shifted_log_prob(x, picked, target, context.rng).mean() * (-ends[-1] / n)).backward()
        return Batch(terms, log_w)

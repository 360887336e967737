"""The score-function gradient."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from nelsa import Batch, Context, Density, GradientEstimator, Target

LEAST_ESS = 0.4
FEWEST_KEPT = 256

Explore = Annotated[float, Field(ge=0, le=1, description="Roughly the share of training draws to perturb")]
Alpha = Annotated[float, Field(ge=0, le=1, description="From KL(q || p) at 0 to KL(p || q) at 1")]
Keep = Annotated[float, Field(ge=0.1, le=1, description="The share of draws, farthest from the mean, to use")]


class Reinforce(GradientEstimator):
    """The gradient of KL(q || p), as <(b - log w) grad log q> with a leave-one-out baseline b.

    It needs no gradient of the action, and has no noise when q = p. Perturbed draws turn it into the gradient
    of Var(log w) / 2 over those draws, which has the same optimum. With `alpha`, w^alpha replaces log w, for
    an alpha-divergence, which penalises large weights more. While a few draws dominate, alpha is lowered.
    The third of the draws whose log w is farthest from the mean holds 80% of a Gaussian signal. `keep` drops
    the others, which saves time with a sampler that then skips them, and leaves the optimum where it is.
    """

    concurrent = replayable = True

    def __init__(
        self, sampler: Density, *, explore: Explore = 0.2, alpha: Alpha = 0.0, keep: Keep = 1.0
    ) -> None:
        self.sampler, self.explore, self.alpha, self.keep = sampler, explore, alpha, keep

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        x, log_q = self.sampler.training_sample(n, target, context.rng, self.explore)
        with torch.no_grad():
            terms = target.lattice.terms(x)
            log_w = target.log_weight(terms, log_q)
        if log_q.requires_grad:
            every = context.join(log_w)
            signal = powered(every, self.alpha) if self.alpha else every
            # Centring on the mean and dividing by N - 1 leaves each sample out of its own baseline.
            centred = signal - signal.mean() if self.keep == 1 else _outliers(signal, self.keep)
            own = centred[context.part * n : (context.part + 1) * n]
            # The loss is a scalar, because passing a gradient to backward() makes torch import sympy.
            (log_q @ own * -len(signal) / (n * (len(signal) - 1))).backward()
        return Batch(terms, log_w)


def _outliers(signal: Tensor, share: float) -> Tensor:
    """The `share` of the signals that is farthest from their mean, centred again. The others become zero."""
    count = max(round(share * len(signal)), min(len(signal), FEWEST_KEPT))
    places = (signal - signal.mean()).abs().topk(count, sorted=False).indices
    kept = signal[places]
    return torch.zeros_like(signal).scatter_(0, places, kept - kept.mean())


def powered(log_w: Tensor, alpha: float) -> Tensor:
    """w^a / (a <w^a>), for the largest a up to `alpha` at which the ESS of w^a is at least LEAST_ESS."""
    powers = alpha * torch.logspace(0, -3, 64, dtype=log_w.dtype, device=log_w.device)[:, None]
    weights = (powers * log_w).softmax(1) * len(log_w)
    chosen = (weights[:-1].square().mean(1) > 1 / LEAST_ESS).sum(0, keepdim=True)
    return (weights[chosen] / powers[chosen])[0]

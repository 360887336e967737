"""Pathwise gradients, which differentiate through the samples."""

import torch
from torch import Tensor

from nelsa import Batch, Context, Density, GradientEstimator, InputError, Target


class Reparameterization(GradientEstimator):
    """The gradient of KL(q || p), by differentiating log q + S at fixed noise.

    It is the cheapest for each step, but its noise does not vanish when q = p.
    """

    concurrent = replayable = True

    def __init__(self, sampler: Density) -> None:
        if not sampler.reparameterizable:
            raise InputError(
                "This sampler's draws are not differentiable functions of its weights, as a plain flow's "
                "are, so it cannot be trained by 'reparameterization' or 'path'. These would fit: "
                "reinforce, likelihood."
            )
        self.sampler = sampler

    def surrogate(self, x: Tensor, log_q: Tensor, target: Target) -> Tensor:
        """The quantity that is differentiated in place of log q."""
        return log_q

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        x, log_q = self.sampler.differentiable_sample(n, target, context.rng)
        terms = target.lattice.terms(x)
        action = target.action(terms)
        if x.requires_grad:
            (self.surrogate(x, log_q, target) + action).mean().backward()
        return Batch({name: term.detach() for name, term in terms.items()}, (-action - log_q).detach())


class Path(Reparameterization):
    """The same gradient without the term that only adds noise (Vaitl et al., arXiv:2207.08219).

    log q is differentiated through the samples alone, so there is no noise when q = p.
    """

    def surrogate(self, x: Tensor, log_q: Tensor, target: Target) -> Tensor:
        return through_samples(self.sampler, x, target)


def through_samples(sampler: Density, x: Tensor, target: Target) -> Tensor:
    """log q(x), with a gradient that reaches the weights through x alone."""
    fixed = x.detach().requires_grad_()
    log_q = sampler.log_prob(fixed, target)
    (score,) = torch.autograd.grad(log_q.sum(), fixed)
    return log_q.detach() + (score * (x - x.detach())).flatten(1).sum(1)

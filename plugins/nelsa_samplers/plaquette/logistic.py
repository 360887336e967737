"""Mixtures of logistic distributions, each truncated to an interval."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from nelsa_samplers.autoregressive.mixtures import log_mixed, pick


class CutLogistics(NamedTuple):
    """Arrays are (site, mode, sample), and `ends` is (2, site, 1, sample). The means lie between the ends."""

    means: Tensor
    log_scales: Tensor
    scores: Tensor
    ends: Tensor

    def draw(self, normal: Tensor, uniform: Tensor) -> Tensor:
        mode = pick(self.scores, torch.special.ndtr(normal))
        mean, scale = self.means.gather(1, mode), self.log_scales.gather(1, mode).exp_()
        low, high = (self.ends - mean).div_(scale).sigmoid_()
        return mean.addcmul_(scale, low.lerp_(high, uniform).logit_(2**-24)).clamp_(*self.ends)

    def log_prob(self, x: Tensor) -> Tensor:
        """Summed over the sites."""
        rates = (-self.log_scales).exp()
        z = (x - self.means) * rates
        low, high = ((self.ends - self.means) * rates).sigmoid().unbind()
        return log_mixed(self.scores, z - 2 * softplus(z) + (rates / (high - low + 1e-20)).log())

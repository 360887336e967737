"""Mixtures of logistic distributions, each truncated to an interval."""

from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import logsigmoid

from nelsa_samplers.autoregressive.mixtures import log_mixed, pick

# A share of a distribution stays this far from 0 and 1, so that its logit is finite.
EDGE = 2**-24


class CutLogistics(NamedTuple):
    """Arrays are (site, mode, sample), and the ends are (site, 1, sample). The means lie between the ends."""

    means: Tensor
    log_scales: Tensor
    scores: Tensor
    low: Tensor
    high: Tensor

    def draw(self, choice: Tensor, uniform: Tensor) -> Tensor:
        """From two uniform numbers, of which `choice` picks the mode."""
        mode = pick(self.scores, choice)
        mean, scale = self.means.gather(1, mode), self.log_scales.gather(1, mode).exp()
        low, high = (((end - mean) / scale).sigmoid() for end in (self.low, self.high))
        share = (low + (high - low) * uniform).clamp(EDGE, 1 - EDGE)
        return (mean + scale * (share / (1 - share)).log()).clamp(self.low, self.high)

    def log_prob(self, x: Tensor) -> Tensor:
        """Summed over the sites."""
        rates = (-self.log_scales).exp()
        z = (x - self.means) * rates
        low, high = (((end - self.means) * rates).sigmoid() for end in (self.low, self.high))
        return log_mixed(self.scores, z + 2 * logsigmoid(-z) + (rates / (high - low + 1e-20)).log())

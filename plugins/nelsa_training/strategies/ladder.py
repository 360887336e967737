"""A network for every temperature, drawn from as a mixture with a flat energy histogram."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Density, Draw, Target
from nelsa_training.strategies.interpolated import Interpolated
from nelsa_training.strategies.mixture import Mixture

DEGREE = 6
SURVEY_POINTS = 96
SURVEY_DRAWS = 1024
# This share is spread evenly over the rungs, so that the sparse ends of the spectrum are still drawn often.
EVEN_SHARE = 0.2


class Ladder(Mixture):
    """Trains at one `target.scale` at a time, and draws from a mixture over `scales`, the ladder's rungs."""

    def __init__(self, network: Density, hottest: float, coldest: float, rungs: int) -> None:
        super().__init__(network, rungs)
        self.network = Interpolated(network, lambda target: target.scale, hottest, coldest, DEGREE)
        self.scales = nn.Buffer(torch.linspace(hottest, coldest, rungs, dtype=torch.float64))

    def parts(self, target: Target) -> list[tuple[Density, Target]]:
        return [(self.network, replace(target, scale=scale, bias=None)) for scale in self.scales.tolist()]

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.network.sample(n, target, rng) if target.bias is None else super().sample(n, target, rng)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        return self.network.log_prob(x, target) if target.bias is None else super().log_prob(x, target)

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        return self.network.training_sample(n, target, rng, explore)

    @torch.no_grad()
    def flatten_histogram(self, base: Target, rng: torch.Generator, actions: Tensor) -> Tensor:
        """Places the rungs and sets their shares. Returns the equivalent bias, evaluated at `actions`."""
        survey = np.linspace(self.network.low, self.network.high, SURVEY_POINTS)
        log_z, mean = np.array([self._survey(replace(base, scale=scale), rng) for scale in survey.tolist()]).T
        mean = np.minimum.accumulate(mean)
        # Rungs at equal thermodynamic length, sqrt(-dS dscale), overlap equally with their neighbours.
        length = np.append(0, (np.sqrt(-np.diff(mean) * np.diff(survey)) + 1e-9).cumsum())
        scales = np.interp(np.linspace(0, length[-1], len(self.scales)), length, survey)
        # Each rung serves the actions that are nearer to its mean than to any other's.
        centres = np.interp(scales, survey, mean)
        served = -np.diff([centres[0], *(centres[1:] + centres[:-1]) / 2, centres[-1]]) + 1e-9
        shares = (1 - EVEN_SHARE) * served / served.sum() + EVEN_SHARE / len(scales)
        self.scales.copy_(torch.from_numpy(scales))
        self.log_shares.copy_(torch.from_numpy(np.log(shares)))
        offsets = self.log_shares - torch.from_numpy(np.interp(scales, survey, log_z)).to(actions)
        return -(offsets[:, None] - self.scales[:, None] * actions).logsumexp(0)

    def _survey(self, target: Target, rng: torch.Generator) -> tuple[float, float]:
        """ln Z, and the mean action of the draws."""
        x, log_q = self.network.sample(SURVEY_DRAWS, target, rng)
        terms = target.lattice.terms(x)
        log_z = target.log_weight(terms, log_q).logsumexp(0) - np.log(SURVEY_DRAWS)
        return float(log_z), float(target.lattice.action(terms, target.at).mean())

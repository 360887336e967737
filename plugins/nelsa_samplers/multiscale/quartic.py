"""The distribution proportional to exp(pull . v - quadratic v^2 - quartic v^4), for a real vector v."""

import math

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.special import ive, logsumexp, roots_legendre
from torch import Tensor

KNOTS = 512
# The integrand counts where it is within this many e-folds of its peak.
DEPTH = 40
NODES, WEIGHTS = roots_legendre(64)


class QuarticSite:
    """Tables over ln(1 + |pull|), for pulls up to `strongest`. Beyond that, results are NaN."""

    def __init__(
        self, quadratic: float, quartic: float, components: int, strongest: float, device: torch.device
    ) -> None:
        self.quadratic, self.quartic, self.components = quadratic, quartic, components
        self.spacing = math.log1p(strongest) / KNOTS
        pulls = np.expm1(self.spacing * np.arange(KNOTS + 1))
        cubics = CubicSpline(np.arange(KNOTS + 1), self._log_normaliser(pulls)).c
        # Each knot's envelope serves the cell after it.
        tables = np.vstack([cubics, self._envelope((pulls[1:] + pulls[:-1]) / 2)])
        padded = torch.from_numpy(np.append(tables, np.full((5, 1), np.nan), 1)).to(device)
        self._cubics, self._stiffness = padded[:4], padded[4].float()

    def _envelope(self, pulls: np.ndarray) -> np.ndarray:
        """The c for which exp(pull . v - c v^2) has its mean v^2 where it touches the density."""
        low, high = np.full_like(pulls, 1e-12), np.full_like(pulls, 1e12)
        for _ in range(40):
            c = np.sqrt(low * high)
            tangent = self.quadratic + 2 * self.quartic * ((pulls / (2 * c)) ** 2 + self.components / (2 * c))
            low, high = np.where(tangent > c, (c, high), (low, c))
        return c

    def _log_normaliser(self, pulls: np.ndarray) -> np.ndarray:
        count, pulls = self.components, pulls[:, None]

        def exponent(r: np.ndarray) -> np.ndarray:
            return r * (pulls - r * (self.quadratic + self.quartic * r * r))

        c = self._envelope(pulls)
        low, high = np.zeros_like(pulls), pulls / (2 * c) + np.sqrt((DEPTH + 2 * count) / c)
        for _ in range(3):
            r = low + (high - low) * np.linspace(0, 1, 33)
            height = exponent(r) + (count - 1) * np.log(r + 1e-300)
            inside, step = height > height.max(1, keepdims=True) - DEPTH, (high - low) / 32
            low = np.maximum(0, np.where(inside, r, np.inf).min(1, keepdims=True) - step)
            high = np.where(inside, r, 0).max(1, keepdims=True) + step
        r = low + (high - low) * (NODES + 1) / 2
        z, order = np.maximum(pulls * r, 1e-12), count / 2 - 1
        if count == 1:
            log_sphere = np.log1p(np.exp(-2 * z))
        else:
            log_sphere = count / 2 * math.log(math.tau) + np.log(ive(order, z) / z**order)
        return logsumexp(exponent(r) + (count - 1) * np.log(r) + log_sphere, 1, (high - low) / 2 * WEIGHTS)

    def _place(self, pull: Tensor) -> tuple[Tensor, Tensor]:
        length = pull.abs() if self.components == 1 else pull.square().sum(1, keepdim=True).sqrt_()
        place = length.add_(1).log_().div_(self.spacing).nan_to_num_(KNOTS).clamp_(max=KNOTS).ravel()
        cell = place.floor()
        return cell.int(), place.sub_(cell)

    def log_prob(self, pull: Tensor, v: Tensor) -> Tensor:
        """For arrays of shape (site, component, sample), summed over the sites."""
        pull, v = pull.double(), v.double()
        cell, rest = self._place(pull)
        cubic, *lower = (row.index_select(0, cell) for row in self._cubics)
        for coefficient in lower:
            cubic = coefficient.addcmul_(cubic, rest)
        squares = v.square().sum(1)
        potential = squares.mul(self.quartic).add_(self.quadratic).mul_(squares).add_(cubic.view_as(squares))
        return pull.mul_(v).sum((0, 1)) - potential.sum(0)

    def draw(self, pull: Tensor, rng: torch.Generator) -> Tensor:
        """By rejection from the Gaussian envelope."""
        c = self._stiffness.index_select(0, self._place(pull)[0])
        means, widths = pull.transpose(0, 1).flatten(1) / (2 * c), (2 * c).rsqrt_()
        touching = (c - self.quadratic) / (2 * self.quartic) if self.quartic else c
        drawn, pending = means, None
        while pending is None or len(pending):
            v = torch.randn(means.shape, generator=rng, device=rng.device).mul_(widths).add_(means)
            chance = v.square().sum(0).sub_(touching).square_().mul_(-self.quartic).exp_()
            refused = (chance < torch.rand(chance.shape, generator=rng, device=rng.device)).nonzero()[:, 0]
            if pending is None:
                drawn, pending = v, refused
            else:
                drawn.index_copy_(1, pending, v)
                pending = pending[refused]
            means, widths, touching = (each.index_select(-1, refused) for each in (means, widths, touching))
        return drawn.view(self.components, len(pull), -1).transpose(0, 1)

"""The distribution proportional to exp(pull . v - quadratic v^2 - quartic v^4), for a real vector v."""

import math

import numpy as np
import torch
from scipy.interpolate import CubicSpline
from scipy.special import expit, ive, logsumexp, roots_legendre, xlogy
from torch import Tensor

from nelsa import FieldAction, InputError
from nelsa.toolkit import draw_seed
from nelsa_samplers.multiscale import unimodal

FEWEST_KNOTS, MOST_KNOTS = 512, 2**14
# SciPy's Bessel functions give NaN beyond about 1e9.
LARGEST_BESSEL_ARGUMENT = 1e8
# A site that rejects this many proposals from the envelope is drawn in polar coordinates instead.
MOST_PROPOSALS = 64
POLAR_DRAWS_AT_ONCE = 4096
NODES, WEIGHTS = roots_legendre(64)


class QuarticSite:
    """Tables over ln(1 + |pull|), for pulls up to `strongest`. Beyond that, results are NaN."""

    def __init__(self, action: FieldAction, components: int, strongest: float, device: torch.device) -> None:
        self.action, self.components = action, components
        # The spline's error grows as pull * spacing^4. This keeps it below 1e-5 at typical pulls.
        self.knots = int(np.clip(3 * math.log1p(strongest) * strongest**0.25, FEWEST_KNOTS, MOST_KNOTS))
        self.spacing = math.log1p(strongest) / self.knots
        pulls = np.expm1(self.spacing * np.arange(self.knots + 1))
        with np.errstate(all="ignore"):
            log_normalisers = self._log_normaliser(pulls)
        if not np.isfinite(log_normalisers).all():
            raise InputError(
                "At these couplings the field lies in a well too narrow for floating-point numbers. "
                "Raise the quartic coupling, or make the mass term less negative."
            )
        cubics = CubicSpline(np.arange(self.knots + 1), log_normalisers).c
        # Each cell between two knots has one envelope.
        tables = np.vstack([cubics, self._envelope((pulls[1:] + pulls[:-1]) / 2)])
        padded = torch.from_numpy(np.append(tables, np.full((5, 1), np.nan), 1)).to(device)
        self._cubics, self._stiffness = padded[:4], padded[4].float()

    def _envelope(self, pulls: np.ndarray) -> np.ndarray:
        """The c for which exp(pull . v - c v^2) has its mean v^2 where it touches the density."""
        low, high = np.full_like(pulls, 1e-12), np.full_like(pulls, 1e12)
        for _ in range(40):
            c = np.sqrt(low * high)
            tangent = self.action.potential(1, 2 * ((pulls / (2 * c)) ** 2 + self.components / (2 * c)))
            low, high = np.where(tangent > c, (c, high), (low, c))
        return c

    def _log_sphere(self, z: np.ndarray) -> np.ndarray:
        """The log of the integral of exp(z (cos(angle) - 1)) over the unit sphere."""
        if self.components == 1:
            return np.log1p(np.exp(-2 * z))
        z, order = np.maximum(z, 1e-12), self.components / 2 - 1
        near = np.minimum(z, LARGEST_BESSEL_ARGUMENT)
        # Further out, I(z) exp(-z) is (1 - (4 order^2 - 1) / 8z) / sqrt(2 pi z).
        beyond = np.log(near / z) / 2 + (4 * order**2 - 1) / 8 * (1 / near - 1 / z)
        return (order + 1) * math.log(math.tau) + np.log(ive(order, near)) + beyond - order * np.log(z)

    def _radial(self, pulls: np.ndarray) -> tuple[unimodal.LogDensity, np.ndarray]:
        """The log density of |v| for a column of |pull|, not normalised, and a length that |v| stays below.

        The density has one peak: apart from a power of |v|, its log is concave in v^2.
        """

        def log_density(r: np.ndarray, rows: np.ndarray) -> np.ndarray:
            exponent = r * pulls[rows] - self.action.potential(r * r, np.square(r * r))
            return exponent + xlogy(self.components - 1, r) + self._log_sphere(pulls[rows] * r)

        c = self._envelope(pulls)
        return log_density, pulls / (2 * c) + np.sqrt((unimodal.DEPTH + 2 * self.components) / c)

    def _log_normaliser(self, pulls: np.ndarray) -> np.ndarray:
        log_density, longest = self._radial(pulls[:, None])
        low, high, _ = unimodal.bulk(log_density, longest)
        r = low + (high - low) * (NODES + 1) / 2
        return logsumexp(log_density(r, np.arange(len(r))), 1, (high - low) / 2 * WEIGHTS)

    def _place(self, pull: Tensor) -> tuple[Tensor, Tensor]:
        length = pull.abs() if self.components == 1 else pull.square().sum(1, keepdim=True).sqrt_()
        place = length.add_(1).log_().div_(self.spacing).ravel()
        place.nan_to_num_(self.knots).clamp_(max=self.knots)
        cell = place.floor()
        return cell.int(), place.sub_(cell)

    def log_prob(self, pull: Tensor, v: Tensor) -> Tensor:
        """The log density of arrays of shape (site, component, sample), summed over the sites."""
        pull, v = pull.double(), v.double()
        cell, rest = self._place(pull)
        cubic, *lower = (row.index_select(0, cell) for row in self._cubics)
        for coefficient in lower:
            cubic = coefficient.addcmul_(cubic, rest)
        squares = v.square().sum(1)
        potential = self.action.potential(squares.sum(0), squares.square_().sum(0))
        return pull.mul_(v).sum((0, 1)) - potential - cubic.view_as(squares).sum(0)

    def draw(self, pull: Tensor, rng: torch.Generator) -> Tensor:
        """Draws by rejection from the Gaussian envelope, which is quick unless the well is deep."""
        c = self._stiffness.index_select(0, self._place(pull)[0])
        pulls = pull.transpose(0, 1).flatten(1)
        means, widths = pulls / (2 * c), (2 * c).rsqrt_()
        _, quadratic, quartic = self.action
        touching = (c - quadratic) / (2 * quartic) if quartic else c
        drawn, pending = means, None
        for _ in range(MOST_PROPOSALS):
            v = torch.randn(means.shape, generator=rng, device=rng.device).mul_(widths).add_(means)
            chance = v.square().sum(0).sub_(touching).square_().mul_(-quartic).exp_()
            rejected = (chance < torch.rand(chance.shape, generator=rng, device=rng.device)).nonzero()[:, 0]
            if pending is None:
                drawn, pending = v, rejected
            else:
                drawn.index_copy_(1, pending, v)
                pending = pending[rejected]
            if not len(pending):
                break
            means, widths, touching = (each.index_select(-1, rejected) for each in (means, widths, touching))
        else:
            assert pending is not None
            stream = np.random.default_rng(draw_seed(rng))
            for part in pending.split(POLAR_DRAWS_AT_ONCE):
                vectors = self._draw_polar(pulls[:, part].T.double().cpu().numpy(), stream)
                drawn[:, part] = torch.from_numpy(vectors.T).to(drawn)
        return drawn.view(self.components, len(pull), -1).transpose(0, 1)

    def _draw_polar(self, pulls: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draws each vector's length, then its angle to its row of `pulls`. Deep wells do not slow this."""
        strength = np.linalg.norm(pulls, axis=1, keepdims=True)
        along = np.where(strength > 0, pulls / np.maximum(strength, 1e-300), np.eye(1, self.components))
        r = unimodal.draw(*self._radial(strength), rng)
        z = strength * r
        if self.components == 1:
            return np.where(rng.random(z.shape) < expit(2 * z), r, -r) * along

        def log_density(angle: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return xlogy(self.components - 2, np.sin(angle)) - 2 * z[rows] * np.sin(angle / 2) ** 2

        angle = unimodal.draw(log_density, np.full_like(z, math.pi), rng)
        across = rng.standard_normal(pulls.shape)
        across -= along * (across * along).sum(1, keepdims=True)
        across /= np.linalg.norm(across, axis=1, keepdims=True)
        return r * (np.cos(angle) * along + np.sin(angle) * across)

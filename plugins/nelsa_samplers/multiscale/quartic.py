"""The distribution proportional to exp(pull . v - quadratic v^2 - quartic v^4), for a real vector v."""

import math
from typing import NamedTuple

import numpy as np
import scipy
import torch
from scipy.special import expit, ive, logsumexp, roots_legendre, xlogy
from torch import Tensor

from nelsa import FieldAction, InputError
from nelsa.lanes import Noise
from nelsa.toolkit import draw_seed
from nelsa_samplers.multiscale import unimodal

FEWEST_KNOTS, MOST_KNOTS = 512, 2**14
# SciPy's Bessel functions give NaN beyond about 1e9.
LARGEST_BESSEL_ARGUMENT = 1e8
# A site that rejects this many proposals from the envelope is drawn in polar coordinates instead.
MOST_PROPOSALS = 64
POLAR_DRAWS_AT_ONCE = 4096
NODES, WEIGHTS = roots_legendre(64)


class QuarticTables(NamedTuple):
    """Draws and scores arrays of shape (site, component, sample), from what `QuarticSite` has tabulated."""

    #: One row: knots per unit, their count, the quadratic and quartic couplings, and 1 / (2 quartic) or 0.
    numbers: Tensor
    #: For each cell between knots, the cubic of the log normaliser, and the stiffness of the envelope.
    tables: Tensor

    def _place(self, pull: Tensor) -> tuple[Tensor, Tensor]:
        per_spacing, knots = self.numbers[0].to(pull.dtype)[:2]
        length = pull.abs() if pull.shape[1] == 1 else pull.square().sum(1, keepdim=True).sqrt()
        place = (length + 1).log() * per_spacing
        place = torch.where(place < knots, place, knots)
        cell = place.floor()
        return cell.to(torch.int32), place - cell

    def log_prob(self, pull: Tensor, v: Tensor) -> Tensor:
        """Summed over the sites."""
        pull, v = pull.double(), v.double()
        cell, rest = self._place(pull)
        cubic = self.tables[0][cell]
        for power in (1, 2, 3):
            cubic = cubic * rest + self.tables[power][cell]
        squares = v.square().sum(1)
        potential = FieldAction(0, *self.numbers[0, 2:4]).potential(squares, squares.square())
        return ((pull * v).sum(1) - potential - cubic[:, 0]).sum(0)

    def draw(self, pull: Tensor, noise: Noise) -> Tensor:
        """By rejection from a Gaussian envelope. In a deep well that may fail, and give NaN."""
        c = self.tables[4][self._place(pull)[0]].float()
        quadratic, quartic, per_slope = self.numbers[0, 2:].float()
        means, widths, touching = pull / (2 * c), (2 * c).rsqrt(), (c - quadratic) * per_slope

        def propose() -> tuple[Tensor, Tensor]:
            v = means + widths * noise.normal(*pull.shape)
            chance = (-quartic * (v.square().sum(1, keepdim=True) - touching).square()).exp()
            return v, ~(chance < noise.uniform(*chance.shape))

        return noise.accepted(propose, MOST_PROPOSALS)


class QuarticSite:
    """Tabulates over ln(1 + |pull|), for pulls up to `strongest`. Beyond that, results are NaN."""

    def __init__(self, action: FieldAction, components: int, strongest: float) -> None:
        self.action, self.components, self.strongest = action, components, strongest

    def tabulated(self) -> QuarticTables:
        span, (_, quadratic, quartic) = math.log1p(self.strongest), self.action
        # The spline's error grows as pull * spacing^4. This keeps it below 1e-5 at typical pulls.
        knots = int(np.clip(3 * span * self.strongest**0.25, FEWEST_KNOTS, MOST_KNOTS))
        pulls = np.expm1(span / knots * np.arange(knots + 1))
        with np.errstate(all="ignore"):
            log_normalisers = self._log_normaliser(pulls)
        if not np.isfinite(log_normalisers).all():
            raise InputError(
                "At these couplings the field lies in a well too narrow for floating-point numbers. "
                "Raise the quartic coupling, or make the mass term less negative."
            )
        cubics = scipy.interpolate.CubicSpline(np.arange(knots + 1), log_normalisers).c
        # Each cell between two knots has one envelope.
        tables = np.vstack([cubics, self._envelope((pulls[1:] + pulls[:-1]) / 2)])
        numbers = np.array([[knots / span, knots, quadratic, quartic, 0.5 / quartic if quartic else 0]])
        padded = np.append(tables, np.full((5, 1), np.nan), 1)
        return QuarticTables(torch.from_numpy(numbers), torch.from_numpy(padded))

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

    def redraw_failures(self, pull: Tensor, v: Tensor, rng: torch.Generator) -> None:
        """Replaces the vectors that `QuarticTables.draw` left as NaN."""
        pull, v, stream = pull.transpose(1, 2), v.transpose(1, 2), np.random.default_rng(draw_seed(rng))
        failed = v[..., 0].isnan() & (pull.square().sum(2) < self.strongest**2)
        for part in failed.nonzero().split(POLAR_DRAWS_AT_ONCE):
            places = part.unbind(1)
            v[places] = torch.from_numpy(self._draw_polar(pull[places].double().cpu().numpy(), stream)).to(v)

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

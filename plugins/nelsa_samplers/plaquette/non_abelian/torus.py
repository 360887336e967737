"""The density of SU(N) links on a torus, and draws from it."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from nelsa import InputError, SpecialUnitary
from nelsa.toolkit import compiled, draw_seed
from nelsa_samplers.plaquette.non_abelian.groups import SU2, SU3, write
from nelsa_samplers.plaquette.non_abelian.holonomies import draw_holonomies
from nelsa_samplers.plaquette.non_abelian.links import fill_links, trace_from
from nelsa_samplers.plaquette.non_abelian.weight import (
    Characters,
    Envelope,
    closure_at,
    closures_at,
    draw_plaquette,
)

# The relative variance of the weights that the closing plaquettes are to reach.
VARIANCE = 1e-3
# Their rejection may redraw so many plaquettes for a sample. Without it the ESS is still 0.6 or more.
MOST_REDRAWN = 2**13


def largest_beta(N: int, volume: int) -> float:
    """Beyond it the characters are too many, or a sample takes over 2e5 tries at the holonomies."""
    return 1e4 if N == 2 else min(2e3, 100 * volume**0.4)


class Torus:
    """Most plaquettes are drawn freely. The `closing` ones and the holonomies complete them to a torus.

    They follow their exact distribution, given the product W of the free ones. So q = prod p(P) / R(W),
    where R is the `Characters.closure` of the closing plaquettes, and the weight is proportional to R(W).
    """

    def __init__(self, extents: tuple[int, ...], N: int, beta: float) -> None:
        self.extents, self.volume, self.N, self.beta = extents, math.prod(extents), N, beta
        if not 0 <= beta <= (largest := largest_beta(N, self.volume)):
            raise InputError(
                f"For SU({N}) with the shape {list(extents)}, 'plaquette' takes beta from 0 to "
                f"{math.floor(largest):,}, not {beta:g}. Use 'heat-bath', or 'sequential' for ln Z."
            )
        self.unit, self.envelope = SU2() if N == 2 else SU3(), Envelope.of(N, beta)
        self.characters = characters = Characters(N, beta)
        rounds = characters.closure_peak(1) / characters.closure_peak(self.volume)
        self.closing = 1
        while self.closing < self.volume - 1 and characters.closure_variance(self.closing) > VARIANCE:
            self.closing += 1
            if self.closing * rounds > MOST_REDRAWN:
                self.closing = 1
                break
        self._of_last, self._of_closing = characters.closure(1), characters.closure(self.closing)
        #: Roughly the time of a sample, in draws of a plaquette.
        self.work = 4 * self.volume + (self.closing - 1) * rounds + 2 * self._tries()

    def _tries(self) -> float:
        """Roughly how many pairs of holonomies a sample takes."""
        characters, stiffness = self.characters, self.beta / self.N
        plain = math.exp(self.beta - characters.log_norm) / characters.closure_peak(self.volume)
        # The rotation gains with the gaps between the eigenvalues of the product, which diffuse apart.
        gain = 1 + 1 / (2.5 / (1e-9 + stiffness) + 2 / self.volume)
        return plain / gain ** math.comb(self.N, 2)

    def draw(self, n: int, rng: torch.Generator) -> Tensor:
        source, entries = np.random.default_rng(draw_seed(rng)), self.N**2
        plaquettes, products = np.empty((n, self.volume, entries), complex), np.empty((n, entries), complex)
        peak = self.characters.closure_peak(1)
        _draw_plaquettes(
            self.unit, self.N, self.envelope, self.closing, self._of_last, peak, source, plaquettes, products
        )
        pairs = draw_holonomies(self.unit, products, self.beta, source)
        u = np.empty((n, 2, *self.extents, entries), np.complex64)
        fill_links(self.unit, plaquettes, products, pairs, source, u)
        return SpecialUnitary.from_matrices(torch.from_numpy(u).unflatten(-1, (self.N, -1))).to(rng.device)

    def log_prob(self, x: Tensor, lattice: Any) -> Tensor:
        loops = trace_from(lattice.space.matrices(x.detach()), self.closing).cpu().numpy()
        closures = torch.from_numpy(closures_at(self._of_closing, self.N, loops)).to(x.device)
        free = self.beta * lattice.traces(x).sum(0) - self.volume * self.characters.log_norm
        return free - closures.log()


torus = lru_cache(16)(Torus)


@compiled
def _draw_plaquettes(
    unit: Any,
    N: int,
    envelope: Envelope,
    closing: int,
    closure: np.ndarray,
    peak: float,
    rng: Generator,
    plaquettes: np.ndarray,
    products: np.ndarray,
) -> None:
    """Fills in all plaquettes but number 0, and their product.

    The closing ones are drawn again until the product passes a test on the `closure` of that last plaquette.
    """
    for sample in range(len(plaquettes)):
        free, end = unit, plaquettes.shape[1]
        while True:
            product = free
            for number in range(end - 1, 0, -1):
                plaquette = draw_plaquette(unit, envelope, rng)
                write(plaquette, plaquettes[sample, number])
                product = plaquette.times(product)
                if number == closing:
                    free, end = product, closing
            if closing == 1 or rng.random() * peak < closure_at(closure, N, product.trace()):
                break
        write(product, products[sample])

"""Stout smearing as a gauge-equivariant layer with a known Jacobian.

Each link in turn becomes exp(Q) U. Here Q = sum_a Re tr(T_a W) T_a, and W is U times its staples, times rho.
In the algebra, the Jacobian is 1 + (1 - exp(-ad Q)) / ad Q . M, with M_ab = Re tr(T_a T_b W).
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import NonAbelianField
from nelsa.lanes import Symbols, Value, Variable, loop
from nelsa.toolkit import Fold, LinkLayout, Program, Rule, Tile
from nelsa_samplers.chains.stencil import in_order
from nelsa_samplers.staples import staple

#: The limit of rho times the number of staples. It keeps the map invertible, and the remainder of the series
#: in ad Q after this order below the rounding of a float32.
STRONGEST, ORDER = 0.12, 4


@cache
def generators(N: int) -> np.ndarray:
    """Traceless anti-Hermitian matrices that are orthonormal under Re tr(A^H B)."""
    unit, found = np.eye(N), []
    for i, k in itertools.combinations(range(N), 2):
        corner = np.outer(unit[i], unit[k])
        found += [corner - corner.T, 1j * (corner + corner.T)]
    found += [1j * np.diag(unit[:k].sum(0) - k * unit[k]) for k in range(1, N)]
    return np.array([each / np.linalg.norm(each) for each in found])


@cache
def _tables(N: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coefficients of Q and of M in the numbers of W, and those of ad Q in the components of Q."""
    t = generators(N)
    products = t[:, None] @ t

    def traced(m: np.ndarray) -> np.ndarray:
        return np.stack([m.mT.real, -m.mT.imag], -1).reshape(*m.shape[:-2], -1)

    commutators = np.einsum("aij,cbij->abc", t.conj(), products - products.swapaxes(0, 1)).real
    return traced(t), traced(products), commutators


def smeared(lattice: NonAbelianField, x: Tensor, rho: Tensor) -> tuple[Tensor, Tensor]:
    """The layer and ln det of its Jacobian, in torch, which can differentiate both."""
    space, links = lattice.space, lattice.links
    u, log_det = space.matrices(x.double()).flatten(1, -3), x.new_zeros(len(x), dtype=torch.float64)
    of_q, of_m, of_ad, basis = (
        torch.tensor(each, device=x.device) for each in (*_tables(lattice.N), generators(lattice.N))
    )
    upper = (torch.arange(links.staples.shape[1], device=x.device) % 2 == 0)[:, None, None]
    for active in links.checkerboards:
        staples = staple(u[:, links.staples[active]].unbind(3), upper).sum(2)
        w = rho * torch.view_as_real(u[:, active] @ staples).flatten(2)
        q = w @ of_q.T
        series = m = torch.einsum("abk,...k->...ab", of_m, w)
        ad = torch.einsum("abc,...c->...ab", of_ad, q)
        for order in range(ORDER + 1, 1, -1):
            series = m - ad @ series / order
        log_det = log_det + (series + torch.eye(len(basis), device=x.device)).logdet().sum(1)
        turn = torch.linalg.matrix_exp(torch.einsum("...a,aij->...ij", q.to(u.dtype), basis))
        u = u.index_copy(1, torch.tensor(active, device=x.device), turn @ u[:, active])
    return space.from_matrices(u).reshape(x.shape), log_det


@dataclass(frozen=True)
class SmearingRule(Rule):
    """The same layer in lanes. A tile's step is rho, and it counts ln det in place of accepted moves."""

    layout: LinkLayout
    dimensions: int

    def move(self, tile: Tile) -> None:
        (order, places, ones, turns, coupling), layout = tile.tables, self.layout
        log_det, change = (Variable(tile.filled(0.0).to(np.float64)) for _ in range(2))
        for slot in in_order(tile):
            count = 2 * self.dimensions - 2
            staples = layout.staple_sum(tile, slot, count, places, ones, turns, order.shape[0])
            old = layout.read(tile, slot)
            w = (old @ staples) * tile.step
            w = w.completed() if layout.N == 2 else w
            new = ((w.algebra() * -1.0).exp() @ old).unitarised()
            layout.write(tile, slot, new)
            change.value += ((old - new) @ staples).trace().re
            log_det.value += _log_det(_jacobian_excess(w.numbers(), layout.N))
        tile.add((change.value * coupling[0]).to(np.float32))
        tile.accepted.value += log_det.value.to(np.float32)


def smearing_program(lattice: NonAbelianField, coupling: float) -> Program:
    """It reports the change of the action with this plaquette coupling."""
    links, fold = lattice.links, Fold(lattice.links, 1)
    places, closed = fold.staple_tables(links, 1)
    order, ones = np.concatenate(links.checkerboards).astype(np.int32), np.ones(len(closed), np.float32)
    tables = order, places, ones, fold.turns(1), np.array([coupling / lattice.N], np.float32)
    return Program(SmearingRule(LinkLayout(lattice.N, 1, False), links.dimensions), tables)


def _combined(coefficients: Iterable[float], values: list[Value]) -> Any:
    """None stands for zero, which then costs no instruction."""
    terms = [value * float(c) for c, value in zip(coefficients, values, strict=True) if abs(c) > 1e-9]
    return reduce(add, terms) if terms else None


def _jacobian_excess(w: list[Value], N: int) -> list[list[Value]]:
    """The Jacobian less the unit matrix, in whose sum with 1 a float32 would lose most digits."""
    of_q, of_m, of_ad = _tables(N)
    q, columns = [_combined(row, w) for row in of_q], []
    ad = [[_combined(entry, q) for entry in row] for row in of_ad]
    for coefficients in of_m.swapaxes(0, 1):
        first = [_combined(entry, w) for entry in coefficients]
        series = [Variable(each) for each in first]
        # A loop of the kernel, and not of Python, keeps the code short enough for the instruction cache.
        for step in loop(ORDER):
            factor, old = -1 / (ORDER + 1 - step).to(np.float32), [each.value for each in series]
            for entry, own, row in zip(series, first, ad, strict=True):
                products = (a * b for a, b in zip(row, old, strict=True) if a is not None)
                entry.value = own + reduce(add, products) * factor
        columns.append([each.value for each in series])
    return columns


def _log_det(excess: list[list[Value]]) -> Value:
    """Of 1 + `excess`, by elimination. It is so near the unit matrix that no rows need to be exchanged."""
    total = None
    while excess:
        (pivot, *top), *rows = excess
        total = pivot if total is None else total + pivot + total * pivot
        inverse = 1 / (1 + pivot)
        top = [each * inverse for each in top]
        excess = [[each - left * above for each, above in zip(row, top, strict=True)] for left, *row in rows]
    return Symbols([total]).log1p().item()

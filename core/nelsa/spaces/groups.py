"""Matrices of the groups SU(2) and SU(3)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nelsa.runtime.errors import InputError
from nelsa.spaces.manifolds import Manifold
from nelsa.spaces.space import Picture


class SpecialUnitary(Manifold):
    """An SU(N) matrix on each site, as real numbers (row, column, real or imaginary part).

    The measure is the Haar measure, normalised to 1. Lengths are those of the 2 N^2 numbers.
    """

    log_volume = 0.0

    def __init__(self, sites: Sequence[int], N: int) -> None:
        if N not in (2, 3):
            raise InputError(f"The groups are SU(2) and SU(3), not SU({N}). Choose N = 2 or 3.")
        super().__init__(sites, (N, N, 2))
        self.N = N
        self.description = f"SU({N}) matrices, with the axes (row, column, real or imaginary part) last"

    @staticmethod
    def matrices(x: Tensor) -> Tensor:
        """As complex numbers, without the last axis."""
        return torch.view_as_complex(x.clone() if x.storage_offset() % 2 else x.contiguous())

    @staticmethod
    def from_matrices(u: Tensor) -> Tensor:
        return torch.view_as_real(u.resolve_conj())

    @staticmethod
    def algebra(m: Tensor) -> Tensor:
        """The traceless anti-Hermitian part of complex matrices."""
        part = (m - m.mH) / 2
        return part - part.diagonal(0, -2, -1).mean(-1, keepdim=True).expand(m.shape[:-1]).diag_embed()

    def random(self, n: int, rng: torch.Generator) -> Tensor:
        return self.canonical(torch.randn(n, *self.shape, generator=rng, device=rng.device).double()).float()

    def ordered(self) -> Tensor:
        return self.from_matrices(torch.eye(self.N, dtype=torch.complex64)).expand(1, *self.shape).clone()

    def canonical(self, x: Tensor) -> Tensor:
        """Makes the leading rows orthonormal. They determine the last one."""
        # With the matrices' axes first, each operation runs over long rows.
        rows = self.matrices(x).movedim((-2, -1), (0, 1))[:-1].contiguous()
        first = _normalised(rows[0])
        if self.N == 2:
            rows = torch.stack([first, torch.stack([-first[1], first[0]]).conj()])
        else:
            second = _normalised(rows[1] - (first.conj() * rows[1]).sum(0) * first)
            last = [first[k - 2] * second[k - 1] - first[k - 1] * second[k - 2] for k in range(3)]
            rows = torch.stack([first, second, torch.stack(last).conj()])
        return self.from_matrices(rows.movedim((0, 1), (-2, -1)).contiguous())

    def tangent(self, x: Tensor, v: Tensor) -> Tensor:
        u = self.matrices(x)
        return self.from_matrices(self.algebra(self.matrices(v) @ u.mH) @ u)

    def geodesic(self, x: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        u, velocity = self.matrices(x), self.matrices(v)
        turn = torch.linalg.matrix_exp(self.algebra(velocity @ u.mH))
        return self.from_matrices(turn @ u), self.from_matrices(turn @ velocity)

    def picture(self, x: Tensor) -> Picture:
        return Picture(x[..., 0].diagonal(0, -2, -1).mean(-1), "cividis", (-1.0, 1.0), "Re tr / N")


def _normalised(row: Tensor) -> Tensor:
    return row * (row.real.square() + row.imag.square()).sum(0).rsqrt()

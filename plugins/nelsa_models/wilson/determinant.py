"""ln|det D| and fermionic observables of a batch of links. The work is done in float64, on the CPU."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from nelsa import Named, lanes
from nelsa_models.wilson import sweeps

# How far solutions may grow before they are normalised again. Rounding errors grow as much.
LARGEST_GROWTH = 1e4
SHARED_BYTES = 2**26


def log_abs_det(links: Tensor, kappa: float) -> Tensor:
    if links.requires_grad and torch.is_grad_enabled():
        return _Differentiable.apply(links, kappa)
    return _evaluate(links, kappa, sweeps.DETERMINANT)[0][:, 0]


def observables(links: Tensor, kappa: float) -> Named:
    scalars, _, correlator = _evaluate(links, kappa, sweeps.OBSERVABLES)
    t = torch.arange(links.shape[2] // 2 + 1)
    return {
        "condensate": scalars[:, 2] / links[0, 0].numel(),
        "sign": scalars[:, 1],
        "pion_correlator": (correlator[:, t] + correlator[:, -t]) / (2 * links.shape[3]),
    }


def working_bytes(time: int, space: int) -> int:
    """An upper bound on the memory that the gradient of one configuration needs."""
    return 16 * 20 * (time + 2) * space**2


def _evaluate(links: Tensor, kappa: float, depth: int) -> list[Tensor]:
    growth = max(1 + 1 / (2 * kappa), 2 * kappa / (1 - 2 * kappa))
    stretch = max(1, int(math.log(LARGEST_GROWTH) / math.log(growth)))
    angles, (n, _, time, size) = np.ascontiguousarray(links.detach().cpu().numpy(), float), links.shape
    gradient = np.zeros((n, 2, time * (depth > sweeps.DETERMINANT), size))
    results = np.zeros((n, 3)), gradient, np.zeros((n, time))
    # Each thread needs its own buffers, so a large lattice is left to one.
    products = n * 100 * time * size**2 * (working_bytes(time, size) < SHARED_BYTES)
    jobs = [
        (
            *(each[rows] for each in (angles, *results)),
            kappa,
            stretch,
            *sweeps.buffers(time, size, stretch, depth),
        )
        for rows in lanes.shares(n, products)
    ]
    lanes.run_parallel(lanes.kernel(sweeps.evaluate, depth), jobs)
    return [torch.from_numpy(each).to(links.device) for each in results]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, links: Tensor, kappa: float) -> Tensor:
        scalars, ctx.gradient, _ = _evaluate(links, kappa, sweeps.GRADIENT)
        return scalars[:, 0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream.view(-1, 1, 1, 1) * ctx.gradient, None

"""Converts between links and the gauge-invariant variables: plaquette fluxes, and two Polyakov phases.

Fluxes are (site, sample), from -pi to pi, and add up to whole turns. Phases are (direction, sample). With
V - 1 fluxes, the phases, and V - 1 gauge angles, the map to the links keeps volumes.
"""

import math

import torch
from torch import Tensor

from nelsa.toolkit import wrap


def phases_of(links: Tensor, fluxes: Tensor) -> Tensor:
    """Each direction's Polyakov angle, followed continuously across the lattice and averaged."""
    time, space = links.shape[2:]
    grid = fluxes.view(time, space, -1)
    ahead_in_time, ahead_in_space = (torch.arange(n - 1, -1, -1).to(grid) / n for n in (time, space))
    first = links[:, 0, :, 0].sum(1) - ahead_in_space @ grid.sum(0)
    return torch.stack([first, links[:, 1, 0].sum(1) + ahead_in_time @ grid.sum(1)])


def links_from(fluxes: Tensor, phases: Tensor, extents: tuple[int, ...], rng: torch.Generator) -> Tensor:
    """Links with these variables, in a random gauge."""
    grid = fluxes.double().view(*extents, -1)
    time, space = links = grid.new_zeros(2, *grid.shape)
    space[1:, -1] = grid[:-1].sum(1).cumsum(0)
    time[:, 1:] = -grid[:, :-1].cumsum(1)
    missing = phases - phases_of(links.movedim(-1, 0), grid)
    time[0] += missing[0]
    space[:, 0] += missing[1]
    gauge = math.tau * torch.rand(grid.shape, generator=rng, device=rng.device)
    links += gauge.double()
    time -= gauge.roll(-1, 0)
    space -= gauge.roll(-1, 1)
    return wrap(links).float().movedim(-1, 0)

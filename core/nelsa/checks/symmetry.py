"""Checks that rest on the exact symmetries of the action."""

import math

import numpy as np
import torch

from nelsa.checks.visited import ACTION, quantities
from nelsa.interfaces.estimator import Chunk, Probe
from nelsa.interfaces.lattice import Target
from nelsa.statistics.autocorrelation import integrated_time

LARGEST_CHANGE_IN_ERRORS = 5.5
FEWEST_EFFECTIVE_SAMPLES = 100


def _differs(one: np.ndarray, other: np.ndarray) -> bool:
    """By more than the rounding of float32 configurations."""
    return bool((abs(one - other) > 1e-4 * (abs(one).max(0) + 1e-2)).any())


@torch.no_grad()
def symmetry_breaking(target: Target, device: torch.device | str = "cpu") -> set[str]:
    """The `quantities` that a symmetry of the target changes, as the spin flip does the magnetisation.

    A chain that stays in one of several equivalent phases gets these wrong, and all others right.
    """
    lattice, found = target.lattice.lightened(), set[str]()
    target = Target(lattice, target.at)
    x = lattice.space.random(4, torch.Generator().manual_seed(0)).to(device)
    before = quantities(Chunk.of(target, x), target)
    for symmetry in lattice.symmetries():
        after = quantities(Chunk.of(target, symmetry.apply(x)), target)
        if np.allclose(before[ACTION], after[ACTION], rtol=1e-6, atol=1e-5 * lattice.space.size**0.5):
            found |= {name for name in before if _differs(before[name], after[name])}
            found |= lattice.own.changed_by(symmetry.name)
    return found - {ACTION}


def keeps_action(probe: Probe, target: Target) -> bool:
    """Whether the probe's symmetry is exact at the target's couplings."""
    if probe.sources is None:
        return False
    before, after = (target.lattice.action(each.terms, target.at) for each in (probe.sources, probe.images))
    return torch.allclose(before, after, rtol=1e-6, atol=1e-5 * math.sqrt(target.lattice.space.size))


def asymmetric_means(probe: Probe, target: Target) -> list[str]:
    """The means that an exact symmetry changes, which it would not if the samples had all its phases."""
    assert probe.sources is not None
    w, before = probe.sources.log_weight(target).softmax(0).numpy(), probe.sources.averaged(target)
    if np.square(w).sum() * FEWEST_EFFECTIVE_SAMPLES > 1:
        return []
    found = []
    for name, after in probe.images.averaged(target).items():
        change = (after - before[name]).numpy().reshape(len(w), -1)
        slack = 1e-4 * after.abs().max().item()
        if (abs(w @ change) > slack).any():
            scatter = w[:, None] * (change - w @ change)
            error = np.sqrt(2 * integrated_time(scatter) * np.square(scatter).sum(0))
            found += [name] * bool((abs(w @ change) > LARGEST_CHANGE_IN_ERRORS * error + slack).any())
    return found

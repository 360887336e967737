"""The Wilson flow of SU(N) links in four dimensions, and what is measured along it (arXiv:1006.4518)."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import Named
from nelsa.toolkit import LinkTiles

# The integrator is stable up to a step of 0.157. The energy is measured after every second one.
LONGEST_STEP, STEPS_PER_ENERGY = 0.125, 2
#: Luscher's third-order Runge-Kutta scheme, as stages of `LinkTiles.integrate` for a step of 1.
STAGES = np.array([[0, 1, 1 / 4], [-17 / 32, 1, 8 / 9], [-32 / 27, 1, 3 / 4]])


class WilsonFlow:
    def __init__(self, time: float) -> None:
        count = math.ceil(time / (LONGEST_STEP * STEPS_PER_ENERGY) - 1e-9)
        #: The flow times at which the energy is measured.
        self.times = np.linspace(0, time, count + 1)
        self.step = time / count / STEPS_PER_ENERGY
        self.stages = np.tile(STAGES * [1, self.step, 1], (STEPS_PER_ENERGY, 1))[..., None]

    def measure(self, tiles: LinkTiles, x: Tensor) -> Named:
        """The clover energy density at each of the `times`, and the charges at the last."""
        links = tiles.tiled(x)
        velocity, energies = torch.zeros_like(links), []
        strengths = tiles.strengths(np.full(tiles.links.plaquette_count, tiles.layout.N))
        for time in self.times:
            if time:
                tiles.integrate(links, velocity, strengths, self.stages)
            clovers = tiles.clovers(links)
            energies.append(tiles.overlaps(clovers, clovers) / tiles.links.volume)
        found = {
            "charge": _charge(tiles, tiles.improved(links, clovers)),
            "clover_charge": _charge(tiles, clovers),
            "flowed_energy": torch.stack(energies, 1),
        }
        return {name: value[: len(x)].to(x.device) for name, value in found.items()}

    def scale(self, energies: np.ndarray, N: int) -> np.ndarray:
        """t0, at which t^2 E first reaches 0.3 for SU(3), or the same coupling for SU(2); else NaN."""
        excess = self.times**2 * energies - 0.1125 * (N * N - 1) / N
        after = np.maximum(1, (excess > 0).argmax(-1, keepdims=True))
        low, high = (np.take_along_axis(excess, each, -1)[..., 0] for each in (after - 1, after))
        return np.where(high > 0, self.times[after[..., 0]] - self.times[1] * high / (high - low), np.nan)


def _charge(tiles: LinkTiles, strength: Tensor) -> Tensor:
    """The planes 01, 02 and 03 come first, and their duals follow in reverse."""
    sites = tiles.fold.inner.volume
    a, b, c = (tiles.overlaps(strength, strength, sites, (k * sites, (5 - k) * sites)) for k in range(3))
    return (a - b + c) / math.tau**2

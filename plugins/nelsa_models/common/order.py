"""The order parameter, the correlator and the correlation length, at the ordering wavevectors."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa import Couplings, Geometry, Means, Named
from nelsa.lanes import row_major
from nelsa.toolkit import resident
from nelsa_models.common import wavevectors
from nelsa_models.common.clusters import Clusters
from nelsa_models.common.correlators import effective_mass, slice_correlator
from nelsa_models.common.counting import count
from nelsa_models.common.settings import EXCHANGES
from nelsa_models.common.wavevectors import Peak

#: The stored structure factor over V, at the lowest momentum away from the ordering wavevectors.
NEARBY = "structure_nearby"


def moments(size: Tensor, name: str) -> Named:
    """What is averaged of an order parameter of this size."""
    return {f"abs_{name}": size, f"{name}2": size.square(), f"{name}4": size.square().square()}


def fluctuations(means: Means, name: str, factor: float) -> tuple[np.ndarray, ...]:
    """From its `moments`: the mean size, the mean square, the susceptibility and Binder's cumulant."""
    size, square, fourth = means[f"abs_{name}"], means[f"{name}2"], means[f"{name}4"]
    return size, square, factor * (square - size**2), 1 - fourth / (3 * square**2)


def magnetic_observables(means: Means, factor: float) -> Means:
    names = "abs_magnetization", "magnetization_squared", "susceptibility", "binder"
    return {"magnetization": means["m"], **dict(zip(names, fluctuations(means, "m", factor), strict=True))}


class Order:
    """Multiplies the spins by each pattern of order, and sums them over each slice across one periodic axis.

    Sums have the shape (slice, site of a cell, pattern, component, sample).
    """

    def __init__(
        self,
        geometry: Geometry,
        at: Couplings,
        named: list[list[float]] | None = None,
        occupied: np.ndarray | None = None,
        correlator: bool = False,
    ) -> None:
        couplings = [bond.strength * at[EXCHANGES[bond.shell]] for bond in geometry.pattern]
        peaks = (
            wavevectors.named(geometry, couplings, named)
            if named
            else wavevectors.favoured(geometry, couplings)
        )
        self.geometry, self.occupied, self.peaks = geometry, occupied, peaks or [Peak.uniform(geometry)]
        #: Whether the order parameter is the magnetisation.
        self.uniform = len(self.peaks) == 1 and self.peaks[0].is_uniform
        periodic = 1 in geometry.boundaries
        self.axis = geometry.boundaries.index(1) if periodic else 0
        self.period, self.has_correlator = geometry.extents[self.axis], correlator and periodic
        self.has_length = bool(peaks) and periodic and self.period > 1

    @property
    def wavevectors(self) -> np.ndarray:
        return np.array([peak.wavevector for peak in self.peaks])

    def matches(self, other: Order | None) -> bool:
        """Whether both measure the same."""
        if other is None or (self.has_correlator, self.has_length) != (
            other.has_correlator,
            other.has_length,
        ):
            return False
        return self._weights.shape == other._weights.shape and np.allclose(self._weights, other._weights)

    def _sliced(self, values: Tensor) -> Tensor:
        """From (any, *sites) to (any, earlier axes, slice, later axes, site of a cell)."""
        earlier = math.prod(self.geometry.extents[: self.axis])
        return values.reshape(len(values), earlier, self.period, -1, self.geometry.cell_size)

    @cached_property
    def _patterns_of_peaks(self) -> list[int]:
        return [len(peak.patterns(self.geometry)) for peak in self.peaks]

    @cached_property
    def _weights(self) -> np.ndarray:
        patterns = np.vstack([peak.patterns(self.geometry) for peak in self.peaks])
        return (patterns * (1 if self.occupied is None else self.occupied)).astype(np.float32)

    @cached_property
    def _lowest_wave(self) -> np.ndarray:
        assert self.geometry.cell is not None
        places = np.add.outer(np.arange(self.period), self.geometry.cell.sites[:, self.axis]).ravel()
        return np.stack([wave(math.tau * places / self.period) for wave in (np.cos, np.sin)])

    def sums(self, components: Iterable[Tensor]) -> Tensor:
        """From each component of the spins, as (sample, *sites). Whole numbers must lie from -1 to 1."""
        return torch.stack([self._sums(self._sliced(each)) for each in components], 3)

    def _sums(self, values: Tensor) -> Tensor:
        by_site, plain = values.movedim(0, -1), self.uniform and self.occupied is None
        if plain and values.is_floating_point():
            return by_site.sum((0, 2)).double()[:, :, None]
        if plain:
            return count(row_major(values.flatten(1).T).view(by_site.shape), 2).sum(0)[:, :, None]
        real = values if values.is_floating_point() else values.float()
        weights = self._sliced(resident(self._weights, values.device)).to(real.dtype)
        return torch.einsum("pasbc,nasbc->scpn", weights, real).double()

    def measure(self, sums: Tensor, is_magnetization: bool) -> Named:
        """If the `uniform` order parameter `is_magnetization`, it is not stored a second time."""
        volume, found = self.geometry.volume, {}
        if not (self.uniform and is_magnetization):
            squares = (sums.sum((0, 1)) / volume).square().sum(1)
            found["order_squared"] = squares.sum(0)
            if len(self.peaks) > 1:
                found["order_peak"] = torch.stack(
                    [each.sum(0) for each in squares.split(self._patterns_of_peaks)], 1
                )
        if self.has_correlator:
            found["correlator"] = slice_correlator(sums.sum(1).flatten(1, 2)) / volume
        # With one site in a cell, the correlator holds this too.
        if self.has_length and not (self.has_correlator and self.geometry.cell_size == 1):
            waves = resident(self._lowest_wave, sums.device) @ sums.flatten(0, 1).flatten(1) / volume
            found[NEARBY] = waves.view(-1, sums.shape[-1]).square().sum(0)
        return found

    def averaged_over_clusters(self, clusters: Clusters) -> Means:
        """The squares that `averaged` may give, as means over the states of the clusters."""
        count, volume = len(self._weights), self.geometry.volume
        patterns = self._weights.reshape(count, volume)
        _, slices, _, in_cell = np.indices(self._sliced(torch.empty(1, volume)).shape[1:]).reshape(4, volume)
        waves = self._lowest_wave.reshape(2, 1, self.period, -1)[:, :, slices, in_cell] * patterns
        squares = clusters.powers(np.vstack([patterns, *waves]) / volume, 2)
        peaks = np.add.reduceat(squares[:, :count], np.cumsum([0, *self._patterns_of_peaks[:-1]]), 1)
        found = {"order2": peaks.sum(1), "order_peak": peaks, NEARBY: squares[:, count:].sum(1)}
        if self.has_correlator:
            found["correlator"] = clusters.correlator(patterns, slices) / volume
        return found

    def averaged(self, measured: Named) -> Named:
        found = {name: measured[name] for name in ("order_peak", "correlator", NEARBY) if name in measured}
        if not self.uniform:
            return found | moments(measured["order_squared"].sqrt(), "order")
        return found | ({"order2": measured["order_squared"]} if "order_squared" in measured else {})

    def derive(self, means: Means, beta: float = 1.0) -> Means:
        found: Means = {}
        if not self.uniform:
            names: Sequence[str] = "order_parameter", "order_squared", "order_susceptibility", "order_binder"
            found |= zip(names, fluctuations(means, "order", beta * self.geometry.volume), strict=True)
            found |= {"order_peak": means["order_peak"]} if len(self.peaks) > 1 else {}
        if self.has_length:
            found["correlation_length"] = np.sqrt(self._fall(means) - 1) / self.geometry.lattice_momentum(
                self.axis
            )
        if self.has_correlator:
            found["correlator"] = means["correlator"]
            if self.period > 1:
                found["effective_mass"] = effective_mass(means["correlator"], self.period) / self.spacing
        return found

    @property
    def spacing(self) -> float:
        """The distance between two slices."""
        assert self.geometry.cell is not None
        return float(self.geometry.cell.spacings[self.axis])

    def _fall(self, means: Means) -> np.ndarray:
        """The structure factor at the ordering wavevectors, over that nearby."""
        if NEARBY in means:
            return means["order2" if "order2" in means else "m2"] / means[NEARBY]
        t = np.arange(self.period)
        whole = means["correlator"][..., np.minimum(t, self.period - t)]
        return whole.sum(-1) / (whole @ self._lowest_wave[0])

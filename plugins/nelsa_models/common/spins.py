"""The base class of the spin models, with their thermodynamics."""

import copy
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from nelsa import Couplings, Geometry, Local, LocalAction, Means, Named, Symmetry, Target
from nelsa.toolkit import IMPROVED, Picture, resident
from nelsa_models.common.clusters import Clusters
from nelsa_models.common.counting import BondSums
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.order import Order, magnetic_observables, moments
from nelsa_models.common.pictures import on_plane
from nelsa_models.common.settings import EXCHANGES
from nelsa_models.common.turns import turns

# These also rest on a mean that clusters do not give, whose noise only plain means cancel.
NEVER_IMPROVED = {"susceptibility", "order_susceptibility", "order_binder"}


def potentials(log_z: Any, energy: Any, beta: float, volume: int) -> dict[str, Any]:
    """The free energy and entropy, from ln Z and the energy per site. At beta = 0 there is no free energy."""
    per_site = log_z / volume
    free_energy = {"free_energy": -per_site / beta} if beta else {}
    return {**free_energy, "entropy": per_site + beta * energy, "log_z": log_z}


def thermodynamics(lattice: Any, means: Means, energy: np.ndarray, beta: float) -> Means:
    """From the mean energy per site, and its mean square "e2"."""
    volume = lattice.geometry.volume
    found = {"energy": energy, "specific_heat": beta**2 * volume * (means["e2"] - energy**2)}
    if "log_z" not in means:
        return found
    # Samplers give each vacant site a free spin, which is no part of the model.
    vacant = 0 if lattice.occupied is None else 1 - lattice.occupied.mean()
    return found | potentials(means["log_z"] - vacant * lattice.space.log_volume, energy, beta, volume)


class SpinModel(Local):
    """S = beta H, with H = -sum_shells J_n sum_bonds e(s_i, s_j) - random_field sum_i eta_i . v(s_i).

    Each bond's term is times its strength in the geometry. All that is reported is per site, except log_z.
    """

    has_energy = True
    #: The name of the term that J multiplies. Those of J2 and J3 end in their number.
    bond_term = "bond_sum"
    #: Whether the size of the magnetisation is that of the mean of the `state_vectors`.
    magnetization_is_vector = True
    order: Order | None = None

    def __init__(
        self, geometry: Geometry, values: tuple[int, ...], couplings: Couplings, disorder: Disorder
    ) -> None:
        geometry, self.occupied = disorder.dilute(geometry)
        super().__init__(geometry, values, couplings)
        self.reweightable, self.disorder = tuple(couplings), disorder
        self.has_disorder = bool(disorder.dilution) or "random_field" in couplings
        #: For the coupling of each shell, the name of its term and its bonds.
        self.shells = {
            name: (self.bond_term + name[1:], BondSums(geometry, shell))
            for shell, name in EXCHANGES.items()
            if name in couplings
        }

    def measure_order(self, wavevectors: list[list[float]] | None, correlator: bool) -> None:
        self.order = Order(self.geometry, self.couplings, wavevectors, self.occupied, correlator)
        self.ordering_wavevectors = nn.Buffer(torch.from_numpy(self.order.wavevectors))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        # Files of format 1 hold no measurements of the order, and samples that are added to one get none.
        if self.order is not None and f"{prefix}ordering_wavevectors" not in state_dict:
            self.order = None
            del self.ordering_wavevectors
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def pooled_with(self, others: Sequence[Self]) -> Self:
        if self.order is None or all(self.order.matches(each.order) for each in others):
            return self
        plain = copy.copy(self)
        plain.order = None
        return plain

    @abstractmethod
    def bond_sum(self, x: Tensor, bonds: BondSums) -> Tensor:
        """The sum of e over these bonds."""

    @abstractmethod
    def bond_table(self) -> np.ndarray:
        """e for each two states."""

    @abstractmethod
    def magnetization(self, components: list[Tensor], terms: Named) -> Named:
        """The "magnetization", and its size "abs_magnetization" if it is one component of a vector."""

    def spin_components(self, x: Tensor) -> list[Tensor]:
        """Each component of the `state_vectors` of `x`, as (sample, site)."""
        return list(self.vectors(x).permute(1, 2, 0))

    def order_sums(self, order: Order, components: list[Tensor]) -> Tensor:
        return order.sums(components)

    def without_vacancies(self, values: Tensor) -> Tensor:
        """For values as (sample, site), with 0 on the vacant sites."""
        return values if self.occupied is None else values * resident(self.occupied, values.device)

    @cached_property
    def _random_fields(self) -> np.ndarray:
        """eta_i . v as (site, state)."""
        vectors = self.state_vectors()
        table = self.disorder.fields(self.geometry.volume, vectors.shape[1]) @ vectors.T
        return table if self.occupied is None else table * self.occupied[:, None]

    def terms(self, x: Tensor) -> Named:
        found = {term: self.bond_sum(x, bonds) for term, bonds in self.shells.values()}
        if "random_field" in self.couplings:
            states = self.geometry.by_site(self.space.states(x)).long()
            found["random_field_sum"] = resident(self._random_fields, x.device).gather(1, states).sum(0)
        return found

    def total_energy(self, terms: Named, at: Couplings) -> Tensor:
        first, *others = (-at[name] * terms[term] for name, (term, _) in self.shells.items())
        fields = [-at["random_field"] * terms["random_field_sum"]] if "random_field" in at else []
        return sum([*others, *fields], first)

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return at["beta"] * self.total_energy(terms, at)

    def bond_strengths(self, at: Couplings) -> np.ndarray | float:
        """The factor on e in H of each bond, or one number for all."""
        if len(self.shells) == 1 and not self.shells["J"][1].weighted:
            return at["J"]
        strengths = self.geometry.strengths
        return np.concatenate([at[name] * strengths[bonds.rows] for name, (_, bonds) in self.shells.items()])

    def site_energies(self, at: Couplings) -> np.ndarray:
        """As (site, state), or by state if all sites are alike."""
        return -at["random_field"] * self._random_fields if "random_field" in at else np.zeros(self.space.q)

    def local_action(self, at: Couplings) -> LocalAction:
        beta = at["beta"]
        return LocalAction(beta * self.site_energies(at), -self.bond_table(), beta * self.bond_strengths(at))

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        components, energy = self.spin_components(x), self.total_energy(terms, at) / self.geometry.volume
        found = {"energy": energy, **self.magnetization(components, terms)}
        if self.order is None:
            return found
        return found | self.order.measure(
            self.order_sums(self.order, components), self.magnetization_is_vector
        )

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        energy, m = self.total_energy(terms, at) / self.geometry.volume, measured["magnetization"]
        found = {
            "e": energy,
            "e2": energy**2,
            "m": m,
            **moments(measured.get("abs_magnetization", m).abs(), "m"),
        }
        return found | (self.order.averaged(measured) if self.order else {})

    def averaged_over_clusters(self, x: Tensor, at: Couplings, rng: np.random.Generator) -> Means:
        clusters = Clusters(self.interactions(Target(self, at)), self.space.states(x).flatten(1).numpy(), rng)
        found = self.order.averaged_over_clusters(clusters) if self.order else {}
        uniform = self.without_vacancies(torch.ones(1, self.space.size)).double().numpy() / self.space.size
        if self.magnetization_is_vector:
            found["m2"] = clusters.powers(uniform, 2)[:, 0]
            if self.space.q == 2:
                found["m4"] = 3 * found["m2"] ** 2 - 2 * clusters.powers(uniform, 4)[:, 0]
        return found

    def derive(self, means: Means, at: Couplings) -> Means:
        found = self._derive(means, at)
        if improved := {name: means[IMPROVED + name] for name in means if IMPROVED + name in means}:
            plain = NEVER_IMPROVED if "m4" in improved else NEVER_IMPROVED | {"binder"}
            better = self._derive(means | improved, at)
            found |= {name: better[name] for name in better.keys() - plain}
        return found

    def _derive(self, means: Means, at: Couplings) -> Means:
        beta = at["beta"]
        found = thermodynamics(self, means, means["e"], beta) | magnetic_observables(
            means, beta * self.geometry.volume
        )
        return found | (self.order.derive(means, beta) if self.order else {})

    def symmetries(self) -> list[Symmetry]:
        return super().symmetries() + self._turns

    @cached_property
    def _turns(self) -> list[Symmetry]:
        return turns(self, self.geometry) if self.order and len(self.order.peaks) > 1 else []

    def picture(self, x: Tensor) -> Picture:
        return on_plane(super().picture(x), self.geometry, self.occupied)

    def defaults(self) -> dict[str, Any]:
        at = self.couplings
        attracts = all(at[EXCHANGES[bond.shell]] * bond.strength >= 0 for bond in self.geometry.pattern)
        ferromagnet = at["J"] > 0 and attracts and not (at.get("h") or at.get("random_field"))
        return {"sampler": "multiscale", "chain": "wolff" if ferromagnet else "tempering"}

"""The Potts model, and the clock model."""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from nelsa import Couplings, InputError, Named
from nelsa_models.common import settings as shared
from nelsa_models.common.counting import BondSums, count, scalar_product
from nelsa_models.common.disorder import Disorder
from nelsa_models.common.order import Order
from nelsa_models.common.spins import SpinModel

States = Annotated[int, Field(ge=2, le=64, description="The number of states")]


def _equal(first: Tensor, second: Tensor) -> Tensor:
    return first == second


class StateModel(SpinModel):
    """Spins with the states s = 0, ..., q - 1."""

    def __init__(
        self,
        *,
        shape: shared.Shape,
        beta: shared.Beta,
        q: States,
        J: shared.Exchange = 1.0,
        boundary: shared.Boundary = "periodic",
        geometry: shared.Tiling = "square",
        J2: shared.Second = None,
        J3: shared.Third = None,
        dilution: shared.Dilution = 0.0,
        diluted: shared.Diluted = "sites",
        random_field: shared.RandomField = None,
        field_distribution: shared.FieldDistribution = "gaussian",
        seed: shared.Seed = 0,
        wavevectors: shared.Wavevectors = None,
        correlator: shared.Correlator = False,
    ) -> None:
        at = shared.given(beta=beta, J=J, J2=J2, J3=J3, random_field=random_field)
        disorder = Disorder(seed, dilution, diluted, field_distribution)
        super().__init__(shared.grid(shape, boundary, geometry, at), tuple(range(q)), at, disorder)
        self.check(at)
        self.measure_order(wavevectors, correlator)


class Potts(StateModel):
    """H = -J sum delta(s_i, s_j), with s = 0, ..., q - 1 and S = beta H.

    The magnetisation is (q max_a n_a - sum_a n_a) / ((q - 1) V), where n_a sites are in state a.
    """

    bond_term, magnetization_is_vector = "equal_bonds", False

    def check(self, at: Couplings) -> None:
        if min(self.geometry.boundaries) < 0:
            raise InputError(
                "A Potts state has no opposite, so no boundary can be antiperiodic. Choose periodic or open "
                "ones, or the lattice 'ising' or 'clock-model'."
            )

    def state_vectors(self) -> np.ndarray:
        """The corners of a simplex."""
        q = self.space.q
        return (np.eye(q) - 1 / q) * math.sqrt(q / (q - 1))

    def bond_sum(self, x: Tensor, bonds: BondSums) -> Tensor:
        return bonds.of_spins(_equal, x)

    def bond_table(self) -> np.ndarray:
        return np.eye(self.space.q)

    def spin_components(self, x: Tensor) -> list[Tensor]:
        """Marks the sites in each state, which are quicker to sum than the vectors."""
        return [x.flatten(1).clone().eq_(state) for state in range(self.space.q)]

    def order_sums(self, order: Order, components: list[Tensor]) -> Tensor:
        sums, q = super().order_sums(order, components), self.space.q
        return (sums - sums.mean(3, keepdim=True)) * math.sqrt(q / (q - 1))

    def magnetization(self, components: list[Tensor], terms: Named) -> Named:
        q, counts = (
            self.space.q,
            torch.stack([count(self.without_vacancies(each), 1) for each in components]),
        )
        return {"magnetization": (q * counts.amax(0) - counts.sum(0)) / ((q - 1) * self.geometry.volume)}


class Clock(StateModel):
    """H = -J sum cos(a_i - a_j), with the angles a = 2 pi s / q for s = 0, ..., q - 1, and S = beta H."""

    def state_vectors(self) -> np.ndarray:
        angles = math.tau * np.arange(self.space.q) / self.space.q
        return np.column_stack([np.cos(angles), np.sin(angles)])

    def bond_sum(self, x: Tensor, bonds: BondSums) -> Tensor:
        return bonds.of(scalar_product, self.vectors(x))

    def bond_table(self) -> np.ndarray:
        # Equal angles must give equal numbers, or rounding would hide the symmetries.
        steps = abs(np.subtract.outer(*[np.arange(self.space.q)] * 2))
        return self.state_vectors()[np.minimum(steps, self.space.q - steps), 0]

    def magnetization(self, components: list[Tensor], terms: Named) -> Named:
        sums = [self.without_vacancies(each).T.sum(0) for each in components]
        first, second = torch.stack(sums) / self.geometry.volume
        return {"magnetization": first, "abs_magnetization": first.hypot(second)}

    def exact(self, at: Couplings) -> dict[str, float]:
        return {} if at.get("random_field") else {"magnetization": 0.0}

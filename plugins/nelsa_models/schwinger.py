"""The Schwinger model."""

from typing import Annotated, Any

from pydantic import Field
from torch import Tensor

from nelsa import Couplings, InputError, Means, Named
from nelsa.toolkit import require_memory
from nelsa_models.common.correlators import effective_mass
from nelsa_models.common.loops import Beta, Pair, WilsonLoops
from nelsa_models.u1 import WilsonGauge
from nelsa_models.wilson import determinant

MAX_WIDTH = 512

Shape = Annotated[Pair, Field(description="The extents [T, L]; time comes first")]
Kappa = Annotated[float, Field(ge=0.001, le=0.45, description="The hopping parameter, 1 / (2 m + 4)")]
Fermionic = Annotated[bool, Field(description="Measure the fermionic observables")]


class Schwinger(WilsonGauge):
    """U(1) links and two flavours of Wilson fermion: S = -beta sum cos P - 2 ln|det D|.

    D = 1 - kappa sum_mu [(1 - g_mu) U_mu(x) delta(x + mu, y) + (1 + g_mu) U_mu(y)* delta(x - mu, y)], and
    is antiperiodic in time. Its determinant costs O(T L^3), so the longer extent should come first. The
    fermionic observables (the condensate, the sign and the pion correlator) cost four determinants.
    """

    quenched = False

    def __init__(
        self,
        *,
        shape: Shape,
        beta: Beta,
        kappa: Kappa,
        fermionic: Fermionic = True,
        wilson_loops: WilsonLoops = None,
    ) -> None:
        if shape[1] > MAX_WIDTH:
            raise InputError(f"'schwinger' takes L up to {MAX_WIDTH}, not {shape[1]}. Choose a smaller L.")
        super().__init__(shape, {"beta": beta, "kappa": kappa}, wilson_loops)
        require_memory(determinant.working_bytes(*shape), "The determinant", "Choose a smaller shape.")
        self.fermionic = fermionic

    def terms(self, x: Tensor) -> Named:
        return super().terms(x) | {"log_det": determinant.log_abs_det(x, self.couplings["kappa"])}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        if at["kappa"] != self.couplings["kappa"]:
            raise InputError("'schwinger' cannot change kappa, as the determinant holds it. Make a new run.")
        return super().action(terms, at) - 2 * terms["log_det"]

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        gauge = super().measure(x, terms, at)
        return gauge | determinant.observables(x, at["kappa"]) if self.fermionic else gauge

    def defaults(self) -> dict[str, Any]:
        return super().defaults() | {"chain": "metropolis"}

    def derive(self, means: Means, at: Couplings) -> Means:
        derived = super().derive(means, at)
        if "pion_correlator" in means:
            derived["pion_mass"] = effective_mass(means["pion_correlator"], self.extents[0])
        return derived

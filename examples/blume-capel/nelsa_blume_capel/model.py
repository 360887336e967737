import numpy as np
from torch import Tensor

from nelsa import Couplings, Geometry, Local, LocalAction, Means, Named

SPINS = np.array([-1, 0, 1])


class BlumeCapel(Local):
    """S = beta H, with H = -sum s_i s_j + D sum s_i^2 and s = -1, 0 or 1."""

    # No observable below depends on beta, so stored samples can be reweighted in it.
    reweightable = ("beta",)

    def __init__(self, *, shape: list[int], beta: float, D: float = 0.0) -> None:
        super().__init__(Geometry.grid(shape), values=(-1, 0, 1), couplings={"beta": beta, "D": D})

    def terms(self, x: Tensor) -> Named:
        first, second = self.geometry.bond_ends(x)
        return {"bonds": (first * second).sum(0).double(), "occupied": x.flatten(1).abs().sum(1).double()}

    def action(self, terms: Named, at: Couplings) -> Tensor:
        return at["beta"] * (at["D"] * terms["occupied"] - terms["bonds"])

    def local_action(self, at: Couplings) -> LocalAction:
        return LocalAction(site=at["beta"] * at["D"] * SPINS**2, pair=-at["beta"] * np.outer(SPINS, SPINS))

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        energy = (at["D"] * terms["occupied"] - terms["bonds"]) / self.geometry.volume
        return {
            "energy": energy,
            "energy_squared": energy**2,
            "density": terms["occupied"] / self.geometry.volume,
        }

    def derive(self, means: Means, at: Couplings) -> Means:
        variance = means["energy_squared"] - means["energy"] ** 2
        return means | {"specific_heat": at["beta"] ** 2 * self.geometry.volume * variance}

    def defaults(self) -> dict[str, str]:
        return {"sampler": "multiscale"}

"""The default sampler of gauge fields."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from nelsa import Density, Draw, GaugeField, InputError, Lattice, NonAbelianField, Target
from nelsa.toolkit import wrap
from nelsa_samplers.plaquette.learned import LearnedFluxes
from nelsa_samplers.plaquette.non_abelian.torus import Torus, torus
from nelsa_samplers.plaquette.phases import LearnedPhases
from nelsa_samplers.plaquette.pure import PureFluxes
from nelsa_samplers.plaquette.variables import links_from, phases_of

# `Screening` holds dense V x V matrices.
MOST_LEARNED_SITES = 96**2
# Light fermions add about this much to the effective beta.
ADDED_COUPLING = 0.3
# The default `defence` falls as 1 / V: the larger the lattice, the less matter resembles pure gauge theory.
LARGEST_DEFENCE, DEFENDED_SITES = 0.15, 10
# For SU(N), in draws of a plaquette: the most work of a batch, and of a default run. About 1 s and 30 s.
WORK_OF_A_BATCH, WORK_OF_A_RUN = 2**22, 2**27

Context = Annotated[int, Field(ge=1, le=512, description="Nearby plaquettes that each sees, if drawn before")]
Width = Annotated[int, Field(ge=1, le=1024)]
Hidden = Annotated[list[Width], Field(min_length=1, max_length=8, description="Hidden units")]
Modes = Annotated[int, Field(ge=1, le=64, description="The modes of each plaquette's mixture")]
Share = Annotated[float, Field(ge=0, le=0.9)]
Defence = Annotated[Share | None, Field(description="The share of pure-gauge draws; tames large weights")]


class Plaquette(Density):
    """Draws the plaquettes and two holonomies in two dimensions, and returns links in a random gauge.

    In pure U(1), SU(2) and SU(3) it is nearly exact, and has nothing to learn. For U(1) with matter it draws
    the topological charge first, so no sector is lost, and then learns the rest; the settings are for that.
    """

    concurrent = threaded_kernels = True
    smallest_shared_batch = 2048

    def __init__(
        self,
        lattice: GaugeField | NonAbelianField,
        *,
        context: Context = 8,
        hidden: Hidden = [32, 32],  # noqa: B006
        modes: Modes = 3,
        defence: Defence = None,
    ) -> None:
        super().__init__()
        lattice.require_two_dimensions("plaquette")
        self.plaquettes = lattice.plaquettes
        self.extents, self.volume = lattice.extents, lattice.geometry.volume
        self.quenched, self.torus = not self.learns(lattice), _torus(Target.of(lattice))
        self.reparameterizable = self.quenched and self.torus is None
        self.floats = self.volume * (3 * context + 3 * sum(hidden) + 20 * modes)
        if self.quenched:
            return
        if self.volume > MOST_LEARNED_SITES:
            raise InputError(
                f"With matter, 'plaquette' takes up to {MOST_LEARNED_SITES:,} sites, and this lattice has "
                f"{self.volume:,}. Use 'hmc'."
            )
        beta = lattice.plaquette_coupling(lattice.couplings) + ADDED_COUPLING
        self.fluxes = LearnedFluxes(self.extents, beta, context, hidden, modes)
        self.phases = LearnedPhases(self.extents, self.fluxes.roughness)
        usual = min(LARGEST_DEFENCE, DEFENDED_SITES / self.volume)
        self.defence = nn.Buffer(torch.tensor(usual if defence is None else defence))
        self.register_load_state_dict_pre_hook(_undefended_unless_stored)

    @classmethod
    def learns(cls, lattice: Lattice) -> bool:
        return isinstance(lattice, GaugeField) and not lattice.quenched

    def check(self, target: Target) -> None:
        _torus(target)

    def batch_limit(self) -> int | None:
        return max(1, int(WORK_OF_A_BATCH / self.torus.work)) if self.torus else None

    def defaults(self) -> dict[str, Any]:
        if self.torus:
            # At four bytes a number, the file stays under half a gigabyte.
            most = min(WORK_OF_A_RUN / self.torus.work, 1.2e8 / (4 * self.volume * self.torus.N**2))
            n = next((n for n in (10**5, 10**4) if n <= most), 10**3)
            return super().defaults() | {"train": {}, "sample": {"n": n}}
        if self.quenched:
            return super().defaults() | {"train": {}}
        # The determinant's zeros make KL(q || p) avoid regions that p still needs.
        gradient, small = {"name": "reinforce", "alpha": 0.8}, self.volume < 200
        steps = 100 * round(max(3, 0.9 * self.volume**0.5) if small else 0.55 * self.volume**0.5)
        batch = 2048 if 200 <= self.volume <= 1024 else 1024 if small else 256
        train = {"gradient": gradient, "steps": steps, "batch": batch, "learning_rate": 0.015}
        return super().defaults() | {"train": train, "sample": {"n": 10**5 if self.volume <= 1024 else 10**4}}

    def training_bytes(self, batch: int) -> int:
        return 0 if self.quenched else 4 * batch * self.floats

    def _pure(self, target: Target) -> PureFluxes:
        assert isinstance(target.lattice, GaugeField)
        beta = target.lattice.plaquette_coupling(target.at) + (0 if self.quenched else ADDED_COUPLING)
        return PureFluxes(self.volume, target.scale * beta)

    def _defended(self, fluxes: Tensor, learned: Tensor, target: Target) -> Tensor:
        """The links' log density, with pure gauge theory mixed in (defensive importance sampling)."""
        pure, share = self._pure(target).log_prob(fluxes) - 2 * math.log(math.tau), self.defence.double()
        return self._on_links(torch.logaddexp(learned + (-share).log1p(), pure + share.log()))

    def _on_links(self, log_q: Tensor) -> Tensor:
        """Adds the log density of the gauge angles, and in pure gauge theory of the phases: all uniform."""
        return log_q - (self.volume - 1 + 2 * self.quenched) * math.log(math.tau)

    def training_sample(self, n: int, target: Target, rng: torch.Generator, explore: float = 0.0) -> Draw:
        if non_abelian := _torus(target):
            x = non_abelian.draw(n, rng)
            return Draw(x, self.log_prob(x, target))
        pure = n
        if not self.quenched:
            pure = int((torch.rand(n, generator=rng, device=rng.device) < self.defence).sum())
        phases = math.tau * torch.rand(2, pure, generator=rng, device=rng.device)
        fluxes = self._pure(target).draw(pure, rng)
        if self.quenched:
            x = links_from(fluxes, phases, self.extents, rng)
            # The links are scored after rounding, which would otherwise cause most of the weights' variance.
            return Draw(x, self.log_prob(x, target))
        fluxes, of_fluxes = self.fluxes.draw(n, fluxes, rng)
        phases, of_phases = self.phases(fluxes, phases, rng)
        log_q = self._defended(fluxes, of_fluxes + of_phases, target)
        order = torch.randperm(n, generator=rng, device=rng.device)
        return Draw(links_from(fluxes, phases, self.extents, rng)[order], log_q[order])

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.training_sample(n, target, rng)

    def differentiable_sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.sample(n, target, rng)

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        if non_abelian := _torus(target):
            return non_abelian.log_prob(x, target.lattice)
        links = x.double()
        fluxes = wrap(self.plaquettes(links))
        if self.quenched:
            return self._on_links(self._pure(target).log_prob(fluxes))
        _, log_q = self.phases(fluxes, wrap(phases_of(links, fluxes)), None)
        return self._defended(fluxes, self.fluxes.log_prob(fluxes) + log_q, target)


def _torus(target: Target) -> Torus | None:
    """What draws SU(N) links. There is none for U(1)."""
    if not isinstance(lattice := target.lattice, NonAbelianField):
        return None
    return torus(lattice.extents, lattice.N, float(target.scale * lattice.plaquette_coupling(target.at)))


def _undefended_unless_stored(_: Plaquette, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """A checkpoint without `defence` was sampled with a share of 0, and must keep that density."""
    state.setdefault(f"{prefix}defence", torch.zeros(()))

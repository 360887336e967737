"""Supervised training: maximum likelihood on samples from a Markov chain or a stored run."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

import nelsa
from nelsa import Batch, Context, Density, GradientEstimator, InputError, Lattice, MarkovChain, Target
from nelsa.toolkit import Chain, Choice, InputPath, Resumable, Snapshot, build

MOST_STORED_SITES = 2**30
MOST_STORED_SAMPLES = 2**22
RETHERMALIZATION_SAMPLES = 64

Teacher = Annotated[Choice | None, Field(description="A Markov chain to learn from; by default the model's")]
StoredRun = Annotated[InputPath | None, Field(description="A run file to learn from, in place of a chain")]


class Likelihood(GradientEstimator):
    """The gradient of KL(p || q), as -<grad log q> over samples of the target.

    It covers every mode that the samples do. Its noise does not vanish at the optimum.
    """

    supervised = True

    def __init__(
        self, lattice: Lattice, sampler: Density, *, chain: Teacher = None, run: StoredRun = None
    ) -> None:
        self.sampler = sampler
        self.source: _FromChain | _FromRun
        if run is None:
            default = lattice.defaults().get("chain", "metropolis")
            chain = chain or Choice.read(default, "the lattice's defaults")
            built, self.chain = build("sampler", chain, lattice=lattice)
            if not isinstance(built, MarkovChain):
                raise InputError(f"'{chain.name}' is no Markov chain. To learn from a network, name its run.")
            self.source = _FromChain(built)
        elif chain is None:
            self.source = _FromRun(nelsa.open(run, "cpu"), lattice)
        else:
            raise InputError("'likelihood' is given both a chain and a run. Keep one.")

    def backward(self, target: Target, n: int, context: Context) -> Batch:
        x = self.source.draw(n, target, context.rng)
        log_q = self.sampler.log_prob(x, target)
        if log_q.requires_grad:
            (-log_q.mean()).backward()
        terms = target.lattice.terms(x)
        return Batch(terms, target.log_weight(terms, log_q.detach()), from_target=True)

    def snapshot(self) -> Snapshot:
        return self.source.snapshot()

    def restore(self, snapshot: Snapshot) -> None:
        self.source.restore(snapshot)


class _FromChain(Chain):
    """A chain that thermalises again whenever its target changes."""

    #: The couplings and the scale of the last target.
    aim: list | None = None

    def draw(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        chain, aim = self.thermalized(target, rng), [dict(target.at), target.scale]
        if self.aim not in (None, aim):
            chain.advance(RETHERMALIZATION_SAMPLES, target, rng)
            chain.tune(target, rng)
        self.aim = aim
        return chain.advance(n, target, rng)

    def snapshot(self) -> Snapshot:
        return super().snapshot() | {"aim": self.aim}

    def restore(self, snapshot: Snapshot) -> None:
        self.aim = snapshot["aim"]
        super().restore(snapshot)


class _FromRun(Resumable):
    """Picks stored configurations in proportion to their weights under the target."""

    def __init__(self, run: nelsa.Run, lattice: Lattice) -> None:
        if not run.same_model(lattice):
            raise InputError(f"{run.path} holds another model. Name a run of the model being trained.")
        ensemble, self.space = run.ensemble(), lattice.space
        verdict = nelsa.reweight([ensemble], Target(run.lattice, lattice.couplings)).assessment
        if verdict.verdict == "unreliable":
            raise InputError(f"{run.path} does not represent this model. {' '.join(verdict.reasons)}")
        count = min(ensemble.n, MOST_STORED_SAMPLES, MOST_STORED_SITES // self.space.size)
        self.packed = ensemble.column("configurations", slice(count))
        self.samples = ensemble.head(count)
        self.target: Target | None = None
        self.cumulative = torch.empty(0)

    def draw(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        if target != self.target:
            self.target = target
            self.cumulative = self.samples.log_weight(target).softmax(0).cumsum(0)
        uniform = torch.rand(n, generator=rng, device=rng.device, dtype=torch.float64).cpu()
        rows = torch.searchsorted(self.cumulative[:-1], uniform).numpy()
        return self.space.unpack(self.packed[rows]).to(rng.device)

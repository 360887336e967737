"""Gathers what the coverage checks need: images of draws under symmetries, and reference chains."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.checks.reference import mixing
from nelsa.checks.symmetry import symmetry_breaking
from nelsa.checks.valleys import local_entropy
from nelsa.interfaces.abilities import batch_limit
from nelsa.interfaces.estimator import Chunk, Reference
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Density, Sampler
from nelsa.recipes.recipe import Choice
from nelsa.recipes.settings import build
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.runtime.threads import Threads
from nelsa.sampling.batches import batch_size
from nelsa.sampling.chains import SAMPLES_PER_ROUND, TUNING_ROUNDS, Chain, MarkovChain, fitting_chains
from nelsa.sampling.columns import Columns, arrays
from nelsa.sampling.phases import WORK_OF_MEASURING, weigh_phases
from nelsa.sampling.starts import starting_states

FEWEST_PROBED, MOST_PROBED = 256, 2048
# A training draw is scored and differentiated too.
WORK_OF_A_TRAINING_DRAW = 3
# The chains get about one part in so many of the work of the run that they check.
WORK_RATIO = 40
# What they get at least and at most, in sites drawn by a network: about 0.3 s, and 20 s.
LEAST_WORK, MOST_WORK = 2**25, 2**31
# The shortest useful chains may take so many times the least work: by preference, and at most.
SMALL_OVERDRAFT, LARGEST_OVERDRAFT = 4, 10
FEWEST_CHAINS, MOST_CHAINS = 2, 8
# The samples that are kept of each chain.
FEWEST_KEPT, MOST_KEPT = 64, 1024
TUNING_SAMPLES = TUNING_ROUNDS * SAMPLES_PER_ROUND


def gather_evidence(
    sampler: Sampler | None, target: Target, n: int, trained: int, chains: bool, rng: torch.Generator
) -> dict[str, Columns]:
    """The groups of a run file that check `n` samples. An import has no `sampler`.

    `trained` is the number of draws that training took, and `chains` says whether to run reference chains.
    """
    network, groups = sampler if isinstance(sampler, Density) else None, {}
    with Threads(rng.device, 2):
        if network is not None:
            groups["probes"] = _probes(network, target, n, rng)
        draws = n + WORK_OF_A_TRAINING_DRAW * trained
        if chains and (reference := reference_chains(network, target, n, draws, rng)):
            groups["reference"] = _columns(reference.samples) | {"entropy": reference.entropy}
            if reference.phases is not None:
                samples, *numbers = reference.phases
                groups["reference"] |= _columns(samples, "phases/") | {"phases/odds": np.array(numbers)}
            if reference.log_q is not None:
                groups["reference"] |= arrays({"sampler_log_q": reference.log_q})
    return {name: columns for name, columns in groups.items() if columns}


def _columns(chunk: Chunk, prefix: str = "", density: str = "log_q") -> Columns:
    named = {f"terms/{name}": value for name, value in chunk.terms.items()}
    named |= {f"observables/{name}": value for name, value in chunk.measured.items()}
    return arrays({prefix + name: value for name, value in (named | {density: chunk.log_density}).items()})


def probe_count(lattice: Lattice, n: int) -> int:
    """How many of `n` samples are sent through each symmetry."""
    return min(n, MOST_PROBED, max(FEWEST_PROBED, n // 100), batch_size(lattice, torch.device("cpu")))


@torch.no_grad()
def _probes(sampler: Density, target: Target, n: int, rng: torch.Generator) -> Columns:
    """What the sampler makes of the images of its draws under each symmetry."""
    lattice, columns = target.lattice, Columns()
    x, log_q = sampler.sample(min(probe_count(lattice, n), batch_limit(sampler) or n), target, rng)
    for name, apply, exact in lattice.symmetries():
        interrupts.check()
        images = apply(x)
        terms = lattice.terms(images)
        # Only a map that changes the action can lead to rare states, whose observables then matter.
        measured = {} if exact else Chunk.of(target, images).measured
        columns |= _columns(Chunk(log_q, terms, measured), f"{name}/", "source_log_q")
        columns |= arrays({f"{name}/log_q": sampler.log_prob(images, target)})
    return columns


def _candidates(lattice: Lattice) -> Iterator[MarkovChain]:
    """The lattice's own choice, and then all chains that take it, from the cheapest."""
    if named := lattice.defaults().get("chain"):
        yield build("sampler", Choice.read(named, "the lattice's defaults"), lattice=lattice)[0]
    yield from fitting_chains(lattice)


@torch.no_grad()
def reference_chains(
    sampler: Density | None, aim: Target, n: int, draws: float, rng: torch.Generator
) -> Reference | None:
    """Chains from many starts at the couplings of `aim`, with the sampler's log q of their samples.

    They check `n` samples, whose run did the work of so many `draws` of a network. Their length follows from
    that and not from a clock, so that a seed reproduces the verdict.
    """
    # The model chooses its chain, and the chain its temperatures, by the model's own couplings.
    lattice = aim.lattice.moved_to(aim.at)
    unit = lattice.space.work
    least = LEAST_WORK / unit
    budget = min(max(draws / WORK_RATIO, least), MOST_WORK / unit)
    shortest = FEWEST_CHAINS * (TUNING_SAMPLES + 2 * FEWEST_KEPT)
    # A first pass keeps near the budget. Failing that, one of the chains may exceed it.
    for allowed in (max(2 * budget, SMALL_OVERDRAFT * least), LARGEST_OVERDRAFT * least):
        for chain in (each for each in _candidates(lattice) if shortest * each.sample_cost <= allowed):
            try:
                found = _ReferenceChains(chain, Target.of(lattice), sampler, aim, rng).run(n, budget)
            except InputError:
                continue  # Such as 'hmc', on an action that torch cannot differentiate.
            return found._replace(phases=weigh_phases(Target.of(lattice), budget, rng))
    return None


class _ReferenceChains(NamedTuple):
    sampler: MarkovChain
    target: Target
    network: Density | None
    aim: Target
    rng: torch.Generator

    def run(self, n: int, budget: float) -> Reference:
        """Runs ever longer stretches, until the chains agree or so many draws of a network are spent."""
        cost, target = self.sampler.sample_cost, self.target
        affordable = budget / (cost + WORK_OF_MEASURING)
        count = int(np.clip(affordable // (TUNING_SAMPLES + 4 * FEWEST_KEPT), FEWEST_CHAINS, MOST_CHAINS))
        kept = int(np.clip(min(n / 32, (affordable / count - TUNING_SAMPLES) / 2), FEWEST_KEPT, MOST_KEPT))
        chains = [Chain(self.sampler, start) for start in starting_states(target.lattice, count, self.rng)]
        for chain in chains:
            chain.tune(target, self.rng)
            for _ in chain.batches(kept, target, self.rng):
                pass
        ignored, length = symmetry_breaking(target, self.rng.device), kept
        budget -= count * cost * (TUNING_SAMPLES + kept)
        while True:
            kept = min(length, MOST_KEPT)
            chunks, scores, entropy = zip(*(self._walk(each, length, kept) for each in chains), strict=True)
            log_q = torch.cat([*itertools.chain(*scores)]) if self.network else None
            found = Reference(chunks[0].joined(*chunks[1:]), log_q, np.array(entropy))
            budget -= count * (cost * length + WORK_OF_MEASURING * kept)
            affordable = (budget / count - WORK_OF_MEASURING * min(4 * length, MOST_KEPT)) / cost
            if affordable < 2 * length or mixing(found, target, ignored).mixed:
                return found
            length = int(min(4 * length, affordable))

    def _walk(self, chain: Chain, length: int, kept: int) -> tuple[Chunk, list[Tensor], float]:
        """Of the next `length` samples, `kept` evenly spaced ones, their log q, and the chain's entropy."""
        thinning, chunks, scores = length // kept, [], []
        done, latest = 0, torch.empty(0)
        for batch in chain.batches(thinning * kept, self.target, self.rng):
            x, done = batch[-done % thinning :: thinning], done + len(batch)
            if len(x):
                chunks.append(Chunk.of(self.target, latest := x))
                scores += [self.network.log_prob(x, self.aim).cpu()] if self.network else []
        return chunks[0].joined(*chunks[1:]), scores, local_entropy(self.target, latest)

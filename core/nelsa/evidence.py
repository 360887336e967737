"""Gathers what the coverage checks need: images of draws under symmetries, and short independent chains."""

import torch

from nelsa.errors import InputError
from nelsa.interfaces.chain import MarkovChain
from nelsa.interfaces.continuous import Continuous
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Density, Sampler
from nelsa.recipe import Choice
from nelsa.sampling import Columns, arrays, batch_size, measure
from nelsa.settings import build, class_of, fitting
from nelsa.workers import Workers

FEWEST_PROBED, MOST_PROBED = 256, 2048
FEWEST_IN_CHAINS, MOST_IN_CHAINS = 128, 8192
# The chains get about one part in so many of the work of the run that they check.
WORK_RATIO = 30
# What tuning a continuous chain's steps takes, in samples.
TUNING_SAMPLES = 400


def gather_evidence(
    sampler: Sampler | None, target: Target, n: int, trained: int, chains: bool, rng: torch.Generator
) -> dict[str, Columns]:
    """The groups of a run file that check `n` samples. An import has no `sampler`.

    `trained` is the number of draws that training took, and `chains` says whether to run reference chains.
    """
    if sampler is None:
        return (
            {"reference": found}
            if (found := reference_chains(None, target, max(2e5, 4 * n) * chains, 4096, rng))
            else {}
        )
    if not isinstance(sampler, Density):
        return {}
    with Workers(rng.device, 2):
        groups = {"probes": probes(sampler, target, n, rng)}
        groups["reference"] = reference_chains(sampler, target, (n + 3 * trained) * chains, max(n, 1024), rng)
    return {name: columns for name, columns in groups.items() if columns}


@torch.no_grad()
def probes(sampler: Density, target: Target, n: int, rng: torch.Generator) -> Columns:
    """What the sampler makes of the images of its draws under each symmetry."""
    lattice, columns = target.lattice, dict[str, torch.Tensor]()
    x, log_q = sampler.sample(
        min(n, MOST_PROBED, max(FEWEST_PROBED, n // 100), batch_size(lattice, rng.device)), target, rng
    )
    for name, apply, _ in lattice.symmetries():
        images = apply(x)
        columns |= {f"{name}/source_log_q": log_q, f"{name}/log_q": sampler.log_prob(images, target)}
        columns |= {f"{name}/terms/{term}": value for term, value in lattice.terms(images).items()}
    return arrays(columns)


def baseline_chain(lattice: Lattice) -> MarkovChain | None:
    """The lattice's own choice, or else the first installed chain that takes it."""
    if named := lattice.defaults().get("chain"):
        return build("sampler", Choice.read(named, "the lattice's defaults"), lattice=lattice)[0]
    for component in fitting("sampler", {"lattice": lattice}):
        try:
            if issubclass(class_of(component), MarkovChain):
                return build("sampler", Choice(name=component.name), lattice=lattice)[0]
        except InputError:
            continue
    return None


@torch.no_grad()
def reference_chains(
    sampler: Density | None, aim: Target, work: float, most: int, rng: torch.Generator
) -> Columns:
    """From a random and from a uniform start, with the sampler's log q of their samples if there is one.

    `work` is the run's, in draws of a network. The length follows from it and not from a clock, so that a
    seed reproduces the verdict. If it is too little for a useful chain, there is none.
    """
    target, chain = Target(aim.lattice, aim.at), baseline_chain(aim.lattice)
    if chain is None:
        return {}
    affordable = work / (WORK_RATIO * (1 + 1.5 * chain.cost)) - TUNING_SAMPLES * isinstance(
        aim.lattice, Continuous
    )
    count, size = int(min(affordable, MOST_IN_CHAINS, most)) // 2, batch_size(aim.lattice, rng.device)
    if 2 * count < FEWEST_IN_CHAINS:
        return {}
    chain.thermalization, parts = count // 2, []
    for hot in (True, False):
        walker = chain.thermalized(target, rng, hot)
        for done in range(0, count, size):
            x = walker.advance(min(size, count - done), target, rng)
            parts.append(
                measure(target, x) | (arrays({"sampler_log_q": sampler.log_prob(x, aim)}) if sampler else {})
            )
    return {
        name: torch.cat([torch.from_numpy(part[name]) for part in parts]).numpy()
        for name in parts[0]
        if name != "log_w"
    }

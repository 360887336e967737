"""Measures the samples of every temperature of a tempering run."""

import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Sampler
from nelsa.sampling.chains import MarkovChain
from nelsa.sampling.columns import Columns, measure, random_examples

#: The group of a run file that holds them. Its columns are named by their full paths.
LADDER = "/tempering"


def inverse_temperature(target: Target) -> str | None:
    """The coupling that is a factor on the whole action, if the model can be reweighted in one."""
    lattice, at = target.lattice, target.at
    terms = lattice.terms(random_examples(lattice, 4))
    action = lattice.action(terms, at)
    for name in lattice.reweightable if target.scale == 1 else ():
        halved = lattice.action(terms, {**at, name: at[name] / 2})
        if at[name] and torch.allclose(halved, action / 2):
            return name
    return None


def measure_ladder(target: Target, x: Tensor, rungs: int, configurations: bool) -> Columns:
    """Columns of the shape (sample, rung, ...), from configurations in that order."""
    columns = measure(target, x, None, configurations)
    # The densities and weights follow from the terms.
    del columns["log_q"], columns["log_w"]
    return {f"{LADDER}/{name}": each.reshape(-1, rungs, *each.shape[1:]) for name, each in columns.items()}


def kept_scales(sampler: Sampler) -> list[float]:
    """The factors on the action of the rungs that a draw keeps beside its samples, if any."""
    return list(sampler.ladder) if isinstance(sampler, MarkovChain) and sampler.keep_all else []


def with_ladder(example: Columns, sampler: Sampler) -> Columns:
    """An example of a row of samples, with the columns that this sampler adds to it."""
    rungs = len(kept_scales(sampler))
    kept = [name for name in example if name not in ("log_q", "log_w")] if rungs else []
    return example | {f"{LADDER}/{name}": example[name][:, None].repeat(rungs, 1) for name in kept}

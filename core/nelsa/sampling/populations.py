"""Samplers that anneal a population, and the columns that they add to a run file."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Draw, Sampler
from nelsa.sampling.columns import Columns, arrays, measure

#: The column with the effective number of families in each sample's population.
FAMILIES = "families"
#: The group within the samples that has, in each row, one sample from somewhere along the path.
PATH = "path"


class PathSamples(NamedTuple):
    """Samples of exp(-scale S), each with its population's ln Z and families at that scale."""

    x: Tensor
    scale: Tensor
    log_z: Tensor
    families: Tensor


class Population(NamedTuple):
    draw: Draw
    #: The effective number of first members that have descendants.
    families: float
    #: A batch of one configuration, with the least action that it has met.
    lowest: Tensor | None = None
    #: As many as `draw` has, if the sampler `keeps_path`.
    path: PathSamples | None = None


class PopulationSampler(Sampler):
    """A sampler that sets the size of its own populations, and reports on them."""

    correlated = True
    keeps_path = False

    @abstractmethod
    def populate(self, n: int, target: Target, rng: torch.Generator) -> Population:
        """Anneals one population, and takes `n` samples from it."""

    @abstractmethod
    def samples_of_a_population(self, target: Target) -> int:
        """The most samples that are worth taking from one."""

    @abstractmethod
    def seconds_of_a_population(self, target: Target) -> float:
        """Roughly its CPU time, or infinity if the result would be withheld."""

    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        return self.populate(n, target, rng).draw


def measure_population(target: Target, population: Population, configurations: bool) -> Columns:
    """The columns beyond those of its draw."""
    own = {FAMILIES: np.full(len(population.draw.x), population.families)}
    if (path := population.path) is None:
        return own
    columns = measure(target, path.x, None, configurations)
    del columns["log_w"]
    columns |= arrays({"scale": path.scale, FAMILIES: path.families})
    columns["log_q"] = columns["scale"] * columns["log_q"] - path.log_z.cpu().numpy()
    return own | {f"{PATH}/{name}": column for name, column in columns.items()}


def with_population(example: Columns, sampler: Sampler) -> Columns:
    """An example of a row of samples, with the columns that this sampler adds to it."""
    if not isinstance(sampler, PopulationSampler):
        return example
    own = {FAMILIES: example["log_q"]}
    on_path = {name: row for name, row in example.items() if name != "log_w"} | own | {"scale": own[FAMILIES]}
    return example | own | {f"{PATH}/{name}": row for name, row in on_path.items() if sampler.keeps_path}

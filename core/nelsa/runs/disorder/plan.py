"""What all instances of a disorder average share: the sampler, the temperatures and what is measured."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from nelsa.analysis.overlaps import overlap_of
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.disorder import SEEDS, Disorder
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.recipes.settings import build, constructor
from nelsa.runtime.errors import InputError, spelling
from nelsa.runtime.streams import stream_seed
from nelsa.sampling.chains import MarkovChain
from nelsa.sampling.ladder import inverse_temperature
from nelsa.spaces.overlap import Overlap

#: The independent groups of each instance's samples, such as chains. Products of their means are unbiased.
GROUPS = 4
#: The samples of each chain that a test of its mixing reads.
WINDOW = 32
USUAL_INDEPENDENT_DRAWS = 20_000
# The default limits on a chain's sweeps: if it is compiled, and if not.
MOST_SWEEPS, MOST_SLOW_SWEEPS = 2**22, 2**16
# Samples are reweighted by one and two such steps of ln(beta), over the root of the number of variables.
REWEIGHTING_STEP, LONGEST_STEP = 0.35, 0.1
# The rungs of a glass are at most so far apart in ln(beta), over the same root. They come in whole bytes.
GLASS_STEP, RUNGS_TOGETHER, LEAST_HEATING = 2.4, 8, 0.8
CPU = torch.device("cpu")


def fill_in(recipe: Recipe, inputs: Inputs) -> None:
    """Makes every check, and fills in every default. A model's default sampler here is its Markov chain."""
    disorder, sample = recipe.disorder, recipe.sample
    assert disorder is not None
    lattice, filled = build("lattice", recipe.lattice, inputs)
    if "seed" not in filled.settings:
        raise InputError(f"The lattice '{filled.name}' has no setting `seed` to draw instances by. Add one.")
    if disorder.first_seed is None:
        # Runs of other sizes or couplings get other instances, so that their errors are independent.
        disorder.first_seed = stream_seed(recipe.seed or 0, "instances", filled.model_dump()) % SEEDS
    if recipe.sampler is None and not recipe.train.model_dump(exclude_none=True):
        chain = lattice.defaults().get("chain")
        recipe.sampler = chain and Choice.read(chain, "the lattice's defaults")
    if recipe.sampler is not None:
        recipe.sampler = _with_glass_ladder(recipe.sampler, lattice, inputs)
    n = sample.n
    model = assemble(recipe, CPU, inputs)[0]
    if (estimator := recipe.estimate.estimator) and estimator.name != "importance":
        raise InputError(f"A disorder average cannot use the estimator '{estimator.name}'. Omit [estimate].")
    if chain := plain_chain(model):
        recipe.sample.n = GROUPS * max(WINDOW, -(-(n or 0) // GROUPS))
        usual = MOST_SLOW_SWEEPS if chain.overhead else MOST_SWEEPS
        disorder.most_sweeps = disorder.most_sweeps or max(usual, 4 * (disorder.least_sweeps or 0))
    elif disorder.least_sweeps or disorder.most_sweeps:
        raise InputError("Only a Markov chain has sweeps. Omit disorder.least_sweeps and most_sweeps.")
    else:
        recipe.sample.n = n or min(USUAL_INDEPENDENT_DRAWS, recipe.sample.n or 0)


def plain_chain(model: Model) -> MarkovChain | None:
    """The sampler, if it is a Markov chain with nothing to learn."""
    return model.sampler if isinstance(model.sampler, MarkovChain) and not model.strategies else None


def _with_glass_ladder(choice: Choice, lattice: Lattice, inputs: Inputs) -> Choice:
    """Thousands of instances repay a tighter ladder than a lone run's. The recipe's own settings stay."""
    sampler, filled = build("sampler", choice, inputs, lattice=lattice, training_seconds=None)
    tempers = isinstance(sampler, MarkovChain) and {"hottest", "replicas"} <= filled.settings.keys()
    action = lattice.interactions(Target.of(lattice)) if tempers and isinstance(lattice, Local) else None
    if action is None or not action.is_glass:
        return choice
    melting = float(f"{min(action.melting_scale(), LEAST_HEATING):.3g}")
    given = {spelling(name, filled.settings): value for name, value in choice.settings.items()}
    hottest = filled.settings["hottest"] if given.get("hottest") else melting
    rungs = 1 - math.log(hottest) * math.sqrt(lattice.space.size) / GLASS_STEP
    ladder = {"hottest": hottest, "replicas": min(1024, RUNGS_TOGETHER * math.ceil(rungs / RUNGS_TOGETHER))}
    return Choice(name=choice.name, **ladder | given)


@dataclass
class Plan:
    """`recipe` has every default filled in. Results are kept at several temperatures, its *nodes*."""

    recipe: Recipe
    inputs: Inputs

    def __post_init__(self) -> None:
        assert self.recipe.disorder is not None
        self.disorder: Disorder = self.recipe.disorder
        self.model = assemble(self.recipe.model_copy(deep=True), CPU, self.inputs)[0]
        self.lattice, self.chain = self.model.lattice, plain_chain(self.model)
        self._new_lattice = constructor("lattice", self.recipe.lattice, self.inputs)
        self.at = dict(self.lattice.couplings)
        #: The name of the coupling that differs between the nodes, if there are several.
        self.beta = inverse_temperature(Target.of(self.lattice))
        #: The factors on the action at which samples are drawn and measured.
        self.ladder = np.array(self.chain.ladder if self.chain and self.beta else [1.0])
        #: Each node's factor on the action, and the rung whose samples are reweighted to it.
        self.scales, self.rung_of = self._nodes()

    def _nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The run's own temperature comes first."""
        scales, rungs = np.unique(-self.ladder, return_index=True)
        step = min(LONGEST_STEP, REWEIGHTING_STEP / math.sqrt(self.lattice.space.size))
        beyond = [] if self.beta is None else [1, 2] if len(scales) > 2 else [1, 2, -1, -2]
        origins = np.array([0 if steps > 0 else rungs[-1] for steps in beyond], int)
        return np.append(-scales, self.ladder[origins] * np.exp(step * np.array(beyond))), np.append(
            rungs, origins
        )

    def couplings(self, scale: float) -> Couplings:
        return self.at if self.beta is None else self.at | {self.beta: self.at[self.beta] * float(scale)}

    @cached_property
    def overlap(self) -> Overlap | None:
        """With no vacancies, which each instance has to add."""
        lattice = self.lattice
        return overlap_of(lattice) and Overlap(lattice.geometry, lattice.space.q)  # type: ignore[attr-defined,arg-type]

    def seeds(self, first: int, count: int) -> np.ndarray:
        return (self.disorder.first_seed or 0) + first + np.arange(count)

    def choice(self, seed: int) -> Choice:
        """The [lattice] table of one instance."""
        return self.recipe.lattice.model_copy(update={"seed": int(seed)})

    def instance(self, seed: int) -> Lattice:
        lattice = self._new_lattice(seed=int(seed))
        lattice.own = self.lattice.own
        return lattice

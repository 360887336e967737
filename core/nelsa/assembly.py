"""From a recipe to components, with every check made before any work starts."""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from nelsa.errors import InputError
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.local import Local
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.training import GradientEstimator, Strategy
from nelsa.recipe import Estimate, Recipe, Sample, Train
from nelsa.resources import require_memory, stream_seed
from nelsa.settings import alternatives, build

DEFAULT_BATCH = 256
DEFAULT_LEARNING_RATE = 0.01
# The gradient, the optimiser's moments and bases, and its temporaries.
COPIES_OF_PARAMETERS = 16


@dataclass
class Model:
    """What a run file stores the state of."""

    lattice: Lattice
    sampler: Sampler
    strategies: list[Strategy]

    def modules(self) -> nn.Module:
        parts = {
            "lattice": self.lattice,
            "sampler": self.sampler,
            "strategies": nn.ModuleList(self.strategies),
        }
        return nn.ModuleDict(parts)

    def final_target(self, at: Couplings) -> Target:
        target = Target(self.lattice, at)
        for strategy in self.strategies:
            target = strategy.final_target(target)
        return target


def build_model(recipe: Recipe, lattice: Lattice, device: torch.device) -> tuple[Model, Recipe]:
    """The untrained model, and the recipe with all defaults filled in but the gradient's settings."""
    seed = secrets.randbits(48) if recipe.seed is None else recipe.seed
    suggested = Recipe.read({"lattice": "any"} | lattice.defaults(), "the lattice's defaults")
    choice = recipe.sampler or suggested.sampler
    if choice is None:
        raise InputError(f"Name a sampler in [sampler]. {alternatives('sampler', {'lattice': lattice})}")
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(stream_seed(seed, "weights"))
        sampler, choice = build("sampler", choice, lattice=lattice)
        recipe = _with_defaults(recipe, sampler.defaults(), lattice)
        strategies, choices = [], []
        for each in recipe.train.strategies or []:
            strategy, filled = build("strategy", each, lattice=lattice, sampler=sampler)
            sampler = strategy.wrap(sampler)
            strategies.append(strategy)
            choices.append(filled)
    model = Model(lattice, sampler, strategies)
    model.modules().to(device)
    train = recipe.train.model_copy(update={"strategies": choices})
    return model, recipe.model_copy(update={"seed": seed, "sampler": choice, "train": train})


def assemble(recipe: Recipe, device: torch.device) -> tuple[Model, GradientEstimator | None, Recipe]:
    """Everything that a new run needs, and its recipe with every default filled in."""
    lattice, recipe.lattice = build("lattice", recipe.lattice)
    if isinstance(lattice, Local):
        lattice.check_local_action()
    model, recipe = build_model(recipe, lattice, device)
    train, gradient = recipe.train, None
    if train.gradient is not None:
        gradient, train.gradient = build("gradient", train.gradient, lattice=lattice, sampler=model.sampler)
    elif train.steps or train.seconds:
        fitting = alternatives("gradient", {"lattice": lattice, "sampler": model.sampler})
        raise InputError(f"Training needs train.gradient. {fitting}")
    if recipe.estimate.estimator is None:
        raise InputError(f"Name an estimator in [estimate]. {alternatives('estimator', {})}")
    recipe.estimate.estimator = build("estimator", recipe.estimate.estimator)[1]
    weights = sum(parameter.nbytes for parameter in model.sampler.parameters())
    require_memory(
        model.sampler.training_bytes(train.batch or 0) + COPIES_OF_PARAMETERS * weights,
        f"Training on {lattice.space.size:,} sites in batches of {train.batch}",
        "Lower train.batch, or choose a smaller lattice.",
        device,
    )
    return model, gradient, recipe


def _with_defaults(recipe: Recipe, fragment: Mapping[str, Any], lattice: Lattice) -> Recipe:
    train = {"steps": 0, "batch": DEFAULT_BATCH, "learning_rate": DEFAULT_LEARNING_RATE}
    train |= fragment.get("train", {})
    if recipe.train.seconds is not None:
        del train["steps"]
    size = lattice.space.size
    sample = {"n": 10**6 if size <= 1024 else 10**5 if size <= 65536 else 10**4} | fragment.get("sample", {})
    tables = {
        "train": Train.read(train | recipe.train.model_dump(exclude_none=True), "[train]"),
        "sample": Sample.read(sample | recipe.sample.model_dump(exclude_none=True), "[sample]"),
        "estimate": Estimate.read(
            fragment.get("estimate", {}) | recipe.estimate.model_dump(exclude_none=True), "[estimate]"
        ),
    }
    return recipe.model_copy(update=tables)

"""Builds the components of a recipe, and makes every check before any work starts."""

import copy
import secrets
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from nelsa.interfaces.abilities import training_bytes
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.sampler import Sampler
from nelsa.interfaces.training import GradientEstimator, Strategy
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.observables import attach_observables
from nelsa.recipes.recipe import DEFAULT_OPTIMIZER, Choice, Estimate, Recipe, Sample, Train
from nelsa.recipes.registry import find
from nelsa.recipes.settings import alternatives, build, class_of
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import seeded_initialisation, stream_seed

DEFAULT_TRAINING = {"steps": 0, "batch": 256, "learning_rate": 0.01, "grow": 0}
# A network that starts from one at other couplings, on the same lattice, trains this many times fewer steps.
WARM_START_GAIN = 3
# Training holds this many copies of the weights: the gradient, and the optimiser's state and temporaries.
COPIES_OF_PARAMETERS = 16
# With requested errors, the first draw is only to tell how many samples they take.
FIRST_DRAW_FOR_ERRORS = 2**16


@dataclass
class Model:
    """The components whose state a run file stores."""

    lattice: Lattice
    sampler: Sampler
    strategies: list[Strategy]

    def modules(self) -> nn.Module:
        strategies = nn.ModuleList(self.strategies)
        return nn.ModuleDict({"lattice": self.lattice, "sampler": self.sampler, "strategies": strategies})

    def final_target(self, at: Couplings) -> Target:
        self.lattice.check(at)
        if at != self.lattice.couplings:
            self.lattice.moved_to(at)
        target = Target(self.lattice, at)
        for strategy in self.strategies:
            target = strategy.final_target(target)
        self.sampler.check(target)
        return target


def build_lattice(recipe: Recipe, inputs: Inputs | None = None) -> Lattice:
    """The lattice of a user's recipe, with the recipe's own observables, which are tried on it."""
    lattice = build("lattice", recipe.lattice, inputs)[0]
    attach_observables(recipe, lattice, drawing=True, inputs=inputs)
    return lattice


def build_model(
    recipe: Recipe,
    lattice: Lattice,
    device: torch.device,
    start: Sampler | None = None,
    inputs: Inputs | None = None,
) -> Model:
    """The untrained model. The seed, the sampler and the strategies are filled in in `recipe`."""
    attach_observables(recipe, lattice, drawing=True, inputs=inputs)
    recipe.seed = secrets.randbits(48) if recipe.seed is None else recipe.seed
    given = recipe.sampler or lattice.defaults().get("sampler")
    if given is None:
        raise InputError(f"Name a sampler in [sampler]. {alternatives('sampler', {'lattice': lattice})}")
    choice = Choice.read(given, "the lattice's defaults")

    given_to_sampler: dict[str, Any] = {
        "lattice": lattice,
        "training_seconds": recipe.train.seconds,
        "start": start,
    }

    # Only the lattice's texts are kept in the run file, by the names of its settings.
    folder = inputs and Inputs(inputs.folder)

    def new_sampler() -> Sampler:
        return build("sampler", choice, folder, **given_to_sampler)[0].to(device)

    with seeded_initialisation(stream_seed(recipe.seed, "weights")):
        sampler, recipe.sampler = build("sampler", choice, folder, **given_to_sampler)
        choices = _strategies(recipe, sampler)
        strategies, recipe.train.strategies = [], []
        for each in choices:
            wired: dict[str, Any] = {"lattice": lattice, "sampler": sampler, "new_sampler": new_sampler}
            strategy, filled = build("strategy", each, **wired)
            sampler = strategy.wrap(sampler)
            strategies.append(strategy)
            recipe.train.strategies.append(filled)
    model = Model(lattice, sampler, strategies)
    model.modules().to(device)
    return model


def _strategies(recipe: Recipe, sampler: Sampler) -> list[Choice]:
    if recipe.train.strategies is not None:
        return recipe.train.strategies
    gradient = recipe.train.gradient
    if gradient is not None and class_of(find("gradient", gradient.name)).supervised:
        return []
    return Train.read(sampler.defaults().get("train", {}), "the sampler's defaults").strategies or []


def _kind(model: Model) -> tuple[object, ...]:
    """What two models must have in common for one to start from the other's weights."""
    lattice = model.lattice
    sizes = getattr(lattice, "components", 1), getattr(lattice.space, "q", 0), len(lattice.extents)
    return type(lattice), type(model.sampler), *sizes


def _inherit(model: Model, start: Model) -> None:
    before = [weight.detach().clone() for weight in model.sampler.parameters()]
    if _kind(model) == _kind(start):
        model.sampler.inherit(start.sampler)
    if all(map(torch.equal, before, model.sampler.parameters(), strict=False)):
        raise InputError(
            "The run in train.start has no trained weights that fit this recipe. It needs the same kind of "
            "lattice, sampler and strategies; only couplings and extents may differ."
        )


def assemble(
    recipe: Recipe, device: torch.device, inputs: Inputs | None = None, start: Model | None = None
) -> tuple[Model, GradientEstimator | None]:
    """Everything that a new run needs. Every default is filled in in `recipe`."""
    lattice, recipe.lattice = build("lattice", recipe.lattice, inputs)
    lattice.check_local_action()
    usual = all(getattr(recipe.train, key) is None for key in ("gradient", "strategies", "start"))
    model = build_model(recipe, lattice, device, start.sampler if start else None, inputs)
    model.final_target(lattice.couplings)
    if start is not None:
        _inherit(model, start)
    # Growth is a default only when the recipe has a shape, and leaves the way of training to the sampler.
    if (
        not (usual and recipe.lattice.settings.get("shape") == list(lattice.extents))
        and recipe.train.grow is None
    ):
        recipe.train.grow = 0
    _fill_defaults(recipe, model, start is not None and start.lattice.extents == lattice.extents)
    train, gradient, wired = recipe.train, None, {"lattice": lattice, "sampler": model.sampler}
    weights = sum(parameter.nbytes for parameter in model.sampler.parameters())
    if train.gradient is not None:
        gradient, train.gradient = build("gradient", train.gradient, inputs, **wired)
    elif weights:
        raise InputError(f"Training needs train.gradient. {alternatives('gradient', wired)}")
    elif not model.strategies:
        train.steps, train.seconds = 0, None
    if weights or train.optimizer is not None:
        choice = train.optimizer or Choice(name=DEFAULT_OPTIMIZER)
        train.optimizer = build("optimizer", choice, parameters=list(model.sampler.parameters()))[1]
    if recipe.estimate.estimator is None:
        raise InputError(f"Name an estimator in [estimate]. {alternatives('estimator', wired)}")
    estimator, recipe.estimate.estimator = build("estimator", recipe.estimate.estimator)
    estimator.check(model.sampler.correlated)
    on_host = lattice if device.type == "cpu" else copy.deepcopy(lattice).cpu()
    estimator.check_run(Target.of(on_host), recipe.sample.configurations)
    require_memory(
        training_bytes(model.sampler, train.batch or 0) + COPIES_OF_PARAMETERS * weights,
        f"Training on {lattice.space.size:,} sites in batches of {train.batch}",
        "Lower train.batch, or choose a smaller lattice.",
        device,
    )
    return model, gradient


def _fill_defaults(recipe: Recipe, model: Model, warm: bool) -> None:
    fragment = model.sampler.defaults()
    train: dict[str, Any] = DEFAULT_TRAINING | fragment.get("train", {})
    sample = {"n": _default_samples(model.lattice)} | fragment.get("sample", {})
    for strategy in model.strategies:
        strategy.adjust_defaults(train, sample)
    if recipe.sample.errors:
        sample["n"] = min(sample["n"], FIRST_DRAW_FOR_ERRORS)
    train["steps"] //= WARM_START_GAIN if warm else 1
    if recipe.train.seconds is not None:
        del train["steps"]
    given = recipe.model_dump(exclude_none=True)
    if "configurations" not in recipe.sample.model_fields_set:
        del given["sample"]["configurations"]
    recipe.train = Train.read(train | given["train"], "[train]")
    recipe.sample = Sample.read(sample | given["sample"], "[sample]")
    recipe.estimate = Estimate.read(fragment.get("estimate", {}) | given["estimate"], "[estimate]")


def _default_samples(lattice: Lattice) -> int:
    size = lattice.space.size
    if not lattice.space.countable:
        # At four bytes a variable, the file stays under half a gigabyte.
        return next((n for n in (10**6, 10**5, 10**4) if n * size <= 1.2e8), 10**3)
    return 10**6 if size <= 1024 else 10**5 if size <= 65536 else 10**4

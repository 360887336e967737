"""Growth: training on smaller lattices first.

Weights that model short distances need as many samples on any lattice, and a small lattice's are cheaper.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from nelsa.interfaces.abilities import Growing, parts_with
from nelsa.interfaces.sampler import Sampler
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.runtime.errors import InputError

# Each larger lattice starts from a trained network, so its learning rate is this many times lower.
SLOWING = 2.5
# The coarsest sites are new on every lattice, and need some rate however often it has grown.
MOST_SLOWING = 10
LARGEST_RAISED_BATCH = 1024


def stage_batches(batch: int, grow: int) -> list[int]:
    """The batch of each lattice, smallest first. That one learns from nothing, and may get twice as many."""
    limits = [2 * LARGEST_RAISED_BATCH, *[LARGEST_RAISED_BATCH] * grow]
    return [max(batch, min(batch * 3 ** (grow - grown), limit)) for grown, limit in enumerate(limits)]


@contextmanager
def freezing(weights: Sequence[Tensor]) -> Iterator[None]:
    """Freezes weights to which the few samples of a large lattice would add more noise than they remove."""
    frozen = [weight.requires_grad_(False) for weight in weights if weight.requires_grad]
    try:
        yield
    finally:
        for weight in frozen:
            weight.requires_grad_()


def stages(recipe: Recipe, sampler: Sampler) -> list[Recipe]:
    """A recipe for each lattice, from the smallest to the recipe's own.

    Each stage takes all of `steps`, or its share of `seconds`. Smaller lattices get larger batches.
    """
    train, shape = recipe.train, recipe.lattice.settings.get("shape")
    if not train.grow:
        return [recipe]
    if not isinstance(shape, list) or train.start is not None or train.gradient is None:
        raise InputError(
            "train.grow needs a lattice with a `shape`, and a new network to train. Omit it, or train.start."
        )
    grown_cost = max((getattr(part, "grown_cost", 1) for part in parts_with(Growing, sampler)), default=1)
    found, costs = [], []
    for grown, batch in enumerate(stage_batches(train.batch or 0, train.grow)):
        extents = [math.ceil(extent / 2 ** (train.grow - grown)) for extent in shape]
        stage = recipe.model_copy(deep=True)
        stage.lattice = Choice(name=recipe.lattice.name, **recipe.lattice.settings | {"shape": extents})
        stage.train.batch = batch
        stage.train.learning_rate = (train.learning_rate or 0) / min(SLOWING**grown, MOST_SLOWING)
        found.append(stage)
        costs.append(batch * math.prod(extents) * (grown_cost if grown else 1))
    for stage, cost in zip(found, costs, strict=True):
        stage.train.seconds = train.seconds and train.seconds * cost / sum(costs)
    return found

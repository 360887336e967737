"""Trains on smaller lattices first.

Fine levels of a network need as many samples on any lattice, and a small lattice's cost less.
"""

import math

from nelsa.errors import InputError
from nelsa.recipe import Choice, Recipe

# Each larger lattice starts from a trained network, and learns at this many times less the rate.
SLOWING = 3
LARGEST_RAISED_BATCH = 1024


def stages(recipe: Recipe) -> list[Recipe]:
    """One for each lattice, from the smallest to the recipe's own.

    Each takes all of `steps`, or its share of `seconds`. Smaller lattices get larger batches.
    """
    train, shape = recipe.train, recipe.lattice.settings.get("shape")
    if not train.grow:
        return [recipe]
    if not isinstance(shape, list) or train.start is not None or train.gradient is None:
        raise InputError(
            "train.grow needs a lattice with a `shape`, and a new network to train. "
            "Leave it, or train.start, away."
        )
    found, costs, batch = [], [], train.batch or 0
    for grown in range(train.grow + 1):
        extents = [math.ceil(extent / 2 ** (train.grow - grown)) for extent in shape]
        stage = recipe.model_copy(deep=True)
        stage.lattice = Choice(name=recipe.lattice.name, **recipe.lattice.settings | {"shape": extents})
        raised = batch * math.prod(shape) // math.prod(extents)
        stage.train.batch = max(batch, min(raised, LARGEST_RAISED_BATCH))
        stage.train.learning_rate = (train.learning_rate or 0) / SLOWING**grown
        found.append(stage)
        costs.append(stage.train.batch * math.prod(extents))
    for stage, cost in zip(found, costs, strict=True):
        stage.train.seconds = train.seconds and train.seconds * cost / sum(costs)
    return found

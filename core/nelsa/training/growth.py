"""Growth: training on smaller lattices first.

Weights that model short distances need as many samples on any lattice, and a small lattice's are cheaper.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from torch import Tensor

from nelsa.interfaces.abilities import Coarse, Growing, parts_with
from nelsa.interfaces.sampler import Sampler
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.runtime.errors import InputError

# Each larger lattice starts from a trained network, so its learning rate is this many times lower.
SLOWING = 2.5
# The coarsest sites are new on every lattice, and need some rate however often it has grown.
MOST_SLOWING = 5
LARGEST_RAISED_BATCH = 1024
# A network that learns from translated copies of its draws takes only this share of the steps.
BRIEF_SHARE = 1 / 3


class Effort(NamedTuple):
    """The training on one lattice."""

    batch: int
    share_of_steps: float


def stage_efforts(batch: int, volumes: Sequence[int], shifted_from: float = math.inf) -> list[Effort]:
    """For lattices of these sizes, smallest first. That one learns from nothing, and may get more."""
    brief = [grown > 0 and sites >= shifted_from for grown, sites in enumerate(volumes)]
    found, unraised = [], brief.index(True) if any(brief) else len(volumes) - 1
    for grown, is_brief in enumerate(brief):
        raised = min(batch * 3 ** max(0, unraised - grown), LARGEST_RAISED_BATCH * (1 if grown else 2))
        found.append(Effort(max(batch, raised), BRIEF_SHARE if is_brief else 1))
    return found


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

    Each stage takes `steps`, or its share of `seconds`. Smaller lattices get larger batches.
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
    shapes = [[math.ceil(extent / 2**halvings) for extent in shape] for halvings in range(train.grow, -1, -1)]
    shifted_from = sampler.shifted_from if isinstance(sampler, Coarse) else math.inf
    efforts = stage_efforts(train.batch or 0, list(map(math.prod, shapes)), shifted_from)
    for grown, (extents, (batch, share)) in enumerate(zip(shapes, efforts, strict=True)):
        stage = recipe.model_copy(deep=True)
        stage.lattice = Choice(name=recipe.lattice.name, **recipe.lattice.settings | {"shape": extents})
        stage.train.batch, stage.train.steps = batch, train.steps and math.ceil(share * train.steps)
        stage.train.learning_rate = (train.learning_rate or 0) / min(SLOWING**grown, MOST_SLOWING)
        found.append(stage)
        costs.append(share * batch * math.prod(extents) * (grown_cost if grown else 1))
    for stage, cost in zip(found, costs, strict=True):
        stage.train.seconds = train.seconds and train.seconds * cost / sum(costs)
    return found

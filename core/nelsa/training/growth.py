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
# A network that needs only a share of the steps has inherited more, and gains from a lower rate.
MOST_SLOWING_IF_BRIEF = 10
LARGEST_RAISED_BATCH = 1024


class Effort(NamedTuple):
    """The training on one lattice."""

    batch: int
    share_of_steps: float


def stage_efforts(
    batch: int, volumes: Sequence[int], step_shares: Sequence[float] = (1,), shifted_from: float = math.inf
) -> list[Effort]:
    """For lattices of these sizes, smallest first. That one learns from nothing, and may get more."""
    found, last = [], len(volumes) - 1
    unraised = next((grown for grown in range(1, last) if volumes[grown] >= shifted_from), last)
    for grown in range(len(volumes)):
        raised = min(batch * 3 ** max(0, unraised - grown), LARGEST_RAISED_BATCH * (1 if grown else 2))
        found.append(Effort(max(batch, raised), step_shares[min(grown, len(step_shares) - 1)]))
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

    Each stage takes its share of `steps` or of `seconds`. Smaller lattices get larger batches.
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
    plan = (sampler.step_shares, sampler.shifted_from) if isinstance(sampler, Coarse) else ()
    efforts = stage_efforts(train.batch or 0, list(map(math.prod, shapes)), *plan)
    for grown, (extents, (batch, share)) in enumerate(zip(shapes, efforts, strict=True)):
        stage = recipe.model_copy(deep=True)
        stage.lattice = Choice(name=recipe.lattice.name, **recipe.lattice.settings | {"shape": extents})
        stage.train.batch, stage.train.steps = batch, train.steps and math.ceil(share * train.steps)
        slowing = min(SLOWING**grown, MOST_SLOWING_IF_BRIEF if share < 1 else MOST_SLOWING)
        stage.train.learning_rate = (train.learning_rate or 0) / slowing
        found.append(stage)
        costs.append(share * batch * math.prod(extents) * (grown_cost if grown else 1))
    for stage, cost in zip(found, costs, strict=True):
        stage.train.seconds = train.seconds and train.seconds * cost / sum(costs)
    return found

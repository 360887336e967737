"""The cost of training, and the network and batch that make the best of a given time.

Times are those of a reference machine, two cores with AVX2. So a recipe gives the same network everywhere.
"""

import math
from typing import Any

from nelsa.toolkit import Effort, stage_efforts
from nelsa_samplers.autoregressive.conditionals import Conditional
from nelsa_samplers.multiscale.dense import BLOCK_ROWS
from nelsa_samplers.multiscale.lookups import GROUP
from nelsa_samplers.multiscale.sizes import Sizes

# In nanoseconds, for one site of one sample: a product, a hidden unit, and one number of its distribution.
PRODUCT, UNIT, OUTPUT = 0.01, 0.2, 1.2
# Where a first layer is looked up in tables, this share of its products' time is saved.
SAVED_BY_TABLES = 0.45
# The heat bath and the action take so long for each site.
SITE = 2.0
# The gradient evaluates the network again, and takes this many times as long as a draw.
GRADIENT = 1.8
# Without disorder or frustration, a timed training takes the gradient of only this share of each batch.
KEPT_SHARE = 0.375
STEP_SECONDS = 3e-3
# Scoring translated copies of the draws makes a step this many times as long.
WITH_COPIES = 1.8
# The sizes in `sizes` suit this much training on each lattice of a growth, or so many samples.
USUAL_SECONDS, USUAL_SAMPLES = 4.0, 5e5
# Fitted to critical Ising: the best network grows with these powers of the time, up to this much more time.
HIDDEN_POWER, CONTEXT_POWER, MOST_EFFORT = 0.2, 0.15, 1000
# `reinforce` keeps at least so many draws.
FEWEST_KEPT = 256
BATCHES = (64, 128, 256, 512, 1024, 2048)


def settled_levels(volume: int) -> int:
    """A level has learnt all that it can once its sites fill a lattice of 16 x 16."""
    return max(1, (volume.bit_length() - 9) // 2)


def sample_seconds(sizes: Sizes, volume: int, family: Conditional, frozen: int = 0, kept: float = 1) -> float:
    """For one sample in a step. A `kept` share has a gradient, except in the `frozen` finest levels."""
    total, last = SITE * family.copies, len(sizes.context) - 1
    for level, (context, hidden) in enumerate(zip(sizes.context, sizes.hidden, strict=True)):
        # Half of the sites are left to the heat bath, and each level holds three quarters of the rest.
        share = 0.5 if not last else 0.25 if not level else 4.0**-level * (1 if level == last else 0.75)
        products = (context * family.features + family.outputs) * (hidden + 1)
        cost = family.copies * (PRODUCT * products + UNIT * hidden) + OUTPUT * family.outputs
        saved = SAVED_BY_TABLES * PRODUCT * family.copies * products * family.fits_bytes
        total += share * (cost - saved + (GRADIENT * cost - saved) * kept * (level >= min(frozen, last)))
    return 1e-9 * volume * total


def kept_share(sizes: Sizes) -> float:
    return KEPT_SHARE if sizes.effort == 1 else 1


def _volumes(sizes: Sizes, volume: int) -> list[int]:
    return [volume >> 2 * halvings for halvings in range(sizes.halvings, -1, -1)]


def _efforts(sizes: Sizes, volume: int, batch: int) -> list[Effort]:
    return stage_efforts(batch, _volumes(sizes, volume), sizes.step_shares, sizes.shifted_from)


def _whole_stages(sizes: Sizes, volume: int) -> float:
    """The steps on all lattices of the growth, as a multiple of those on the smallest."""
    return sum(effort.share_of_steps for effort in _efforts(sizes, volume, 1))


def step_seconds(sizes: Sizes, volume: int, family: Conditional, batch: int, keep: float) -> float:
    """For one step on each lattice of the growth."""
    total, volumes, efforts = 0.0, _volumes(sizes, volume), _efforts(sizes, volume, batch)
    for grown, (sites, (own, share)) in enumerate(zip(volumes, efforts, strict=True)):
        # Picking the samples out costs a little too.
        kept = min(1, max(keep, FEWEST_KEPT / own) + 0.1)
        frozen = grown and settled_levels(sites)
        drawn = own * (WITH_COPIES if sites >= sizes.shifted_from else 1)
        total += share * (STEP_SECONDS + drawn * sample_seconds(sizes, sites, family, frozen, kept))
    return total


def widened(sizes: Sizes, volume: int, family: Conditional, seconds: float | None) -> Sizes:
    """More time goes partly into a larger network, since the usual one would stop improving."""
    smallest = sample_seconds(sizes, volume >> 2 * sizes.halvings, family)
    usual = max(USUAL_SECONDS, USUAL_SAMPLES * sizes.effort * smallest) * _whole_stages(sizes, volume)
    effort = min((seconds or 0) / usual, MOST_EFFORT)
    if effort <= 1:
        return sizes
    context = [4 * round(each * effort**CONTEXT_POWER / 4 + 0.01) for each in sizes.context]
    if family.fits_bytes:
        # A table's last few inputs cost nothing.
        context = [each + -(each + family.biased) % GROUP for each in context]
    # With the linear unit, these fill whole blocks of the kernels.
    hidden = [BLOCK_ROWS * round((each * effort**HIDDEN_POWER + 1) / BLOCK_ROWS) - 1 for each in sizes.hidden]
    return sizes._replace(context=context, hidden=hidden)


def within(sizes: Sizes, volume: int, family: Conditional, seconds: float) -> dict[str, Any]:
    """The steps and the batch that take `seconds`. A longer training has more of both."""
    steps = {
        batch: seconds / step_seconds(sizes, volume, family, batch, kept_share(sizes)) for batch in BATCHES
    }
    fewest = 170 * seconds**0.5 * (sizes.halvings + 1) / _whole_stages(sizes, volume)
    batch = max((each for each in BATCHES if steps[each] >= fewest), default=BATCHES[0])
    first = _efforts(sizes, volume, batch)[0].batch
    # A step's noise must fall as training goes on, and it is larger for small batches.
    rate = 0.017 * math.sqrt(first / 2048) * min(1, (500 / steps[batch]) ** 0.3) / math.sqrt(sizes.effort)
    gradient = {"name": sizes.gradient(volume), "keep": kept_share(sizes)}
    rounded = 100 * math.ceil(steps[batch] / 100)
    return {"steps": rounded, "batch": batch, "learning_rate": round(rate, 4), "gradient": gradient}

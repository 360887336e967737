"""Over-relaxes the number of bonds in the Fortuin-Kasteleyn representation.

Given the spins, the number of bonds is binomial, and the number from the round before is a fair draw of it.
Drawing it afresh makes the energy diffuse (Li and Sokal, Phys. Rev. Lett. 63, 827). Reflecting the old number
in the mean keeps the distribution too, and lets the energy move further.
"""

import numpy as np

from nelsa.lanes import Array, LaneNoise, Value, Variable, constant, count_ones, loop, repeated, when, where
from nelsa_samplers.clusters.flood import below
from nelsa_samplers.clusters.tiles import BITS

# Bonds are added or removed by trying random places, so at least one in so many must be of either sort.
RAREST = 16
# One round in so many keeps the fresh number, since reflections alone might not reach every state.
FRESH_EVERY = 16


def overrelax(
    bonds: Array, satisfied: Array, among: Array, breaking: Value, former: Value, dice: LaneNoise
) -> Value:
    """Changes freshly drawn `bonds` to the reflection of their `former` number, unless that is negative.

    Returns their number. All sets of so many `satisfied` bonds `among` some stay equally likely.
    """
    words, count, possible = bonds.shape[0], Variable(0), Variable(0)
    for word in loop(words):
        count.value += count_ones(bonds[word] & among[word])
        possible.value += count_ones(satisfied[word] & among[word])
    rarer = possible.value * where(breaking < 0.5, breaking, 1 - breaking)
    with when((former >= 0) & (RAREST * rarer >= BITS * words) & (below(FRESH_EVERY, dice) != 0)):
        goal = _reflected(former, possible.value, breaking, dice)
        adding = -(goal > count.value).to(np.uint64)
        left = Variable(where(goal > count.value, goal - count.value, count.value - goal))
        # A bond can be added where it is satisfied but absent, and removed where it is present.
        with when(left.value > 0), repeated() as again:
            place = below(BITS * words, dice)
            word, bit = place >> 6, (place & BITS - 1).to(np.uint64)
            changed = (bonds[word] ^ satisfied[word] & adding) & among[word] & constant(1, np.uint64) << bit
            bonds[word] ^= changed
            left.value -= changed != 0
            again.value = left.value > 0
        count.value = goal
    return count.value


def _reflected(count: Value, possible: Value, breaking: Value, dice: LaneNoise) -> Value:
    """A Metropolis step of a binomial number to its mirror image, which is nearly as likely."""
    image = (2 * possible * (1 - breaking) + 0.5).to(np.int64) - count
    low, high = where(image < count, image, count), where(image < count, count, image)
    odds, ratio = (1 - breaking) / breaking, Variable(constant(1, np.float64))
    for k in loop(low, high):
        ratio.value *= odds * (possible - k) / (k + 1)
    uniform = dice.uniform(1).item()
    accepted = where(image < count, uniform * ratio.value < 1, uniform < ratio.value)
    return where(accepted & (low >= 0) & (high <= possible), image, count)

"""The heat bath of two-state spins with up to four neighbours, by table look-ups.

The neighbours have 16 combinations. The usual formulas are evaluated for those alone, and a byte shuffle then
picks from the results for 32 samples at once.
"""

from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from nelsa.lanes import (
    Array,
    LaneNoise,
    Lanes,
    Symbols,
    Value,
    Variable,
    constant,
    interleaved,
    looked_up,
    shuffled,
    when,
    where,
)
from nelsa_samplers.autoregressive.conditionals import Binary
from nelsa_samplers.multiscale.lookups import for_interleaving

MOST_NEIGHBOURS = 4
COMBINATIONS, SAMPLES = 2**MOST_NEIGHBOURS, 32
# A random number's first bytes settle its comparison with a chance, in all but one case of 65,536.
LEADING_BYTES = 2


class BathTables:
    """Those of one site. A table has a byte for each combination, so a float32 takes four tables."""

    def __init__(self, family: Binary, degree: int) -> None:
        self._family, self._degree = family, degree

        def tables(count: int) -> list[Variable]:
            return [Variable(constant(0, np.uint8, COMBINATIONS)) for _ in range(count)]

        self._log_up, self._log_down = tables(4), tables(4)
        #: The more probable spin, and the other's chance: its leading bytes, and the fraction after them.
        (self._likely,), self._leading, self._fraction = tables(1), tables(LEADING_BYTES), tables(4)

    def load(self, site: Value, strengths: Array, own: Array, common: Array) -> None:
        """The sites come in order, and mostly have the tables of the one before."""
        before = where(site > 0, site - 1, 0)
        numbers = [(strengths, (k,)) for k in range(self._degree)] + [(own, (0, 0))]
        with when(reduce(or_, (x[site, *k] != x[before, *k] for x, k in numbers), site == 0)):
            spins = [constant(1.0 - 2 * (np.arange(COMBINATIONS) >> k & 1)) for k in range(self._degree)]
            pull = sum(strengths[site, k] * each for k, each in enumerate(spins))
            self._tabulate(self._family.exact_logits(*map(_as_site, (pull, own[site, 0, 0], common[0, 0]))))

    def _tabulate(self, logits: Any) -> None:
        scores: list[Any] = [self._family.log_prob(logits, _as_site(constant(spin))) for spin in (1.0, -1.0)]
        for tables, score in zip((self._log_up, self._log_down), scores, strict=True):
            _store(score.item(), tables)
        self._likely.value = where(logits.item() < 0, constant(-1, np.int8), 1)
        rest = scores[0].minimum(scores[1]).exp()
        for table in self._leading:
            digit = (256 * rest).floor()
            table.value, rest = digit.item().to(np.int32), 256 * rest - digit
        _store(rest.item(), self._fraction)

    def combinations(self, neighbours: list[Value]) -> Value:
        """From the neighbours' spins, as bytes."""
        return reduce(
            or_, (where(each < 0, constant(1 << k, np.uint8), 0) for k, each in enumerate(neighbours))
        )

    def draw(self, combinations: Value, noise: LaneNoise) -> Value:
        """The spins, as bytes. A random number is compared with the rarer one's chance, byte by byte."""
        rarer, tied = Variable(constant(False, bool, SAMPLES)), constant(True, bool, SAMPLES)
        for table in self._leading:
            random, digit = noise.word().view(np.uint8), looked_up(table.value, combinations)
            rarer.value |= tied & (random < digit)
            tied &= random == digit
        with when(tied.any(), likely=False):
            places = for_interleaving(combinations)
            fractions = _floats([looked_up(each.value, places) for each in self._fraction])
            parts = [noise.uniform(1).item() < each for each in fractions]
            halves = [shuffled(range(SAMPLES // 2), *parts[k : k + 2]) for k in (0, 2)]
            rarer.value |= tied & shuffled(range(SAMPLES), *halves)
        likely = looked_up(self._likely.value, combinations).view(np.int8)
        return where(rarer.value, -likely, likely)

    def add_log_prob(self, combinations: Value, spins: Value, log_q: Array) -> None:
        # A shuffle gives 0 where the highest bit of the place is set.
        places = for_interleaving(combinations | spins.view(np.uint8) & 0x80)
        planes = [
            looked_up(up.value, places) | looked_up(down.value, places ^ 0x80)
            for up, down in zip(self._log_up, self._log_down, strict=True)
        ]
        for k, each in enumerate(_floats(planes)):
            log_q[Lanes(k * SAMPLES // 4, SAMPLES // 4)] += each


def _as_site(number: Any) -> Any:
    return Symbols([[[number]]])


def _store(numbers: Value, tables: list[Variable]) -> None:
    for k, table in enumerate(tables):
        table.value = shuffled(range(k, 4 * COMBINATIONS, 4), numbers.view(np.uint8))


def _floats(planes: list[Value]) -> list[Value]:
    """Joins the four bytes of each sample."""
    halves = zip(interleaved(*planes[:2]), interleaved(*planes[2:]), strict=True)
    return [
        each.view(np.float32)
        for low, high in halves
        for each in interleaved(low.view(np.uint16), high.view(np.uint16))
    ]

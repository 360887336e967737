"""The Fortuin-Kasteleyn clusters of Ising and Potts spins, and sums over them.

Given its bonds, each cluster takes any state with equal probability. So in the mean square of a sum over
sites, the products between two clusters vanish, and what is left is the sum of each cluster's own square.
"""

import numpy as np

from nelsa import InputError
from nelsa.toolkit import Interactions, compiled, only_tells_equal


class Clusters:
    """For `states` as (sample, site). A cluster's *amplitude* in a pattern is its sum of spins times that."""

    def __init__(self, local: Interactions, states: np.ndarray, rng: np.random.Generator) -> None:
        pair, links = local.pair, local.links
        costs = links.data * (pair[0, 1] - pair[0, 0])
        fits = only_tells_equal(pair) and (len(pair) == 2 or (costs >= 0).all())
        if not fits or np.ptp(local.site, axis=1).any():
            raise InputError(
                "Clusters need Ising spins or ferromagnetic Potts spins, and no field. "
                "Use the estimator 'importance'."
            )
        # Unsigned indices spare the kernels a check for negative ones.
        bonds = links.indptr.astype(np.uint32), links.indices.astype(np.uint32)
        #: For each sample, the sites cluster by cluster, their signs, and where each cluster ends among them.
        self._found = _grow(*bonds, -np.expm1(-abs(costs)), costs > 0, np.ascontiguousarray(states), rng)

    def powers(self, patterns: np.ndarray, power: int) -> np.ndarray:
        """The sum of the amplitudes' squares or fourth powers, as (sample, pattern)."""
        return np.column_stack([_powers(*self._found, each, power == 4) for each in patterns.astype(float)])

    def correlator(self, patterns: np.ndarray, slices: np.ndarray) -> np.ndarray:
        """The sum of the products of amplitudes within two slices, as (sample, distance)."""
        return np.sum([_correlator(*self._found, each, slices) for each in patterns.astype(float)], 0)


@compiled
def _grow(
    starts: np.ndarray,
    neighbours: np.ndarray,
    chances: np.ndarray,
    attracts: np.ndarray,
    states: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, ...]:
    count, volume = states.shape
    sites, signs = np.empty((count, volume), np.uint32), np.empty((count, volume), np.int8)
    ends = np.zeros((count, volume), np.bool_)
    for sample in range(count):
        state, members, found = states[sample], sites[sample], np.zeros(volume, np.bool_)
        size = done = 0
        for seed in range(volume):
            if found[seed]:
                continue
            members[size], found[seed] = seed, True
            size += 1
            while done < size:
                i = members[done]
                signs[sample, done] = 1 if state[i] == state[seed] else -1
                done += 1
                for link in range(starts[i], starts[i + 1]):
                    j = neighbours[link]
                    if (not found[j]) & ((state[i] == state[j]) == attracts[link]):
                        members[size], found[j] = j, rng.random() < chances[link]
                        size += found[j]
            ends[sample, size - 1] = True
    return sites, signs, ends


@compiled
def _powers(
    sites: np.ndarray, signs: np.ndarray, ends: np.ndarray, pattern: np.ndarray, fourth: bool
) -> np.ndarray:
    totals = np.empty(len(sites))
    for sample in range(len(sites)):
        total = amplitude = 0.0
        for k in range(sites.shape[1]):
            amplitude += signs[sample, k] * pattern[sites[sample, k]]
            # Branches would often be mispredicted.
            square = (amplitude * ends[sample, k]) ** 2
            total += square * (square if fourth else 1)
            amplitude *= not ends[sample, k]
        totals[sample] = total
    return totals


@compiled
def _correlator(
    sites: np.ndarray, signs: np.ndarray, ends: np.ndarray, pattern: np.ndarray, slices: np.ndarray
) -> np.ndarray:
    period, width = slices.max() + 1, 0
    totals, amplitudes = np.zeros((len(sites), period)), np.zeros(period)
    touched, is_touched = np.empty(period + 1, np.int64), np.zeros(period, np.bool_)
    for sample in range(len(sites)):
        for k, site in enumerate(sites[sample]):
            touched[width] = place = slices[site]
            amplitudes[place] += signs[sample, k] * pattern[site]
            width += not is_touched[place]
            is_touched[place] = True
            if ends[sample, k]:
                for one in touched[:width]:
                    for other in touched[:width]:
                        totals[sample, other - one] += amplitudes[one] * amplitudes[other]
                for one in touched[:width]:
                    amplitudes[one], is_touched[one] = 0, False
                width = 0
    return totals[:, : period // 2 + 1]

"""The compiled updates."""

from typing import NamedTuple

import numpy as np

from nelsa.toolkit import compiled, inlined
from nelsa_samplers.chains.random import accepts, below

LN_2 = np.log(2)
NO_CHANGE = 1e-12
# In one phase, clusters cover this many times the sites that they were tuned to less than once in 1e12.
LARGEST_EXCESS = 16


class Action(NamedTuple):
    """S as `toolkit.Interactions` states it, with the links in CSR form, and the target's bias."""

    site: np.ndarray
    pair: np.ndarray
    row_starts: np.ndarray
    neighbours: np.ndarray
    strengths: np.ndarray
    #: Permutations of the states that keep `pair`; the inverse of each is there as often.
    relabellings: np.ndarray
    bias_low: float
    bias_step: float
    #: Empty when there is no bias.
    bias_table: np.ndarray


@compiled
def total(action: Action, states: np.ndarray) -> float:
    site, pair, starts, neighbours, strengths = action[:5]
    summed = 0.0
    for i in range(len(states)):
        summed += site[i, states[i]]
        for link in range(starts[i], starts[i + 1]):
            summed += 0.5 * strengths[link] * pair[states[i], states[neighbours[link]]]
    return summed


@inlined
def _bias(table: np.ndarray, low: float, step: float, value: float) -> float:
    if not len(table):
        return 0.0
    place = min(max((value - low) / step, 0.0), len(table) - 1.0)
    knot = min(int(place), len(table) - 2)
    return table[knot] + (place - knot) * (table[knot + 1] - table[knot])


@inlined
def _other_state(state: np.int64, q: int, rng: np.ndarray) -> np.int64:
    other = state + 1 + (below(q - 1, rng) if q > 2 else 0)
    return other - q if other >= q else other


@compiled
def sweep(action: Action, states: np.ndarray, scale: float, value: float, rng: np.ndarray) -> float:
    """A Metropolis update of each site in turn. Returns the new action."""
    site, pair, starts, neighbours, strengths, _, low, step, table = action
    half = np.uint64((len(states) + 1) // 2)
    for turn in range(np.uint64(len(states))):
        # Even sites, then odd ones: the processor overlaps updates that do not wait for a neighbour's.
        i = turn + turn if turn < half else (turn - half) * np.uint64(2) + np.uint64(1)
        old = states[i]
        new = np.uint8(_other_state(np.int64(old), len(pair), rng))
        change = site[i, new] - site[i, old]
        for link in range(starts[i], starts[i + np.uint64(1)]):
            other = states[neighbours[link]]
            change += strengths[link] * (pair[new, other] - pair[old, other])
        cost = scale * change
        if len(table):
            cost += _bias(table, low, step, value + change) - _bias(table, low, step, value)
        # Always taking a free move would make sweeps in a fixed order cycle on some lattices.
        accepted = accepts(LN_2 if abs(cost) < NO_CHANGE else cost, rng)
        states[i] = old + accepted * (np.int64(new) - old)
        value += accepted * change
    return value


@compiled
def relabel(action: Action, states: np.ndarray, scale: float, value: float, rng: np.ndarray) -> float:
    """Proposes to permute the states everywhere, which crosses between ordered phases."""
    site, _, _, _, _, relabellings, low, step, table = action
    order, change = relabellings[below(len(relabellings), rng)], 0.0
    for i in range(len(states)):
        change += site[i, order[states[i]]] - site[i, states[i]]
    cost = scale * change + _bias(table, low, step, value + change) - _bias(table, low, step, value)
    if not accepts(cost, rng):
        return value
    for i in range(len(states)):
        states[i] = order[states[i]]
    return value + change


@compiled
def flip_clusters(
    action: Action, states: np.ndarray, scale: float, count: int, covering: float, rng: np.ndarray
) -> tuple[int, int]:
    """Wolff updates, each of which swaps two states on a cluster, which should cover `covering` sites.

    Returns the clusters' total size, and the count to use from now on. That falls if they have far outgrown
    it, as when the lattice orders: so many large clusters would take V times as long as a sweep.
    """
    site, pair, starts, neighbours, strengths = action[:5]
    members, inside = np.empty(len(states) + 1, np.uint32), np.zeros(len(states), np.bool_)
    stiffness, grown = scale * (pair[0, 1] - pair[0, 0]), 0
    # When hot, clusters are single sites, and a fixed count would keep the magnetisation's parity.
    for flipped in range(count + below(2, rng)):
        seed = below(len(states), rng)
        first = np.int64(states[seed])
        second = _other_state(first, len(pair), rng)
        members[0], inside[seed] = seed, True
        size, done, cost = 1, 0, 0.0
        while done < size:
            i = members[done]
            done += 1
            here = states[i]
            cost += site[i, first + second - here] - site[i, here]
            for link in range(starts[i], starts[i + 1]):
                j = neighbours[link]
                # A bond holds when swapping only its first end would cost action.
                broken = stiffness * strengths[link]
                held = here if broken > 0 else first + second - here
                # Without branches, which would be mispredicted half of the time.
                joins = (states[j] == held) & (not inside[j]) & (not accepts(abs(broken), rng))
                members[size] = j
                inside[j] |= joins
                size += joins
        accepted = accepts(scale * cost, rng)
        for i in members[:size]:
            inside[i] = False
            if accepted:
                states[i] = first + second - states[i]
        grown += size
        if grown > LARGEST_EXCESS * covering:
            return grown, max(1, flipped // 2)
    return grown, count


@compiled
def exchange(
    replicas: np.ndarray, values: np.ndarray, scales: np.ndarray, first: int, rng: np.ndarray
) -> None:
    """Offers every other pair of neighbours, from `first`, to swap their states and their actions."""
    for r in range(first, len(scales) - 1, 2):
        if accepts((scales[r] - scales[r + 1]) * (values[r + 1] - values[r]), rng):
            values[r], values[r + 1] = values[r + 1], values[r]
            for i in range(replicas.shape[1]):
                replicas[r, i], replicas[r + 1, i] = replicas[r + 1, i], replicas[r, i]


@compiled
def advance(
    action: Action,
    replicas: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    sweeps: int,
    clusters: np.ndarray,
    covering: float,
    record: np.ndarray,
    rng: np.ndarray,
) -> np.ndarray:
    """Fill `record` with the states of replica 0, exchanging replicas between neighbouring `scales`.

    `values` holds each replica's action. Each sample takes `sweeps` sweeps, or `clusters[replica]`
    cluster flips. Returns the total size of each replica's clusters.
    """
    grown = np.zeros(len(scales))
    for sample in range(len(record)):
        for r in range(len(scales)):
            for _ in range(sweeps):
                values[r] = sweep(action, replicas[r], scales[r], values[r], rng)
            if clusters[r]:
                size, clusters[r] = flip_clusters(action, replicas[r], scales[r], clusters[r], covering, rng)
                grown[r] += size
                values[r] = total(action, replicas[r]) if len(scales) > 1 else 0.0
            if r == 0:
                values[r] = relabel(action, replicas[r], scales[r], values[r], rng)
        exchange(replicas, values, scales, sample % 2, rng)
        for i in range(replicas.shape[1]):
            record[sample, i] = replicas[0, i]
    return grown

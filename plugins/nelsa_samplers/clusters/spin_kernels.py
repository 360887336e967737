"""The action of discrete variables, and the change of all sites, for updates of one replica at a time."""

from typing import NamedTuple

import numpy as np

from nelsa.toolkit import bias_at, compiled, inlined
from nelsa_samplers.clusters.random import accepts, below

_bias_at = inlined(bias_at)


class Action(NamedTuple):
    """S as `Interactions` states it, with the links in CSR form, and the target's bias."""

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
    #: Whether a cluster is reflected on the circle of all states. Otherwise it only swaps two.
    mirrors: bool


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
def _bias_change(value: float, change: float, low: float, step: float, table: np.ndarray) -> float:
    return _bias_at(value + change, low, step, table) - _bias_at(value, low, step, table)


@inlined
def _other_state(state: np.int64, q: int, rng: np.ndarray) -> np.int64:
    other = state + 1 + (below(q - 1, rng) if q > 2 else 0)
    return other - q if other >= q else other


@compiled
def relabel(action: Action, states: np.ndarray, scale: float, value: float, rng: np.ndarray) -> float:
    """Proposes to permute the states everywhere, which crosses between ordered phases."""
    site, _, _, _, _, relabellings, low, step, table, _ = action
    order, change = relabellings[below(len(relabellings), rng)], 0.0
    for i in range(len(states)):
        change += site[i, order[states[i]]] - site[i, states[i]]
    cost = scale * change + (_bias_change(value, change, low, step, table) if len(table) else 0.0)
    if not accepts(cost, rng):
        return value
    for i in range(len(states)):
        states[i] = order[states[i]]
    return value + change

"""Replica exchange of continuous fields. One loop runs compiled for Metropolis, and else in Python."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.extending import overload
from torch import Tensor

from nelsa import Target, Walker
from nelsa.toolkit import Snapshot, compiled, draw_seed
from nelsa_samplers.chains.field_actions import Cosines, Quartic, Rows, local_action
from nelsa_samplers.chains.field_kernels import advance_angles, advance_vectors
from nelsa_samplers.chains.field_walkers import AngleWalker, FieldWalker, VectorWalker
from nelsa_samplers.chains.hybrid import value_and_gradient
from nelsa_samplers.chains.kernels import exchange
from nelsa_samplers.chains.random import below, new_stream


class VectorMoves(NamedTuple):
    action: Quartic
    steps: np.ndarray
    sweeps: int
    clusters: np.ndarray
    covering: int


class AngleMoves(NamedTuple):
    action: Cosines
    steps: np.ndarray
    offers: int


def move(moves: Any, states: np.ndarray, ladder: np.ndarray, rng: np.ndarray) -> np.ndarray:
    """Updates the replicas, and returns their actions. In Python, `moves` is a function that does so."""
    return moves(states)


@overload(move, jit_options={"error_model": "numpy"})
def _compiled_form(moves: Any, states: np.ndarray, ladder: np.ndarray, rng: np.ndarray) -> Callable[..., Any]:
    return _of_vectors if moves.instance_class is VectorMoves else _of_angles


def _of_vectors(moves: Any, states: np.ndarray, ladder: np.ndarray, rng: np.ndarray) -> np.ndarray:
    (starts, columns, strengths), quadratic, quartic, components = moves.action
    values, unused = np.empty(len(states)), np.empty_like(states[:1])
    for r, factor in enumerate(ladder):
        links = Rows(starts, columns, factor * strengths)
        hotter = Quartic(links, factor * quadratic, factor * quartic, components)
        advance_vectors(
            hotter, states[r], moves.sweeps, moves.steps[r], moves.clusters[r], moves.covering, unused, rng
        )
        values[r] = value_and_gradient(moves.action, states[r], unused[0])
    return values


def _of_angles(moves: Any, states: np.ndarray, ladder: np.ndarray, rng: np.ndarray) -> np.ndarray:
    loops, members, strength = moves.action
    values, unused = np.empty(len(states)), np.empty_like(states[:1])
    for r, factor in enumerate(ladder):
        hotter = Cosines(loops, members, factor * strength)
        advance_angles(hotter, states[r], moves.offers, moves.steps[r], unused, rng)
        values[r] = value_and_gradient(moves.action, states[r], unused[0])
    return values


@compiled
def _exchanges(
    moves: Any, states: np.ndarray, ladder: np.ndarray, record: np.ndarray, rng: np.ndarray
) -> None:
    for row in record:
        values = move(moves, states, ladder, rng)
        exchange(states, values, ladder, int(below(2, rng)), rng)
        row[:] = states[0]


def compiles(kind: type[Walker], angular: bool) -> bool:
    return kind is (AngleWalker if angular else VectorWalker)


class ExchangeWalker(Walker):
    """Replicas at the target's action times `ladder`, which exchange states. The first is recorded."""

    def __init__(self, replicas: list[FieldWalker], ladder: np.ndarray) -> None:
        self.replicas, self.ladder = replicas, ladder

    def _rungs(self, target: Target) -> list[tuple[FieldWalker, Target]]:
        pairs = zip(self.replicas, self.ladder, strict=True)
        return [(replica, replace(target, scale=target.scale * factor)) for replica, factor in pairs]

    def advance(self, n: int, target: Target, rng: torch.Generator) -> Tensor:
        first, states = self.replicas[0], np.stack([replica.state for replica in self.replicas])
        record = np.empty((n, len(first.state)))
        arguments = states, self.ladder, record, new_stream(draw_seed(rng))
        if compiles(type(first), first.angular):
            _exchanges(self._moves(target), *arguments)
        else:
            source = np.random.default_rng(draw_seed(rng))
            _exchanges.py_func(partial(self._move, self._rungs(target), source), *arguments)
        for replica, state in zip(self.replicas, states, strict=True):
            replica.state = state.copy()
        return first.published(record, rng)

    def _moves(self, target: Target) -> VectorMoves | AngleMoves:
        replicas: list[Any] = self.replicas
        action = replicas[0].prepared(target, local_action)
        steps = np.array([replica.step for replica in replicas], float)
        if replicas[0].angular:
            return AngleMoves(action, steps, replicas[0].moves)
        clusters = np.array([each.clusters for each in replicas])
        return VectorMoves(action, steps, replicas[0].sweeps, clusters, replicas[0].covering)

    def _move(
        self, rungs: list[tuple[FieldWalker, Target]], source: np.random.Generator, states: np.ndarray
    ) -> np.ndarray:
        for state, (replica, aim) in zip(states, rungs, strict=True):
            replica.state = state.copy()
            replica.fill(state[None], aim, int(source.integers(2**62)))
        first, target = rungs[0]
        return target.action(target.lattice.terms(first.configurations(states))).cpu().numpy()

    def tune(self, target: Target, rng: torch.Generator) -> None:
        for replica, aim in self._rungs(target):
            replica.tune(aim, rng)

    def snapshot(self) -> Snapshot:
        return {"replicas": [replica.snapshot() for replica in self.replicas]}

    def restore(self, snapshot: Snapshot) -> None:
        for replica, each in zip(self.replicas, snapshot["replicas"], strict=True):
            replica.restore(each)

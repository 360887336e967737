"""SOAP's moments for matrices of one shape: as torch tensors, or with one matrix in each vector lane."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa import lanes
from nelsa.lanes import Array, Value, loop
from nelsa.toolkit import Replay, single_threaded
from nelsa_training.optimizers.eigenbasis import Moments
from nelsa_training.optimizers.matrices import Workspace

SIDES = ("rows", "columns")
TEMPORARIES = 12
# The cube of the longer axis, for each matrix in a vector, beyond which torch's BLAS is faster than lanes.
LARGEST_LANE_CUBE = 2**16


class TensorStack:
    def __init__(self, moments: Moments) -> None:
        self._moments, self._joined = moments, torch.empty_like(moments.mean)
        state = [moments.mean, moments.power, *moments.grams.values()]
        self._replay = Replay(moments.mean.device, state=state)

    def moments(self) -> Moments:
        return self._moments

    def step(self, grads: Sequence[Tensor], refresh: bool) -> Tensor:
        """The direction for the gradients, joined along their first axis. It lasts until the next step."""
        torch.cat(list(grads), out=self._joined)
        direction = self._replay(lambda _: self._moments.advance(self._joined))
        for side in self._moments.bases if refresh else ():
            self._moments.refresh(side)
        return direction


class LaneStack:
    """Each array is (vector, row, column, lane). An axis of length 1 gets the trivial basis."""

    def __init__(self, moments: Moments) -> None:
        (count, rows, columns), self._width = moments.mean.shape, lanes.width()
        self._count, self._sides, vectors = count, list(moments.bases), -(-count // self._width)
        ones = moments.mean.new_ones(count, 1, 1)
        stacks = [*moments[:2], *(each.get(side, ones) for each in moments[2:] for side in SIDES)]
        self._arrays = [self._in_lanes(stack.numpy(), vectors) for stack in stacks]
        padded = moments.mean.new_zeros(vectors, self._width, rows, columns)
        self._padded, self._joined = padded.numpy(), padded.flatten(0, 1)[:count]
        self._products = 4 * count * rows * columns * (rows + columns)
        self._advance, self._refresh = (lanes.kernel(body, self._width) for body in (_advance, _refresh))
        self._scratch_shape = TEMPORARIES, max(rows, columns) ** 2, self._width
        self._scratch: list[np.ndarray] = []

    @staticmethod
    def suits(moments: Moments) -> bool:
        count, rows, columns = moments.mean.shape
        small = max(rows, columns) ** 3 <= LARGEST_LANE_CUBE * min(count, 8)
        return small and moments.mean.is_cpu and moments.mean.dtype == torch.float32

    def _in_lanes(self, stack: np.ndarray, vectors: int) -> np.ndarray:
        padded = np.pad(stack, [(0, vectors * self._width - len(stack)), (0, 0), (0, 0)])
        return np.moveaxis(padded.reshape(vectors, self._width, *stack.shape[1:]), 1, 3).copy()

    def moments(self) -> Moments:
        stacks = (
            torch.from_numpy(each.copy()).movedim(3, 1).flatten(0, 1)[: self._count] for each in self._arrays
        )
        return _moments(list(stacks), self._sides)

    def step(self, grads: Sequence[Tensor], refresh: bool) -> Tensor:
        with single_threaded():
            torch.cat(list(grads), out=self._joined)
        self._run(self._advance)
        if refresh:
            self._run(self._refresh)
        return self._joined

    def _run(self, kernel: Callable[..., None]) -> None:
        shares = lanes.shares(len(self._padded), self._products)
        while len(self._scratch) < len(shares):
            self._scratch.append(np.empty(self._scratch_shape, np.float32))
        jobs = zip(shares, self._scratch, strict=False)
        lanes.run_parallel(kernel, [(s.start, s.stop, own, self._padded, *self._arrays) for s, own in jobs])


def _moments(stacks: Sequence[Any], sides: Sequence[str] = SIDES) -> Moments:
    bases, grams = ({side: stacks[first + SIDES.index(side)] for side in sides} for first in (2, 4))
    return Moments(stacks[0], stacks[1], bases, grams)


def _held(space: Workspace, arrays: Sequence[Array], vector: Value) -> Moments:
    return _moments([space.matrices(each.shape[1], each.shape[2], each[vector]) for each in arrays])


def _advance(width: int, start: Value, stop: Value, scratch: Array, padded: Array, *arrays: Array) -> None:
    """Replaces the gradients in `padded`, of shape (vector, lane, row, column), by their directions."""
    rows, columns = padded.shape[2:]
    for vector in loop(start, stop):
        by_matrix, by_number = padded[vector].view(width, rows * columns), scratch[0].view(-1, width)
        for k in loop(rows * columns):
            for lane in range(width):
                by_number[k, lane] = by_matrix[lane, k]
        space = Workspace(scratch, TEMPORARIES, width)
        grad = space.matrices(rows, columns)
        grad.copy_(_held(space, arrays, vector).advance(grad))
        for k in loop(rows * columns):
            for lane in range(width):
                by_matrix[lane, k] = by_number[k, lane]


def _refresh(width: int, start: Value, stop: Value, scratch: Array, _: Array, *arrays: Array) -> None:
    for vector in loop(start, stop):
        for side in SIDES:
            _held(Workspace(scratch, TEMPORARIES, width), arrays, vector).refresh(side)

"""Changes a batch between its two layouts: sample by sample, as it is stored, and site by site, for lanes."""

from functools import reduce
from operator import or_

import numpy as np
import torch
from torch import Tensor

from nelsa.lanes.arrays import Array, Lanes
from nelsa.lanes.control import loop
from nelsa.lanes.functions import clamp
from nelsa.lanes.kernels import kernel
from nelsa.lanes.shuffles import REGISTER_BYTES, interleaved
from nelsa.lanes.values import Value, constant, where

# A smaller matrix is left to torch, which has nothing to compile.
LEAST_COMPILED_ENTRIES = 2**14
# So many blocks are read side by side, which fills whole cache lines of the result.
BLOCKS_TOGETHER = 4
PACKED_TOGETHER = 32

_SAME_SIZE = {1: torch.int8, 4: torch.int32}


def row_major(matrix: Tensor) -> Tensor:
    """`matrix.contiguous()`. For a transposed matrix on a CPU, it is several times as fast."""
    kind, size = _SAME_SIZE.get(matrix.element_size()), REGISTER_BYTES // matrix.element_size()
    large = matrix.numel() >= LEAST_COMPILED_ENTRIES and min(matrix.shape) >= size
    if not (kind and large and matrix.is_cpu and matrix.T.is_contiguous()) or matrix.requires_grad:
        return matrix.contiguous()
    result = matrix.new_empty(matrix.shape)
    kernel(_transpose)(matrix.T.view(kind), result.view(kind))
    return result


def packed_rows(matrix: Tensor, low: int) -> Tensor:
    """`numpy.packbits(matrix > low, axis=0)` for contiguous bytes, which NumPy itself does slowly."""
    if len(matrix) % 8:
        matrix = torch.nn.functional.pad(matrix, (0, 0, 0, -len(matrix) % 8), value=low)
    eights = matrix.unflatten(0, (-1, 8))
    large = matrix.numel() >= LEAST_COMPILED_ENTRIES and matrix.shape[1] >= PACKED_TOGETHER
    if not (large and matrix.is_cpu):
        return reduce(or_, ((eights[:, k] > low).to(torch.uint8) << 7 - k for k in range(8)))
    kernel(_pack)(eights, low, result := torch.empty(eights[:, 0].shape, dtype=torch.uint8))
    return result


def _pack(eights: Array, low: Value, target: Array) -> None:
    """The last vector of a row overlaps the one before it."""
    for row in loop(target.shape[0]):
        for first in loop(0, target.shape[1], PACKED_TOGETHER):
            lanes = Lanes(clamp(first, max=target.shape[1] - PACKED_TOGETHER), PACKED_TOGETHER)
            above = (eights[row, k, lanes] > low.to(np.int8) for k in range(8))
            target[row, lanes] = sum(
                where(each, constant(128 >> k, np.uint8), 0) for k, each in enumerate(above)
            )


def _transpose(source: Array, target: Array) -> None:
    """In square blocks. The last along each axis overlaps the one before it."""
    size, (rows, columns) = REGISTER_BYTES // source.dtype.itemsize, source.shape
    for first in loop(0, rows, BLOCKS_TOGETHER * size):
        for left in loop(0, columns, size):
            column = clamp(left, max=columns - size)
            for top in loop(first, clamp(first + BLOCKS_TOGETHER * size, max=rows), size):
                row = clamp(top, max=rows - size)
                block = [source[row + k, Lanes(column, size)] for k in range(size)]
                # Riffling the two halves log2(size) times exchanges the bits of row and column numbers.
                for _ in range(size.bit_length() - 1):
                    halves = zip(block[: size // 2], block[size // 2 :], strict=True)
                    block = [each for pair in halves for each in interleaved(*pair)]
                for k, each in enumerate(block):
                    target[column + k, Lanes(row, size)] = each

"""Changes a batch between its two layouts: sample by sample, as it is stored, and site by site, for lanes."""

import torch
from torch import Tensor

from nelsa.lanes.arrays import Array, Lanes
from nelsa.lanes.control import loop
from nelsa.lanes.functions import clamp
from nelsa.lanes.kernels import kernel
from nelsa.lanes.shuffles import REGISTER_BYTES, interleaved

# A smaller matrix is left to torch, which has nothing to compile.
LEAST_COMPILED_ENTRIES = 2**14
# So many blocks are read side by side, which fills whole cache lines of the result.
BLOCKS_TOGETHER = 4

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

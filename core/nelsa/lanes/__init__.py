"""Compiles formulas for the CPU's vector registers, with one sample or replica in each lane.

A kernel's Python function runs once, when it is compiled, on stand-ins whose every operation emits an
instruction. They have the operators and methods of torch tensors, so one formula serves both.
"""

from nelsa.lanes.arrays import Array as Array, Lanes as Lanes, vectors as vectors
from nelsa.lanes.bits import (
    as_bits as as_bits,
    as_lanes as as_lanes,
    count_ones as count_ones,
    rotated as rotated,
)
from nelsa.lanes.control import Variable as Variable, loop as loop, repeated as repeated, when as when
from nelsa.lanes.functions import abs_ as abs_, clamp as clamp, copysign as copysign
from nelsa.lanes.kernels import forced_width as forced_width, kernel as kernel, width as width
from nelsa.lanes.matrices import Complex as Complex, Matrix as Matrix
from nelsa.lanes.noise import LaneNoise as LaneNoise, Noise as Noise, TensorNoise as TensorNoise
from nelsa.lanes.shuffles import (
    can_look_up as can_look_up,
    interleaved as interleaved,
    looked_up as looked_up,
    shuffled as shuffled,
)
from nelsa.lanes.sums import summed as summed
from nelsa.lanes.symbols import Symbols as Symbols, Table as Table
from nelsa.lanes.threads import run_parallel as run_parallel, shares as shares
from nelsa.lanes.transposes import packed_rows as packed_rows, row_major as row_major
from nelsa.lanes.values import Value as Value, constant as constant, gradient as gradient, where as where

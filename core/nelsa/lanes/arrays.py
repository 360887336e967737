"""A kernel's arrays. Nothing checks their bounds."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from nelsa.lanes.control import loop
from nelsa.lanes.values import Value, builder, compilation, constant, llvm_type


class Lanes(NamedTuple):
    """As the last index of an array, `width` consecutive numbers from `start`, as one vector."""

    start: Any
    width: int


def vectors(start: Any, stop: Any, width: int | None = None) -> Iterator[Lanes]:
    """Loops over the lanes from `start` to `stop`, one whole vector at a time."""
    width = width or compilation.get().width
    for first in loop(start, stop, width):
        yield Lanes(first, width)


class Array:
    """A contiguous array. Leading indices give a part of it, and a full set gives a `Value`.

    An index with a number for each lane gathers. Writing converts to the array's type.
    """

    def __init__(self, pointer: Any, dtype: Any, shape: tuple[Any, ...], whole: tuple[Any, ...] = ()) -> None:
        self.pointer, self.dtype, self.shape, self._whole = pointer, np.dtype(dtype), shape, whole or shape

    def view(self, *shape: Any) -> Array:
        """With another shape. Extents that are Python integers make addresses cheaper."""
        return Array(self.pointer, self.dtype, shape)

    def corner(self, *extents: Any) -> Array:
        """The first entries along its first axes. It has gaps, and so allows no `view`."""
        return Array(self.pointer, self.dtype, (*extents, *self.shape[len(extents) :]), self._whole)

    def after(self, count: Any) -> Array:
        """The array that begins so many places further along the first axis."""
        return Array(self._address(self._offset((count,)).llvm), self.dtype, self.shape, self._whole)

    def _offset(self, index: tuple[Any, ...]) -> Value:
        places = [each.start if isinstance(each, Lanes) else each for each in index]
        terms = (place * math.prod(self._whole[axis + 1 :]) for axis, place in enumerate(places))
        return constant(sum(terms), np.int64)

    def _address(self, offset: Any, lanes: int | None = None) -> Any:
        address = builder().gep(self.pointer, [offset], inbounds=True)
        return builder().bitcast(address, llvm_type(self.dtype, lanes).as_pointer())

    def __getitem__(self, index: Any) -> Any:
        index = index if type(index) is tuple else (index,)
        emit, offset, size = builder(), self._offset(index), self.dtype.itemsize
        if len(index) < len(self.shape):
            return Array(
                self._address(offset.llvm), self.dtype, self.shape[len(index) :], self._whole[len(index) :]
            )
        if not offset.lanes:
            lanes = index[-1].width if isinstance(index[-1], Lanes) else None
            return Value(emit.load(self._address(offset.llvm, lanes), align=size), self.dtype)
        gathered = llvm_type(self.dtype, offset.lanes)(None)
        for lane in map(ir.IntType(32), range(offset.lanes)):
            number = emit.load(self._address(emit.extract_element(offset.llvm, lane)))
            gathered = emit.insert_element(gathered, number, lane)
        return Value(gathered, self.dtype)

    def __setitem__(self, index: Any, number: Any) -> None:
        index = index if type(index) is tuple else (index,)
        lanes = index[-1].width if isinstance(index[-1], Lanes) else None
        address = self._address(self._offset(index).llvm, lanes)
        builder().store(constant(number, self.dtype, lanes).llvm, address, align=self.dtype.itemsize)

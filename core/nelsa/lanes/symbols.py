"""Small arrays of a kernel's values, which formulas written for torch tensors accept."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import torch

from nelsa.lanes.arrays import Array, Lanes
from nelsa.lanes.functions import ELEMENTWISE, clamp
from nelsa.lanes.values import Value, constant, where

# No count in a small formula needs 64 bits, which would fill two registers.
_DTYPES = {torch.int32: np.int32, torch.int64: np.int32, torch.float32: np.float32, torch.float64: np.float64}
_OPERATORS = ("add", "sub", "mul", "truediv", "and", "or")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq")


def _objects(numbers: Any) -> np.ndarray:
    if isinstance(numbers, Symbols):
        return numbers.values
    return np.array(numbers.tolist() if isinstance(numbers, torch.Tensor) else numbers, object)


def _mapped(function: Callable[..., Any], *operands: Any, **options: Any) -> Symbols:
    each = np.frompyfunc(partial(function, **options), len(operands), 1)
    return Symbols(each(*map(_objects, operands)))


class Symbols:
    """Stands in for a tensor of one sample. Each element is a `Value`, which holds it for all lanes.

    It has the part of torch's interface that small formulas need, in-place methods and views included.
    """

    device = torch.device("cpu")

    def __init__(self, values: Any) -> None:
        self.values = np.asarray(values, object)
        self.shape = self.values.shape

    @classmethod
    def read(cls, array: Array, lanes: Lanes | None = None) -> Symbols:
        """All of an array whose extents are Python integers. A last axis of `lanes` gets length 1."""
        shape, last = (array.shape[:-1], (lanes,)) if lanes else (array.shape, ())
        return cls([array[(*index, *last)] for index in np.ndindex(shape)]).view(*shape, *[1] * len(last))

    def write(self, array: Array, lanes: Lanes) -> None:
        for index, value in zip(np.ndindex(array.shape[:-1]), self.elements(), strict=True):
            array[(*index, lanes)] = value

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.elements()[0].dtype.name)

    def elements(self) -> list[Value]:
        return [constant(each) for each in self.values.flat]

    def item(self) -> Value:
        (only,) = self.elements()
        return only

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any, options: Any = None) -> Any:
        """`torch.f(x, ...)` is `x.f(...)`."""
        (first, *others), options = args, dict(options or {})
        out = options.pop("out", None)
        if function is torch.cat:
            result = Symbols(np.concatenate([_objects(each) for each in first], *others))
        elif function is torch.where:
            result = _mapped(where, *args)
        else:
            result = getattr(Symbols(_objects(first)), function.__name__)(*others, **options)
        return result if out is None else out.copy_(result)

    def __getattr__(self, name: str) -> Callable[..., Symbols]:
        if name in ELEMENTWISE:
            return partial(_mapped, ELEMENTWISE[name], self.to(None))
        if name in ("add", "sub", "mul", "div", "neg"):
            return getattr(self, f"__{name.replace('div', 'truediv')}__")
        if name.endswith("_") and not name.startswith("_"):
            method = getattr(self, name[:-1])
            return lambda *args, **options: self.copy_(method(*args, **options))
        raise AttributeError(f"A formula that is compiled for vector lanes cannot use '{name}'.")

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[Symbols]:
        return map(Symbols, self.values)

    def __getitem__(self, index: Any) -> Symbols:
        return Symbols(self.values[index])

    def __neg__(self) -> Symbols:
        return _mapped(operator.neg, self)

    def __invert__(self) -> Symbols:
        return _mapped(operator.invert, self)

    def __matmul__(self, other: Any) -> Symbols:
        return (self.unsqueeze(-1) * other.unsqueeze(-3)).sum(-2)

    def copy_(self, source: Any) -> Symbols:
        self.values[...] = _objects(source)
        return self

    def new_tensor(self, numbers: Any) -> Symbols:
        return Symbols(_objects(numbers)).float()

    def to(self, dtype: torch.dtype | None) -> Symbols:
        return _mapped(constant, self, dtype=dtype and _DTYPES[dtype])

    def float(self) -> Symbols:
        return self.to(torch.float32)

    def double(self) -> Symbols:
        return self.to(torch.float64)

    def view(self, *shape: int) -> Symbols:
        return Symbols(self.values.reshape(shape))

    def unsqueeze(self, axis: int) -> Symbols:
        return Symbols(np.expand_dims(self.values, axis))

    def flatten(self, first: int = 0, last: int = -1) -> Symbols:
        return self.view(*self.shape[:first], -1, *self.shape[last:][1:])

    def unflatten(self, axis: int, shape: Sequence[int]) -> Symbols:
        return self.view(*self.shape[:axis], *shape, *self.shape[axis:][1:])

    def expand(self, *shape: int) -> Symbols:
        extents = [own if wanted < 0 else wanted for wanted, own in zip(shape, self.shape, strict=True)]
        return Symbols(np.broadcast_to(self.values, extents))

    def gather(self, axis: int, places: Symbols) -> Symbols:
        chosen, *later = self.split(1, axis)
        for place, each in enumerate(later, 1):
            chosen = _mapped(where, places >= place, each, chosen)
        return chosen

    def flip(self, axis: int) -> Symbols:
        return Symbols(np.flip(self.values, axis).copy())

    def split(self, sizes: int | Sequence[int], axis: int = 0) -> list[Symbols]:
        cuts = range(sizes, self.shape[axis], sizes) if isinstance(sizes, int) else np.cumsum(sizes[:-1])
        return [Symbols(each) for each in np.split(self.values, list(cuts), axis)]

    def chunk(self, count: int, axis: int = 0) -> list[Symbols]:
        return self.split(self.shape[axis] // count, axis)

    def unbind(self, axis: int = 0) -> list[Symbols]:
        return list(Symbols(np.moveaxis(self.values, axis, 0)))

    def _reduced(self, function: Callable[..., Any], axis: int, keepdim: bool) -> Symbols:
        result = reduce(partial(_mapped, function), self.unbind(axis))
        return Symbols(result.values.copy()).unsqueeze(axis) if keepdim else Symbols(result.values.copy())

    def sum(self, axis: int, keepdim: bool = False, dtype: torch.dtype | None = None) -> Symbols:
        return self.to(dtype)._reduced(operator.add, axis, keepdim)

    def amax(self, axis: int, keepdim: bool = False) -> Symbols:
        return self._reduced(clamp, axis, keepdim)

    def cumsum(self, axis: int) -> Symbols:
        return Symbols(np.frompyfunc(operator.add, 2, 1).accumulate(self.values, axis))

    def _lowered(self, axis: int) -> tuple[Symbols, Symbols]:
        """Less the largest element, which keeps exponentials finite and has no part in any derivative."""
        top = _mapped(Value.depending, self.amax(axis, keepdim=True), operands=(), pullbacks=())
        return self - top, top

    def softmax(self, axis: int) -> Symbols:
        weights = self._lowered(axis)[0].exp()
        return weights * (1 / weights.sum(axis, keepdim=True))

    def log_softmax(self, axis: int) -> Symbols:
        lowered = self._lowered(axis)[0]
        return lowered - lowered.exp().sum(axis, keepdim=True).log()

    def logsumexp(self, axis: int) -> Symbols:
        lowered, top = self._lowered(axis)
        return lowered.exp().sum(axis).log() + top.sum(axis)

    # The arithmetic operators are added below.
    __add__: Any
    __sub__: Any
    __mul__: Any
    __ge__: Any
    __rtruediv__: Any


class Table:
    """Stands in for a tensor of any size, in which a formula looks numbers up."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, index: int | Symbols) -> Any:
        return (
            Table(self._array[index]) if isinstance(index, int) else _mapped(self._array.__getitem__, index)
        )


def _add_operator(name: str) -> None:
    function = getattr(operator, f"__{name}__")
    setattr(Symbols, f"__{name}__", lambda self, other: _mapped(function, self, other))
    if name in _OPERATORS:
        setattr(Symbols, f"__r{name}__", lambda self, other: _mapped(function, other, self))


for _name in _OPERATORS + _COMPARISONS:
    _add_operator(_name)

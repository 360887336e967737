"""Numbers in a kernel that is being compiled, and their derivatives."""

import itertools
import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir


class Compilation(NamedTuple):
    builder: Any
    #: How many float32 lanes a vector has.
    width: int


compilation: ContextVar[Compilation] = ContextVar("compilation")

#: Takes the derivative by a result to its share of the derivative by one operand.
Pullback = Callable[["Value"], Any]

_serials = itertools.count()


def builder() -> Any:
    return compilation.get().builder


def llvm_type(dtype: Any, lanes: int | None = None) -> Any:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(*instructions: str, pullbacks: Callable[..., Sequence[Pullback]] | None = None) -> Any:
    """An operator and its reflection, from LLVM's instructions for signed, unsigned and real numbers."""

    def forward(a: Any, b: Any) -> Any:
        if not isinstance(b, Value | int | float | np.number):
            return NotImplemented
        a, b = alike(a, b)
        emit = getattr(builder(), instructions[{"u": 1, "f": 2}.get(a.dtype.kind, 0)])
        # "contract" lets a product and a sum become one instruction. NaN and infinity keep their meaning.
        options = {"flags": ("contract",)} if a.dtype.kind == "f" else {}
        result = Value(emit(a.llvm, b.llvm, **options), a.dtype)
        return result.depending((a, b), pullbacks(a, b, result)) if pullbacks else result

    return forward, lambda a, b: forward(b, a)


def _comparison(sign: str) -> Any:
    def compare(a: Any, b: Any) -> Any:
        a, b = alike(a, b)
        real = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        name = {"f": real, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Value(getattr(builder(), name)(sign, a.llvm, b.llvm), bool)

    return compare


def _same(change: Value) -> Value:
    return change


class Value:
    """One number, or one for each lane. Python numbers that meet it take its type."""

    # NumPy's numbers then leave their operators to this class.
    __array_ufunc__ = None

    def __init__(self, llvm: Any, dtype: Any) -> None:
        self.llvm, self.dtype, self.serial = llvm, np.dtype(dtype), next(_serials)
        self.lanes: int | None = llvm.type.count if isinstance(llvm.type, ir.VectorType) else None
        self.operands: list[tuple[Value, Pullback]] = []

    def depending(self, operands: Sequence[Value], pullbacks: Sequence[Pullback]) -> Value:
        """The same number, with these as all that `gradient` knows of its origin."""
        result = Value(self.llvm, self.dtype)
        result.operands = list(zip(operands, pullbacks, strict=True)) if self.dtype.kind == "f" else []
        return result

    __add__, __radd__ = _arithmetic("add", "add", "fadd", pullbacks=lambda *_: (_same, _same))
    __sub__, __rsub__ = _arithmetic("sub", "sub", "fsub", pullbacks=lambda *_: (_same, operator.neg))
    __mul__, __rmul__ = _arithmetic("mul", "mul", "fmul", pullbacks=lambda a, b, _: (b.__mul__, a.__mul__))
    __truediv__, __rtruediv__ = _arithmetic(
        "fdiv", "fdiv", "fdiv", pullbacks=lambda _, b, ratio: (lambda g: g / b, lambda g: -(g / b) * ratio)
    )
    # As in C, these two round towards zero.
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv", "udiv")
    __mod__, __rmod__ = _arithmetic("srem", "urem")
    __and__, __rand__ = _arithmetic("and_", "and_")
    __or__, __ror__ = _arithmetic("or_", "or_")
    __xor__, __rxor__ = _arithmetic("xor", "xor")
    __lshift__, __rlshift__ = _arithmetic("shl", "shl")
    __rshift__, __rrshift__ = _arithmetic("ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __bool__(self) -> bool:
        raise TypeError("A kernel's values are not known while it is compiled. Use `where` or `when`.")

    def __neg__(self) -> Value:
        negated = builder().fneg(self.llvm) if self.dtype.kind == "f" else (0 - self).llvm
        return Value(negated, self.dtype).depending([self], [operator.neg])

    def __invert__(self) -> Value:
        return self ^ -1

    def to(self, dtype: Any) -> Value:
        """Converts the number. Real ones are rounded towards zero, and must fit."""
        old, new = self.dtype, np.dtype(dtype)
        kind = llvm_type(new, self.lanes)
        if new.kind == "b" and old != new:
            return self != 0
        if kind == self.llvm.type:
            return self if old == new else Value(self.llvm, new)
        if old.kind == new.kind == "f":
            name = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif "f" in (old.kind, new.kind):
            name = "fptosi" if old.kind == "f" else "sitofp" if old.kind == "i" else "uitofp"
        else:
            name = "trunc" if new.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        return Value(getattr(builder(), name)(self.llvm, kind), new).depending([self], [lambda g: g.to(old)])

    def view(self, dtype: Any) -> Value:
        """The same bits as another type. If that has another size, a vector gets more or fewer lanes."""
        lanes = self.lanes and self.lanes * self.dtype.itemsize // np.dtype(dtype).itemsize
        return Value(builder().bitcast(self.llvm, llvm_type(dtype, lanes)), dtype)

    def first_lane(self) -> Value:
        return Value(builder().extract_element(self.llvm, ir.IntType(32)(0)), self.dtype)

    def spread(self, lanes: int | None) -> Value:
        """The number in each of so many lanes."""
        if lanes == self.lanes:
            return self
        first = builder().insert_element(llvm_type(self.dtype, lanes)(None), self.llvm, ir.IntType(32)(0))
        return Value(builder().shuffle_vector(first, first, llvm_type(np.int32, lanes)(None)), self.dtype)

    def intrinsic(self, name: str, *others: Value) -> Value:
        """One of LLVM's functions of real numbers."""
        kind, operands = self.llvm.type, [each.llvm for each in (self, *others)]
        suffix = f"{f'v{self.lanes}' if self.lanes else ''}f{8 * self.dtype.itemsize}"
        module, signature = builder().module, ir.FunctionType(kind, [kind] * len(operands))
        full_name = f"llvm.{name}.{suffix}"
        function = module.globals.get(full_name) or ir.Function(module, signature, full_name)
        return Value(builder().call(function, operands), self.dtype)

    def any(self) -> Value:
        """Whether this condition holds in any lane."""
        if not self.lanes:
            return self
        bits = builder().bitcast(self.llvm, ir.IntType(self.lanes))
        return Value(builder().icmp_unsigned("!=", bits, bits.type(0)), bool)

    def across_lanes(self) -> Value:
        """The sum of all lanes."""
        total = self
        while total.lanes:
            places = np.arange(total.lanes).reshape(2, -1).tolist()
            if total.lanes == 2:
                halves = [builder().extract_element(total.llvm, ir.IntType(32)(k)) for (k,) in places]
            else:
                masks = [llvm_type(np.int32, len(each))(each) for each in places]
                halves = [builder().shuffle_vector(total.llvm, total.llvm, mask) for mask in masks]
            total = Value(halves[0], self.dtype) + Value(halves[1], self.dtype)
        return total


def constant(number: Any, dtype: Any = None, lanes: int | None = None) -> Value:
    """By default, real numbers become float32, and whole ones int64. An array has a number for each lane."""
    if isinstance(number, Value):
        return number.to(number.dtype if dtype is None else dtype).spread(lanes or number.lanes)
    usual = np.asarray(number).dtype
    dtype = np.dtype(dtype if dtype is not None else np.float32 if usual.kind == "f" else usual)
    if np.ndim(number):
        return Value(llvm_type(dtype, len(number))(number.astype(dtype).tolist()), dtype)
    element = llvm_type(dtype)(float(number) if dtype.kind == "f" else int(number))
    return Value(llvm_type(dtype, lanes)([element] * lanes) if lanes else element, dtype)


def alike(*numbers: Any) -> list[Value]:
    """The numbers with one type and one count of lanes. A whole number never widens a real one."""
    values = [each for each in numbers if isinstance(each, Value)]
    dtypes = [each.dtype for each in values]
    if any(isinstance(each, float | np.floating) for each in numbers):
        dtypes.append(np.dtype(np.float32))
    dtype = max(dtypes, key=lambda each: (each.kind == "f", each.itemsize, each.kind), default=np.int64)
    lanes = max((each.lanes for each in values if each.lanes), default=None)
    return [constant(each, dtype, lanes) for each in numbers]


def where(condition: Value, chosen: Any, otherwise: Any) -> Value:
    a, b = alike(chosen, otherwise)
    lanes = condition.lanes or a.lanes
    a, b = a.spread(lanes), b.spread(lanes)
    result = Value(builder().select(condition.llvm, a.llvm, b.llvm), a.dtype)
    return result.depending((a, b), (lambda g: where(condition, g, 0), lambda g: where(condition, 0, g)))


def gradient(outputs: Sequence[Value], signals: Sequence[Value], inputs: Sequence[Value]) -> list[Value]:
    """In each lane, the derivatives of sum(signal * output) by the inputs, in reverse mode."""
    reached, waiting = {}, list(outputs)
    while waiting:
        if (value := waiting.pop()).serial not in reached:
            reached[value.serial] = value
            waiting += [operand for operand, _ in value.operands]
    totals: dict[int, Value] = {}

    def add(value: Value, change: Value) -> None:
        totals[value.serial] = totals[value.serial] + change if value.serial in totals else change

    for output, signal in zip(outputs, signals, strict=True):
        add(output, signal)
    # Derivatives that no input needs are dead code, which LLVM removes.
    for serial in sorted(reached, reverse=True):
        for operand, pullback in reached[serial].operands:
            add(operand, pullback(totals[serial]))
    return [totals.get(each.serial, constant(0, each.dtype, each.lanes)) for each in inputs]

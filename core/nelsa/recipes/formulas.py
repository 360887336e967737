"""Formulas in recipes. They are parsed and interpreted here, and Python never evaluates them.

A formula is written for one configuration, or for one set of means. Each value carries a hidden first axis of
rows (samples or jackknife replicas), which no operation can reach, so a formula cannot mix them.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from nelsa.runtime.errors import InputError, spelling, suggest

MAX_CHARACTERS, MAX_DEPTH = 2000, 100
# No value has more entries in one row than this many configurations, or than the number below.
MOST_CONFIGURATIONS, MOST_ENTRIES = 8, 2**14

SMOOTH: dict[str, Callable[..., Tensor]] = {
    name: getattr(torch, name)
    for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh")
} | {f"arc{name}": getattr(torch, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
ARITHMETIC: dict[type, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
STEPS: dict[type, Callable[..., Tensor]] = {
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
REDUCTIONS: dict[str, Any] = {"sum": torch.sum, "mean": torch.mean, "min": torch.amin, "max": torch.amax}
#: How each function is called.
USAGE = (
    {name: f"{name}(a)" for name in (*SMOOTH, "sign", "round", "correlator")}
    | {name: f"{name}(a), or {name}(a, axis, ...)" for name in REDUCTIONS}
    | {"roll": "roll(a, shift, axis)", "position": "position(axis)"}
)


@lru_cache(maxsize=256)
def parse(text: str) -> ast.expr:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"it has over {MAX_CHARACTERS:,} characters. Give its parts names of their own.")
    try:
        tree = ast.parse(" ".join(text.replace("^", "**").split()), mode="eval").body
    except SyntaxError, ValueError, RecursionError, MemoryError:
        raise InputError(
            f"cannot read {text!r:.80}. Write a formula such as 'mean(x * roll(x, 1, 0))', or name a Python "
            "function as in 'mine.py:stripes'."
        ) from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise InputError(f"it is nested over {MAX_DEPTH} deep. Give its parts names of their own.")
    return tree


class UnknownName(InputError):
    """A formula uses a name that has no value."""


def evaluate(text: str, values: Mapping[str, Tensor], constants: Mapping[str, float]) -> Tensor:
    """The formula's value, with the rows of the float64 `values`.

    If they hold a configuration `x`, it is a formula for an observable. Otherwise they are means.

    >>> evaluate("sum(a[1:]) / n^2", {"a": torch.tensor([[1.0, 3, 5], [0, 2, 2]]).double()}, {"n": 2})
    tensor([2., 1.], dtype=torch.float64)
    """
    rows = next(iter(values.values()))
    found = _Interpreter(values, {"pi": math.pi, **constants}, rows.device).value(parse(text))
    return found.expand(len(rows), *found.shape[1:])


class _Interpreter:
    """A constant has a single row."""

    def __init__(
        self, values: Mapping[str, Tensor], constants: Mapping[str, float], device: torch.device
    ) -> None:
        self.known: dict[str, Any] = {**constants, **values}
        self.new = partial(torch.tensor, dtype=torch.float64, device=device)
        self.x = values.get("x")
        self.most = max(MOST_ENTRIES, 0 if self.x is None else MOST_CONFIGURATIONS * self.x[0].numel())

    def value(self, node: ast.expr) -> Tensor:
        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e300:
                return self.new([float(number)])
            case ast.Name(word):
                if (name := spelling(word, self.known)) not in self.known:
                    raise UnknownName(f"there is no '{word}'. {suggest(word, self.known)}")
                found = self.known[name]
                return found if isinstance(found, Tensor) else self.new([found])
            case ast.UnaryOp(op, operand) if type(op) in ARITHMETIC:
                return ARITHMETIC[type(op)](self.value(operand))
            case ast.BinOp(left, op, right) if type(op) in ARITHMETIC | STEPS:
                return self._combined(type(op), left, right)
            case ast.Compare(left, [comparison], [right]) if type(comparison) in STEPS:
                return self._combined(type(comparison), left, right)
            case ast.List([_, *_] as entries):
                return torch.stack(torch.broadcast_tensors(*self._aligned(entries, len(entries))), 1)
            case ast.Subscript(array, index):
                return self._indexed(
                    self.value(array), index.elts if isinstance(index, ast.Tuple) else [index]
                )
            case ast.Call(ast.Name(name), arguments, keywords):
                return self._called(spelling(name, USAGE), arguments, bool(keywords))
        raise InputError(
            f"'{ast.unparse(node):.60}' is not allowed in a formula. It may have numbers, names, arithmetic, "
            f"single comparisons, indices, lists and the functions {', '.join(USAGE)}."
        )

    def _aligned(self, nodes: list[ast.expr], copies: int = 1) -> list[Tensor]:
        """Their values, with axes inserted after the rows so that they broadcast as in NumPy."""
        found: list[Tensor] = []
        for node in nodes:
            found.append(self.value(node))
            shapes = [tuple(each.shape[1:]) for each in found]
            try:
                shape = torch.broadcast_shapes(*shapes)
            except RuntimeError:
                raise InputError(f"the shapes {' and '.join(map(str, shapes[-2:]))} do not match.") from None
            if copies * shape.numel() > self.most or len(shape) > 8:
                raise InputError(f"a value in it has over {self.most:,} entries or 8 axes. Sum it earlier.")
        return [each[:, *[None] * (1 + len(shape) - each.dim())] for each in found]

    def _combined(self, kind: type, left: ast.expr, right: ast.expr) -> Tensor:
        operands = self._aligned([left, right])
        if kind in STEPS:
            return self._step(STEPS[kind], *operands)
        # torch is several times faster with a plain exponent.
        plain = kind is ast.Pow and operands[1].numel() == 1
        return operands[0] ** operands[1].item() if plain else ARITHMETIC[kind](*operands)

    def _step(self, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
        if self.x is None and any(len(each) > 1 for each in operands):
            raise InputError(
                "a comparison, sign, remainder or rounding of a mean has no error. Apply it to each "
                "configuration, in [observables]."
            )
        return function(*operands).double()

    def _integer(self, node: ast.expr) -> int:
        found = self.value(node)
        if found.numel() > 1 or not found.item().is_integer() or abs(found.item()) > 2**31:
            raise InputError(f"'{ast.unparse(node):.60}' must be a constant whole number, as L // 2 is.")
        return int(found.item())

    def _axis(self, array: Tensor, node: ast.expr) -> int:
        axis, shape = self._integer(node), tuple(array.shape[1:])
        if not -len(shape) <= axis < len(shape):
            raise InputError(f"a value of the shape {shape} has no axis {axis}. Axes count from 0.")
        return 1 + axis % len(shape)

    def _indexed(self, array: Tensor, parts: list[ast.expr]) -> Tensor:
        def read(part: ast.expr) -> int | slice:
            if not isinstance(part, ast.Slice):
                return self._integer(part)
            return slice(*(each and self._integer(each) for each in (part.lower, part.upper, part.step)))

        index, found = list(map(read, parts)), None
        with suppress(IndexError, ValueError):
            found = array[:, *index]
        if found is None or not found.numel():
            raise InputError(
                f"[{', '.join(map(ast.unparse, parts))}] picks nothing from a value of the shape "
                f"{tuple(array.shape[1:])}. Indices count from 0, and steps must be positive."
            )
        return found

    def _called(self, name: str, arguments: list[ast.expr], keywords: bool) -> Tensor:
        if name not in USAGE:
            raise InputError(f"there is no function '{name}'. {suggest(name, USAGE)}")
        match name, arguments:
            case _ if keywords:
                pass
            case _, [a] if name in SMOOTH:
                return SMOOTH[name](self.value(a))
            case "sign" | "round", [a]:
                return self._step(getattr(torch, name), self.value(a))
            case _, [a, *axes] if name in REDUCTIONS:
                array = self.value(a)
                over = {self._axis(array, axis) for axis in axes} or range(1, array.dim())
                return REDUCTIONS[name](array, sorted(over)) if over else array
            case "roll", [a, shift, axis]:
                array = self.value(a)
                return array.roll(self._integer(shift), self._axis(array, axis))
            case "position", [axis] if self.x is not None:
                along = self._axis(self.x, axis)
                steps = torch.arange(self.x.shape[along]).to(self.x)
                return steps.view([-1 if k == along else 1 for k in range(self.x.dim())])
            case "correlator", [a] if (array := self.value(a)).dim() > 1:
                return _correlator(array)
        raise InputError(f"'{name}' is called as in {USAGE[name]}, with no keywords.")


def _correlator(array: Tensor) -> Tensor:
    """The mean over s of a[s] . a[s + t], for t up to half of the period."""
    period = array.shape[1]
    spectrum = torch.view_as_real(torch.fft.rfft(array.reshape(len(array), period, -1), dim=1))
    return torch.fft.irfft(spectrum.square().sum((2, 3)), period)[:, : period // 2 + 1] / period

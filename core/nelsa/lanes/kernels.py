"""Turns a function of arrays into machine code, through numba, which also keeps it on disk."""

import hashlib
import secrets
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from torch import Tensor

from nelsa.lanes.arrays import Array
from nelsa.lanes.values import Compilation, Value, compilation
from nelsa.runtime.jit import compiled, numba

#: Replaces the CPU's own width. Any power of two from 4 works on any CPU, if more slowly.
forced_width: ContextVar[int | None] = ContextVar("forced_width", default=None)

# The functions that kernels are made from, by the names under which their machine code is cached.
_bodies: dict[str, tuple[Callable[..., None], tuple[Any, ...], int]] = {}
_namesakes: dict[str, dict[tuple[FunctionType, ...], str]] = {}


@cache
def cpu_has(feature: str) -> bool:
    """Whether kernels may use this feature, by LLVM's name. numba's settings can rule the host's out."""
    settings = vars(numba.core.config)
    named = settings["CPU_FEATURES"]
    if named is None and not settings["CPU_NAME"]:
        named = numba.core.codegen.get_host_cpu_features()
    return f"+{feature}" in (named or "").split(",")


@cache
def _native_width() -> int:
    # Code for a named CPU may run on other hosts.
    if vars(numba.core.config)["CPU_NAME"]:
        return 8
    return 16 if cpu_has("avx512f") else 8 if cpu_has("avx") else 4


def width() -> int:
    """How many float32 lanes a vector has: 16 with AVX-512, 8 with AVX2, and 4 on ARM."""
    return forced_width.get() or _native_width()


def kernel(body: Callable[..., None], *constants: Any) -> Callable[..., None]:
    """Compiles `body(*constants, *arguments)` into a function of the arguments, which releases the GIL.

    The arguments are numbers, and contiguous arrays or CPU tensors. The cached code is named after the
    constants, so each is a module's function, or has a `repr` that tells all that the code takes from it.
    """
    named = [(x.__module__, x.__qualname__) if isinstance(x, FunctionType) else x for x in (body, *constants)]
    description = repr((named, width()))
    name = hashlib.sha256(description.encode()).hexdigest()[:16]
    functions = tuple(each for each in (body, *constants) if isinstance(each, FunctionType))
    known = _namesakes.setdefault(name, {functions: name})
    # A function that is defined again, as in a notebook, must not get the code of the old one.
    name = known.get(functions) or known.setdefault(functions, secrets.token_hex(8))
    _bodies.setdefault(name, (body, constants, width()))
    return _compiled(name)


@cache
def _compiled(name: str) -> Callable[..., None]:
    def entry(*arguments: Any) -> None:
        _body_named(name, arguments)

    _teach_numba()
    body, constants, _ = _bodies[name]
    entry.__module__, entry.__qualname__ = str(body.__module__), f"{body.__name__}_{name}"
    sources = [__package__, *(str(each.__module__) for each in constants if hasattr(each, "__module__"))]
    # Without numba's reference counts, threads do not contend for the arrays that they share.
    function = compiled(entry, *sources, _nrt=False, no_cfunc_wrapper=True)
    return lambda *arguments: function(*map(_plain, arguments))


def _plain(argument: Any) -> Any:
    if not isinstance(argument, Tensor):
        return argument
    return (argument.detach() if argument.requires_grad else argument).numpy()


def _body_named(name: str, arguments: tuple[Any, ...]) -> None:
    """Compiled code calls this, and numba puts the instructions of the body in its place."""
    raise RuntimeError("Vector lanes need numba's compiler. Unset NUMBA_DISABLE_JIT.")


@cache
def _teach_numba() -> None:
    types = numba.types

    @numba.extending.type_callable(_body_named)
    def _(_: Any) -> Any:
        return lambda name, arguments: types.none if isinstance(name, types.StringLiteral) else None

    @numba.extending.lower_builtin(_body_named, types.StringLiteral, types.BaseTuple)
    def _(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        name, kinds = signature.args
        body, constants, lanes = _bodies[name.literal_value]
        unpacked = zip(kinds, numba.core.cgutils.unpack_tuple(builder, given[1]), strict=True)
        # The first call may come from a thread that does not share the caller's width.
        with compilation.set(Compilation(builder, lanes)), forced_width.set(lanes):
            body(*constants, *[_stand_in(context, builder, *each) for each in unpacked])
        return context.get_dummy_value()


def _stand_in(context: Any, builder: Any, kind: Any, given: Any) -> Array | Value:
    if not isinstance(kind, numba.types.Array):
        return Value(given, str(kind))
    if kind.layout != "C":
        raise TypeError("A kernel's arrays must be contiguous.")
    array = context.make_array(kind)(context, builder, given)
    shape = numba.core.cgutils.unpack_tuple(builder, array.shape)
    return Array(array.data, str(kind.dtype), tuple(Value(extent, np.int64) for extent in shape))

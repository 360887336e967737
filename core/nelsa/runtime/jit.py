"""Compiles kernels with numba, and keeps the machine code on disk where that is possible and safe."""

import ast
import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from importlib.util import resolve_name
from pathlib import Path
from types import FunctionType
from typing import Any

import lazy_loader

# Importing numba takes time, which work without kernels should not pay.
numba = lazy_loader.load("numba")

# A cache folder must have room for this much, which is several times the largest kernel.
CACHE_ROOM_BYTES = 2**22

# The modules that define kernels. An edit to one of them matters to its callers in any package.
_kernel_modules = {__name__}
_method_names: set[str] = set()


def compiled(function: Callable[..., Any], *sources: str, **options: Any) -> Any:
    """`numba.njit` for a kernel that Python calls. It releases the GIL, and divides by zero as NumPy does.

    The cache is invalid once the kernel's file changes, or a file that it imports, directly or not, and that
    has kernels or is in the same package. `sources` names further modules that count as the kernel's own.
    With no folder to cache in, each process compiles the kernel anew.
    """
    _kernel_modules.add(function.__module__)
    options = {"nogil": True, "error_model": "numpy", **options}
    modules = dict.fromkeys([function.__module__, *sources])
    # numba raises RuntimeError if it finds no folder that it may write to.
    with suppress(OSError, RuntimeError):
        # numba watches only the function's own file, but it names the cache after the function.
        function.__qualname__ += "".join(f"_{_source_digest(each)}" for each in modules)
        kernel: Any = numba.njit(cache=True, **options)(function)
        # With NUMBA_DISABLE_JIT, the function comes back as it is.
        if kernel is function or _has_room(kernel.stats.cache_path):
            return kernel
    return numba.njit(**options)(function)


@contextmanager
def timing_the_compiler() -> Iterator[list[float]]:
    """After the block, the list holds the time spent on compiling kernels, or on loading them."""
    seconds: list[float] = []
    with numba.core.event.install_timer("numba:compiler_lock", seconds.append):
        yield seconds


def inlined(function: Callable[..., Any], **options: Any) -> Any:
    """`numba.njit` for a helper that becomes part of each kernel that calls it."""
    _kernel_modules.add(function.__module__)
    options = {"forceinline": True, "error_model": "numpy", **options}
    return numba.njit(**options)(function)


def kernel_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Lets compiled code call this method of a named tuple. Methods of one name must have one signature."""
    _kernel_modules.add(method.__module__)
    if (name := method.__name__) not in _method_names:
        _method_names.add(name)
        options = {"error_model": "numpy", "forceinline": True}

        @numba.extending.overload_method(numba.types.BaseNamedTuple, name, strict=False, jit_options=options)
        @wraps(method)
        def implementation(self: Any, *_: Any) -> Any:
            return getattr(self.instance_class, name, None)

    return method


@cache
def compiled_for(function: Any, kind: type) -> Any:
    """`function`, compiled for an argument of a plugin's class, and cached as that class's kernels are."""
    copy = FunctionType(function.__code__, function.__globals__)
    copy.__module__, copy.__qualname__ = kind.__module__, f"{function.__name__}_{kind.__name__}"
    return compiled(copy)


def _source_digest(name: str) -> str:
    """A hash of every file that the kernels of this module can take code or constants from."""
    package, sources, waiting = name.partition(".")[0], {}, [name, __name__]
    while waiting:
        if (current := waiting.pop()) in sources:
            continue
        module = sys.modules.get(current)
        # A module with no file, such as a notebook's, fails here, and so is not cached.
        path = Path(getattr(module, "__file__", None) or "")
        sources[current] = path.read_bytes()
        imported = _imports(sources[current], module.__package__) if module and path.suffix == ".py" else []
        # A plugin may compile a plain function from elsewhere, which no import shows to be a kernel.
        kernels = [x for x in vars(module).values() if isinstance(x, numba.core.dispatcher.Dispatcher)]
        imported = imported + [each.py_func.__module__ for each in kernels]
        waiting += [
            each
            for each in imported
            if (each in _kernel_modules or each.partition(".")[0] == package)
            and getattr(sys.modules.get(each), "__file__", None)
        ]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]


@cache
def _imports(source: bytes, package: str | None) -> list[str]:
    """The names that the source imports, some of which are modules."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return names


@cache
def _has_room(folder: str) -> bool:
    """numba tests a folder only with an empty file, so on a full disk a kernel's first call would fail."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(CACHE_ROOM_BYTES))
    except OSError:
        return False
    return True

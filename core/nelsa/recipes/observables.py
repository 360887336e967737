"""Attaches a recipe's [observables] and [derived] to its lattice, and tries them before any work."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.estimator import Chunk
from nelsa.interfaces.lattice import Couplings, Lattice, Named, Target
from nelsa.interfaces.own import OWN_MEAN, Own
from nelsa.recipes.definitions import describe, function_of, script_of, text_name
from nelsa.recipes.formulas import UnknownName, evaluate
from nelsa.recipes.functions import agree, by_row, require_separate_samples, trial_configurations
from nelsa.recipes.inputs import Inputs, note_path
from nelsa.recipes.recipe import Recipe
from nelsa.runtime.errors import InputError, RunError, spelling
from nelsa.statistics.jackknife import Means

# As float64, so many sites stay in the cache.
SITES_AT_ONCE = 2**17
MAX_ENTRIES = 4096
#: Formulas and checks, exports, and the overlaps of replicas use these names.
RESERVED = (
    *("x", "V", "L", "pi", "action"),
    *("weight", "log_w", "log_q", "configurations", "population", "families"),
    *("overlap", "overlap_squared", "overlap_binder", "overlap_correlation_length"),
)


@contextmanager
def _defining(table: str, name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"In {table}.{name}: {error}") from None


def _call(function: Callable[[Tensor], Any], x: Tensor) -> np.ndarray:
    try:
        # The function gets a copy, which it may change.
        given = function(x.to("cpu", torch.float64, copy=True, memory_format=torch.contiguous_format))
    except Exception as error:
        raise InputError(
            f"its function raised {describe(error)}. It gets a float64 torch tensor, here of the shape "
            f"{tuple(x.shape)}."
        ) from error
    return by_row(given, len(x), "its function gives the values", "configuration")


def _signature(values: np.ndarray) -> float:
    """Adding the sizes keeps the sum from cancelling, so that it can be compared to a relative precision."""
    finite = np.nan_to_num(values.ravel(), posinf=0, neginf=0)
    return float(finite @ np.cos(np.arange(finite.size)) + 2 * abs(finite).sum())


class RecipeObservables(Own):
    """Formulas are evaluated wherever they are needed. Python functions run only for a draw or an import."""

    def __init__(self, recipe: Recipe, lattice: Lattice, drawing: bool) -> None:
        self.observables, self.derived, self.drawing = recipe.observables or {}, recipe.derived or {}, drawing
        super().__init__(
            {name: tuple(each.shape or ()) for name, each in self.observables.items()},
            {name: each.parities or {} for name, each in self.observables.items() if each.function},
        )
        geometry = getattr(lattice, "geometry", None)
        self.sizes = {
            "V": geometry.volume if geometry else math.prod(lattice.extents),
            "L": lattice.extents[0],
        }
        self._trial_configurations = partial(trial_configurations, lattice.space, lattice.spread)

    @cached_property
    def functions(self) -> dict[str, Callable[[Tensor], Any]]:
        """The user's functions, each shown to give what it gave when the run began."""
        found = {name: function_of(name, self.observables[name]) for name in self.parities}
        for name, function in found.items():
            with _defining("observables", name):
                signature = _signature(_call(function, self._trial_configurations()))
                if not self.observables[name].has_signature(signature):
                    raise InputError(
                        "its function no longer gives the values that it gave when the run began. Restore "
                        "whatever it imports or reads, or make a new run."
                    )
        return found

    def defines(self, name: str) -> bool:
        return name in self.observables or name in self.derived

    def measure(self, x: Tensor, terms: Mapping[str, Tensor], storing: bool = False) -> Named:
        if not self.observables:
            return {}
        functions = self.functions if storing or self.drawing else {}
        size = max(1, SITES_AT_ONCE // x[0].numel())
        pieces = (slice(start, start + size) for start in range(0, len(x), size))
        try:
            parts = [self._measure(x[rows], {k: terms[k][rows] for k in terms}, functions) for rows in pieces]
        except InputError as error:
            raise RunError(f"{error} The samples that were saved before it are kept.") from error
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _measure(self, x: Tensor, terms: Named, functions: Mapping[str, Callable[[Tensor], Any]]) -> Named:
        known, found = {"x": x.double()} | {name: term.double() for name, term in terms.items()}, Named()
        for name, each in self.observables.items():
            with _defining("observables", name):
                if each.formula is not None:
                    known[name] = found[name] = evaluate(each.formula, known, self.sizes)
                elif name in functions:
                    found[name] = torch.from_numpy(_call(functions[name], x)).to(x.device)
                if name in found and found[name].shape[1:] != self.shapes[name]:
                    raise InputError(f"its shape was {self.shapes[name]}, and must stay the same.")
        # An infinite value withholds its mean as NaN does, but arithmetic on NaN raises no warnings.
        return {name: each.nan_to_num(math.nan, math.nan, math.nan) for name, each in found.items()}

    def extend(self, derive: Callable[[Means], Means], means: Means, at: Couplings) -> Means:
        found = derive({name: mean for name, mean in means.items() if not name.startswith(OWN_MEAN)})
        rows = len(next(iter(means.values())))
        for name, shape in self.shapes.items():
            found = found | {name: means.get(OWN_MEAN + name, np.full((rows, *shape), np.nan))}
        for name in self.derived:
            # Every name was known in the trial. What is lacking now is ln Z, as in a Markov chain.
            with suppress(UnknownName):
                found = found | {name: self.derive(name, found, at)}
        return found

    def derive(self, name: str, known: Means, at: Couplings) -> np.ndarray:
        values = {key: torch.tensor(np.ascontiguousarray(each, float)) for key, each in known.items()}
        with _defining("derived", name):
            return evaluate(self.derived[name].formula or "", values, {**self.sizes, **at}).numpy().copy()


def untried(recipe: Recipe) -> bool:
    return any(
        each.shape is None
        for table in (recipe.observables, recipe.derived)
        for each in (table or {}).values()
    )


def attach_observables(recipe: Recipe, lattice: Lattice, drawing: bool, inputs: Inputs | None = None) -> None:
    """A lattice that is not for `drawing` runs no Python. New definitions are tried, and filled in."""
    if not (recipe.observables or recipe.derived):
        return
    for each in (recipe.observables or {}).values():
        if inputs and (script := script_of(each)):
            inputs.texts.setdefault(text_name(each), script.text)
            note_path(script.path)
    if drawing and untried(recipe):
        _Trial(recipe, lattice).run()
    lattice.own = RecipeObservables(recipe, lattice, drawing)


class _Trial:
    """Evaluates each definition on a few configurations, and records in it what later analysis needs."""

    def __init__(self, recipe: Recipe, lattice: Lattice) -> None:
        lattice.own = Own()
        self.lattice, self.own = lattice, RecipeObservables(recipe, lattice, drawing=True)
        self.x = trial_configurations(lattice.space, lattice.spread)

    @torch.no_grad()
    def run(self) -> None:
        lattice, target = self.lattice, Target.of(self.lattice)
        chunk = Chunk.of(target, self.x)
        means = {name: each.numpy() for name, each in chunk.averaged(target).items()}
        with np.errstate(all="ignore"):
            results = dict(lattice.derive(means | {"log_z": np.zeros(len(self.x))}, target.at))
        self._require_new_names([*RESERVED, *target.at, *chunk.terms, *chunk.measured, *results])
        known = {"x": self.x.double()} | chunk.terms
        for name, each in self.own.observables.items():
            with _defining("observables", name):
                if each.formula is None:
                    results[name] = self._try_function(name)
                else:
                    known[name] = self._try_formula(each.formula, known)
                    results[name] = known[name].numpy()
                if not np.isfinite(results[name]).any():
                    raise InputError("it is not finite on any of the trial configurations. Correct it.")
                each.shape = _limited_shape(results[name])
        for name, each in self.own.derived.items():
            results[name] = self.own.derive(name, results, target.at)
            with _defining("derived", name):
                each.shape = _limited_shape(results[name])

    def _require_new_names(self, taken: list[str]) -> None:
        for table, names in (("observables", self.own.observables), ("derived", self.own.derived)):
            for name in names:
                if (same := spelling(name, taken)) in taken:
                    raise InputError(
                        f"In {table}.{name}: the name '{same}' is taken already, and letter case does not "
                        "count. Choose another."
                    )
                taken.append(name)

    def _try_formula(self, formula: str, known: Named) -> Tensor:
        try:
            return evaluate(formula, known, self.own.sizes)
        except UnknownName as error:
            raise InputError(
                f"{error} Here a formula sees the configuration x, the action's terms and the formulas above "
                "it. Couplings and results belong in [derived]."
            ) from None

    def _try_function(self, name: str) -> np.ndarray:
        definition = self.own.observables[name]
        call = partial(_call, function_of(name, definition))
        values = call(self.x)
        require_separate_samples(lambda x: {name: call(x)}, self.x, "its function")
        definition.signature, definition.parities = _signature(values), {}
        # A function that is constant here may be an indicator of rare states, which a symmetry can change.
        for symmetry in () if agree(values, np.roll(values, 1, 0)) else self.lattice.symmetries():
            image = call(symmetry.apply(self.x))
            for sign in (-1, 1):
                if agree(values, sign * image):
                    definition.parities[symmetry.name] = sign
        return values


def _limited_shape(values: np.ndarray) -> list[int]:
    if values[0].size > MAX_ENTRIES:
        raise InputError(f"it has {values[0].size:,} entries, and the limit is {MAX_ENTRIES:,}. Sum some up.")
    return list(values.shape[1:])

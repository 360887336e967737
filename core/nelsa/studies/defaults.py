"""What a scan fills in for a scaling study, which has many large lattices and needs no ln Z."""

from collections.abc import Iterable

from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.recipes.registry import find
from nelsa.recipes.settings import class_of
from nelsa.runs.goals import reported_names
from nelsa.sampling.chains import MarkovChain
from nelsa.studies.points import FEWEST_SIZES, toml_text

# Up to so many variables, networks train in seconds and configurations take little room.
SMALL_LATTICE = 256
#: Every size counts alike in the fits, and so gets as many samples.
SAMPLES = 100_000


def is_study(lattices: Iterable[Lattice]) -> bool:
    """Whether a scan over a coupling has enough sizes to scale, some large, and an order parameter."""
    by_size = {each.space.size: each for each in lattices}
    if len(by_size) < FEWEST_SIZES or max(by_size) <= SMALL_LATTICE:
        return False
    return "binder" in reported_names(by_size[min(by_size)], normalised=False)


def study_overrides(recipe: Recipe, lattice: Lattice) -> list[str]:
    """The model's own Markov chain, and no configurations. Whatever the recipe says stands."""
    if recipe.disorder is not None:
        return []
    found = [] if "configurations" in recipe.sample.model_fields_set else ["sample.configurations=false"]
    given = recipe.model_dump(exclude_none=True)
    open_ended = not (recipe.sampler or given["train"] or given["estimate"] or recipe.sample.errors)
    if open_ended and (chain := lattice.defaults().get("chain")):
        found += [f"sampler={toml_text(chain)}", *[f"sample.n={SAMPLES}"] * (recipe.sample.n is None)]
    return found


def is_chain(sampler: Choice | None) -> bool:
    return sampler is not None and issubclass(class_of(find("sampler", sampler.name)), MarkovChain)

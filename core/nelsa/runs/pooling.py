"""Whether several runs may be estimated together."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nelsa.analysis.imports.sharing import sharing_pair
from nelsa.runtime.errors import InputError

if TYPE_CHECKING:
    from nelsa.runs.run import Run


def require_poolable(runs: Sequence[Run]) -> None:
    """Refuse runs of different models, and runs that are not independent."""
    for other in runs[1:]:
        if not runs[0].same_model(other.lattice):
            raise InputError(
                f"{runs[0].path} and {other.path} are different models. Estimate them one by one."
            )
    ensembles = [run.ensemble() for run in runs]
    for one, another in itertools.combinations(ensembles, 2):
        if one.streams & another.streams:
            raise InputError(
                f"{one.name} and {another.name} were drawn with the same random numbers, so they are not "
                "independent. Leave one out, or run it again with another seed."
            )
    if pair := sharing_pair(ensembles):
        raise InputError(
            f"{pair[0].name} and {pair[1].name} share samples, so they are not independent. Leave one out, "
            "or import each sample only once."
        )

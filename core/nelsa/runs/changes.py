"""The change of ln Z along an annealing path that begins in equilibrium."""

import copy

from nelsa.analysis.results import Observable, Result, make_result
from nelsa.analysis.reweighting import reweight
from nelsa.recipes.inputs import PathName
from nelsa.runs.run import Run, as_run
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion


@reporting_exhaustion()
def log_z_change(run: Run | PathName, *, unchecked: bool = False) -> Result:
    """ln Z of the model, less that of the equilibrium from which its populations were annealed."""
    run = as_run(run)
    if (
        run.recipe.disorder is not None
        or not (whole := run.ensemble()).began_in_equilibrium
        or whole.imported
    ):
        raise InputError(
            f"{run.path} was not annealed from equilibrium. Run 'sequential' with `from_beta` or `defect`, "
            "or compare two runs with log_z_difference."
        )
    # In units of the first Z the weights are normalised, so their mean meets all the checks of a ln Z.
    ensemble = copy.copy(whole)
    ensemble.normalised = True
    result = make_result(reweight([ensemble], whole.target), whole.target, "importance", unchecked)
    if (found := result.observables.get("log_z")) is None:
        raise InputError(f"The model of {run.path} does not report log_z. Let its `derive` do so.")
    change = {"log_z_change": Observable(found.value, found.error, None, found.reason)}
    return Result(
        result.at, "importance", result.n, result.verdict, result.reasons, result.diagnostics, change
    )

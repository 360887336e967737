"""Configurations that are distributed as p, from the weighted samples of a run."""

import math
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from nelsa.analysis.imports.samples import stored_configurations
from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.lattice import Target
from nelsa.recipes.recipe import Sample
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError
from nelsa.statistics.weights import WeightSummary

if TYPE_CHECKING:
    from nelsa.runs.run import Run


def resample(run: Run, n: float, *, seed: int = 0, **at: float) -> Tensor:
    """`n` configurations distributed as p, at the run's couplings or at others, as in `beta=0.45`.

    The run's samples are cut into `n` stretches of equal weight, and one is drawn from each by its weight.
    They keep their order, so a heavy sample repeats only in a row, as in a Markov chain, and they are
    analysed as one. They are nearly independent if `n` is well below the run's effective size.
    """
    count = Sample.read({"n": n}, "the number of configurations").n
    assert count is not None
    ensemble, target = run.ensemble(), Target(run.lattice, run.couplings(at))
    if count > ensemble.n:
        raise InputError(
            f"{run.path} has {ensemble.n:,} samples, not {count:,}. Ask for fewer, or draw more."
        )
    size = run.configurations(0, 1).nbytes
    require_memory(count * (2 * size + 32), "Holding the configurations", "Ask for fewer.")
    _require_reliable(run, target)

    weights = WeightSummary(ensemble.n)
    for chunk in ensemble.chunks():
        weights.add(chunk.log_weight(target))
    # Points on the line of cumulative weights, which add up to the number of samples.
    points = (np.arange(count) + np.random.default_rng(abs(seed)).random(count)) * (ensemble.n / count)
    rows, done, passed = np.full(count, ensemble.n - 1), 0, 0.0
    for chunk in ensemble.chunks():
        ends = passed + np.exp(chunk.log_weight(target).numpy() - weights.log_mean()).cumsum()
        inside = slice(*np.searchsorted(points, [passed, ends[-1]]))
        rows[inside] = done + np.searchsorted(ends, points[inside], "right")
        done, passed = done + len(ends), ends[-1]
    return stored_configurations(ensemble, rows)


def _require_reliable(run: Run, target: Target) -> None:
    result = run.estimate("importance", unchecked=False, **target.at)
    reasons = result.reasons if result.verdict == "unreliable" else []
    # If a mean is withheld, as for a chain in one phase, the samples are not those of p either.
    doubts = {} if reasons else reweight([run.ensemble()], target).assessment.doubts
    reasons += [each.reason for name, each in doubts.items() if each.widening == math.inf and name != "log_z"]
    if reasons:
        raise InputError(f"{run.path} cannot give configurations distributed as p. {reasons[0]}")

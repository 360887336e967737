"""The correlation function and the structure factor of a run, from its stored configurations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nelsa.analysis.ensembles import CheckedEnsemble
from nelsa.analysis.results import make_result
from nelsa.analysis.reweighting import reweight
from nelsa.analysis.spectra import Spectra
from nelsa.interfaces.continuous import ScalarField
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.local import Local
from nelsa.recipes.inputs import PathName
from nelsa.runs.run import Run, as_run
from nelsa.runtime.devices import require_memory
from nelsa.runtime.errors import InputError
from nelsa.runtime.memory import reporting_exhaustion
from nelsa.runtime.threads import Threads
from nelsa.statistics.blocks import BlockSums
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.weights import independent_samples

# The jackknife has as many blocks as fit in so many numbers, within these bounds.
NUMBERS_IN_BLOCKS, FEWEST_BLOCKS, MOST_BLOCKS = 2**23, 32, 256
NUMBERS_AT_ONCE = 2**19
MOST_THREADS = 4


@dataclass(frozen=True)
class Curve:
    """A quantity at some `points`, with standard errors. What is withheld is NaN."""

    points: np.ndarray
    value: np.ndarray
    error: np.ndarray

    def as_dict(self) -> dict[str, Any]:
        """Lists, with None for what is withheld."""
        return {key: np.ma.masked_invalid(each).tolist() for key, each in vars(self).items()}


@dataclass(frozen=True)
class Correlations:
    """Of v(x) . v(y), with nothing subtracted. Lengths are in distances between nearest neighbours."""

    at: dict[str, float]
    verdict: str
    reasons: list[str]
    #: G by distance, averaged over all pairs of sites at that distance.
    radial: Curve
    #: G by displacement, which `points` has as rows. `sublattices` has each one's two sites of a cell.
    function: Curve
    sublattices: np.ndarray
    #: S(k) = <|sum_x v(x) exp(i k . x)|^2> / V, on a grid of momenta. `points` has k as its last axis.
    structure_factor: Curve

    def as_dict(self) -> dict[str, Any]:
        """Plain data, ready for strict JSON."""
        curves = {name: each.as_dict() for name, each in vars(self).items() if isinstance(each, Curve)}
        return vars(self) | curves | {"sublattices": self.sublattices.tolist()}


@reporting_exhaustion()
def correlations(run: Run | PathName, *, unchecked: bool = False, **at: float) -> Correlations:
    """At the run's couplings, or reweighted to others, as in `correlations(run, beta=0.45)`."""
    run = as_run(run)
    lattice = run.lattice
    if not isinstance(lattice, Local | ScalarField) or lattice.geometry.cell is None:
        raise InputError(
            f"Correlations need spins or a scalar field on a grid, which {run.path} does not have. "
            "Write your own with `Run.measure`."
        )
    target, spectra = Target(lattice, run.couplings(at)), Spectra(lattice.geometry)
    ensemble, size = run.ensemble().nearest(target.at), math.prod(spectra.shape)
    blocks = max(FEWEST_BLOCKS, min(MOST_BLOCKS, NUMBERS_IN_BLOCKS // size))
    require_memory(100 * blocks * size, "The correlations", "Choose a smaller lattice.")
    means = _mean_spectra(ensemble, target, spectra, blocks)

    # These come from the same samples as the model's own means, so any doubt about those holds here too.
    replicas = reweight([ensemble], target)
    assessment, result = replicas.assessment, make_result(replicas, target, "importance")
    widening, grave = assessment.widening_of_means(), assessment.reasons_to_withhold_means()[:1]
    verdict, reasons = "unreliable" if grave else result.verdict, [*result.reasons, *grave]
    shown = 1.0 if unchecked or verdict != "unreliable" else math.nan
    worth = independent_samples(ensemble.n, assessment.diagnostics)

    function, (displacements, pairs, _) = spectra.function(means), spectra.separations
    displacements, sublattices, pairs = displacements[pairs > 0], np.argwhere(pairs)[:, :2], pairs[pairs > 0]
    distances, shell = np.unique(np.linalg.norm(displacements, axis=1).round(6), return_inverse=True)
    radial = np.stack([np.bincount(shell, pairs * row) for row in function]) / np.bincount(shell, pairs)

    def curve(points: np.ndarray, rows: np.ndarray) -> Curve:
        scatter = jackknife_error(rows[1:].reshape(len(rows) - 1, -1), ensemble.serial).reshape(rows[0].shape)
        # A state of probability 1 / n may well have been missed, however constant the samples are.
        error = np.hypot(widening * scatter, (abs(rows[0]) + radial[0, 0]) / worth)
        return Curve(points, shown * rows[0], shown * error)

    found = curve(distances, radial), curve(displacements, function), sublattices
    return Correlations(
        dict(target.at), verdict, reasons, *found, curve(spectra.momenta, spectra.structure_factor(means))
    )


def _mean_spectra(ensemble: CheckedEnsemble, target: Target, spectra: Spectra, blocks: int) -> np.ndarray:
    """The weighted mean, and then its jackknife replicas."""
    lattice: Any = target.lattice
    sums = BlockSums(ensemble.n, blocks, () if ensemble.serial else ensemble.groups)
    occupied = 1 if lattice.occupied is None else torch.from_numpy(lattice.occupied)[:, None, None]
    at_once = max(1, NUMBERS_AT_ONCE // math.prod(spectra.shape))

    def transformed(batch: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        log_w, x = batch
        found = spectra.of(lattice.vectors(x).double() * occupied)
        return log_w, (torch.view_as_real(found) if found.is_complex() else found).flatten(1)

    batches = (
        batch
        for chunk, x in ensemble.with_configurations(8 * at_once)
        for batch in zip(chunk.log_weight(target).split(at_once), x.split(at_once), strict=True)
    )
    with Threads(torch.device("cpu"), MOST_THREADS) as threads:
        for log_w, spectrum in threads.map(transformed, batches):
            sums.add(log_w, {"spectrum": spectrum})
    means = np.ascontiguousarray(sums.means()["spectrum"])
    return spectra.completed(means.view(complex) if spectra.shape[0] > 1 else means)

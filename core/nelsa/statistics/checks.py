"""All the checks that do not rest on the weights alone."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

from nelsa.interfaces.estimator import Ensemble
from nelsa.statistics.coverage import check_symmetric_means
from nelsa.statistics.reference import Comparison, compare
from nelsa.statistics.verdict import Assessment

# They do not depend on the couplings that are estimated at, of which there may be many.
_comparisons: WeakKeyDictionary[Ensemble, Comparison | None] = WeakKeyDictionary()


def comparison_of(ensemble: Ensemble) -> Comparison | None:
    if ensemble not in _comparisons:
        reference = ensemble.reference()
        _comparisons[ensemble] = reference and compare(ensemble, reference)
    return _comparisons[ensemble]


def check_independently(
    assessment: Assessment, ensembles: Sequence[Ensemble], tolerance: float = 0.0
) -> None:
    """`tolerance` is the share of p that the errors already allow to be missing."""
    for ensemble in ensembles:
        ensemble.examine(assessment)
        if assessment.verdict != "unreliable":
            check_symmetric_means(assessment, ensemble)
        if comparison := comparison_of(ensemble):
            comparison.assess(assessment, tolerance)

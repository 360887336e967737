"""Checks that a component keeps the contract of its interface. Each raises AssertionError with the cause.

They are seeded, and take about a second. Give them a small lattice at a mild coupling: they compare with
reweighted random configurations, and say so if those are of no use.
"""

from nelsa.testing.learning import check_estimator, check_gradient, check_strategy
from nelsa.testing.models import check_lattice
from nelsa.testing.samplers import check_bijection, check_chain, check_density, check_populations

__all__ = [
    "check_bijection",
    "check_chain",
    "check_density",
    "check_estimator",
    "check_gradient",
    "check_lattice",
    "check_populations",
    "check_strategy",
]

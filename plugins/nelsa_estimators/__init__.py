"""Estimators: from stored samples to means."""

from nelsa import Component, hookimpl

ESTIMATORS = [
    ("importance", "importance:Importance", "Reweights by p/q; also gives ln Z"),
    ("raw", "raw:Raw", "Plain means, with no reweighting"),
    ("nmcmc", "nmcmc:NeuralMCMC", "Turns a network's draws into a Markov chain"),
    ("cluster", "cluster:Cluster", "Improved estimators for Ising and Potts spins"),
    ("multi-histogram", "multi_histogram:MultiHistogram", "Joins runs at different couplings"),
]


@hookimpl
def nelsa_components() -> list[Component]:
    return [Component("estimator", name, f"{__name__}.{path}", summary) for name, path, summary in ESTIMATORS]

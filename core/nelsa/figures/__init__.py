"""Figures of runs. Each function returns a matplotlib figure, and draws on `ax` if it is given one."""

from nelsa.figures.runs import configurations, curve, histograms, history, running_estimate, training
from nelsa.figures.sets import of_run, save_all
from nelsa.figures.weights import densities, quotient, support, weight_tail, weights_against

__all__ = [
    "configurations",
    "curve",
    "densities",
    "histograms",
    "history",
    "of_run",
    "quotient",
    "running_estimate",
    "save_all",
    "support",
    "training",
    "weight_tail",
    "weights_against",
]

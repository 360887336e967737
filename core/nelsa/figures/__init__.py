"""Figures at a journal's column width. Each is a matplotlib figure, and `save` writes it with its data."""

from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.correlations import correlation_function, of_correlations, structure_factor
from nelsa.figures.disorder import against_temperature, of_disorder, overlap_distribution
from nelsa.figures.labels import Label, setting, symbol
from nelsa.figures.marks import bars, guide, line, note, series
from nelsa.figures.pictures import configurations
from nelsa.figures.runs import curve, histograms, history, running_estimate, training
from nelsa.figures.saving import Captioned, check_options, save, save_all
from nelsa.figures.scaling import by_size, collapse, crossings, drift, kosterlitz_thouless, of_scaling
from nelsa.figures.sets import of_run
from nelsa.figures.style import styled
from nelsa.figures.weights import densities, quotient, support, weight_tail, weights_against

__all__ = [
    "Captioned",
    "Figure",
    "Label",
    "against_temperature",
    "bars",
    "by_size",
    "check_options",
    "collapse",
    "configurations",
    "correlation_function",
    "crossings",
    "curve",
    "densities",
    "drift",
    "guide",
    "histograms",
    "history",
    "kosterlitz_thouless",
    "labelled",
    "line",
    "note",
    "of_correlations",
    "of_disorder",
    "of_run",
    "of_scaling",
    "overlap_distribution",
    "panels",
    "quotient",
    "running_estimate",
    "save",
    "save_all",
    "series",
    "setting",
    "structure_factor",
    "styled",
    "support",
    "symbol",
    "training",
    "weight_tail",
    "weights_against",
]

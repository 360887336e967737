"""The figures of a scan over sizes: its curves, their crossings and collapse, and its fits."""

import re
from collections.abc import Callable, Iterable, Mapping

import numpy as np
from matplotlib.axes import Axes

from nelsa.analysis.results import Observable, Result
from nelsa.figures.canvas import Figure, labelled, panels
from nelsa.figures.labels import Label, setting, symbol
from nelsa.figures.marks import guide, line, note, series
from nelsa.figures.saving import Captioned
from nelsa.figures.sources import label_in
from nelsa.recipes.inputs import PathName
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.studies.outcome import Scan
from nelsa.studies.scaling import kosterlitz_thouless as kt
from nelsa.studies.scaling.outcome import KOSTERLITZ_THOULESS, Scaling
from nelsa.studies.scaling.quantities import PER_SIZE, UNSQUARED
from nelsa.studies.scaling.selection import Where, read_study

#: The files that `of_scaling` can give.
NAMES = ("crossings", "drift", "collapse", "kosterlitz-thouless")
POINTS_OF_A_LINE = 60
MINUS = Label(" - ", " \N{MINUS SIGN} ")

Drawn = tuple[np.ndarray, np.ndarray, np.ndarray]
#: Maps a size, with its couplings, values and errors, to what is drawn.
Transform = Callable[[int, np.ndarray, np.ndarray, np.ndarray], Drawn]


def of_scaling(found: Scaling, plots: Iterable[tuple[str, Figure]] = ()) -> list[Captioned]:
    """Every figure that the result allows, and then the `plots` of named observables."""
    captioned = [Captioned("crossings", "Dimensionless observables, for each size.", crossings(found))]
    if found.transition == KOSTERLITZ_THOULESS:
        caption = "The sizes at the transition, and the Kosterlitz-Thouless form."
        captioned.append(Captioned("kosterlitz-thouless", caption, kosterlitz_thouless(found)))
    elif found.critical.value is not None and found.crossings:
        captioned.append(Captioned("drift", "The crossings, and their limit.", drift(found)))
    if _collapses(found):
        captioned.append(Captioned("collapse", "The data collapse.", collapse(found)))
    named = {re.sub(r"[^\w-]+", "-", name.casefold()).strip("-"): figure for name, figure in plots}
    return captioned + [Captioned(f"{name}-by-size", "", figure) for name, figure in named.items()]


def by_size(
    scan: Scaling | Scan | PathName, observable: str, *, where: Where | None = None, ax: Axes | None = None
) -> Figure:
    """Any observable of a scan against its coupling, with a series for each size."""
    if isinstance(scan, Scaling):
        coupling, results = scan.coupling, scan.evidence.results
    else:
        study = read_study(scan, where)
        coupling, results = study.coupling, study.results
    known = {name: None for own in results.values() for _, result in own for name in result.observables}
    if (name := spelling(observable, known)) not in known:
        raise InputError(f"The scan has no observable '{observable}'. {suggest(observable, known)}")
    ax = ax or panels()[0]
    for size, own in results.items():
        points = [(at, each[name].value, each[name].error) for at, each in own if name in each.observables]
        x, values, errors = np.array(points, float).reshape(-1, 3).T
        series(ax, x, values, errors, setting("L", size), joined=True)
    return labelled(ax, coupling, _symbol(results, name))


def crossings(found: Scaling) -> Figure:
    """A panel for each dimensionless observable. Points are runs, and lines are reweighted between them."""
    keys = found.evidence.parts.dimensionless
    for key, ax in zip(keys, panels(len(keys)), strict=True):
        _sizes(ax, found, key, lambda _, x, y, error: (x, y, error), legend=key == keys[0])
        if found.critical.value is not None:
            guide(
                ax, x=found.critical.value, error=found.critical.error, label=_critical(found), legend=False
            )
            if key == keys[0]:
                note(ax, _critical(found) + f" = {_printed(found.critical)}")
        figure = labelled(ax, found.coupling, _label(found, key))
    return figure


def drift(found: Scaling, ax: Axes | None = None) -> Figure:
    """The crossings against 1 / L, where L is the geometric mean of their two sizes."""
    ax, parts = ax or panels()[0], found.evidence.parts
    for key in parts.dimensionless:
        own = [each for each in found.crossings if each.observable == parts.labels[key]]
        points = [(np.prod(each.sizes) ** -0.5, each.at.value, each.at.error) for each in own]
        x, values, errors = np.array(points, float).reshape(-1, 3).T
        series(ax, x, values, errors, _label(found, key))
    if found.critical.value is not None:
        guide(ax, y=found.critical.value, error=found.critical.error, label=_critical(found))
    ax.set_xlim(left=0)
    return labelled(ax, Label("1/L", "$1/L$"), "crossing " + symbol(found.coupling))


def collapse(found: Scaling) -> Figure:
    """The first dimensionless observable and the susceptibility, against the scaling variable.

    At a Kosterlitz-Thouless transition, the fitted coupling g(L) of the vortices takes the place of L.
    """
    if not _collapses(found):
        raise InputError(f"This scan has no collapse. {found.nu.reason}")
    if found.transition == KOSTERLITZ_THOULESS:
        return _collapse_of_vortices(found)
    critical, nu, gamma = found.critical.value or 0, found.nu.value or 1, found.gamma_over_nu.value
    key = found.evidence.parts.dimensionless[0]
    variable = _distance(found) + Label("L^(1/nu)", r"$L^{1/\nu}$")
    first, *others = panels(1 if gamma is None else 2)
    _sizes(first, found, key, lambda size, x, y, error: ((x - critical) * size ** (1 / nu), y, error))
    note(
        first,
        _critical(found) + f" = {_printed(found.critical)},  " + Label("nu", r"$\nu$") + f" = {found.nu}",
    )
    figure = labelled(first, variable, _label(found, key))
    for ax in others:

        def scaled(size: int, x: np.ndarray, y: np.ndarray, error: np.ndarray) -> Drawn:
            y = np.exp(y) * size ** (found.evidence.dimension - (gamma or 0))
            return (x - critical) * size ** (1 / nu), y, y * error

        _sizes(ax, found, "order", scaled, legend=False)
        note(ax, Label("gamma/nu", r"$\gamma/\nu$") + f" = {found.gamma_over_nu}")
        labelled(ax, variable, _order(found) + Label(" L^(d - gamma/nu)", r"$\,L^{d-\gamma/\nu}$"))
    return figure


def kosterlitz_thouless(found: Scaling) -> Figure:
    """The fitted observables against the size, at the transition, with the form of the greatest weight."""
    if found.transition != KOSTERLITZ_THOULESS:
        raise InputError("This scan shows no Kosterlitz-Thouless transition. Draw its `collapse`.")
    evidence, fit, sizes = found.evidence, found.fits["critical"].best, np.array(found.sizes)
    dense, formula = np.geomspace(fit.smallest, sizes[-1], POINTS_OF_A_LINE), _fitted_form(found)
    keys, fitted = formula.keys, np.transpose([formula(fit.parameters, size) for size in dense])
    for key, form, ax in zip(keys, fitted, panels(len(keys)), strict=True):
        values, errors = np.hstack(
            [evidence.curves[key][size].sampled(np.array([fit.value])) for size in sizes]
        )
        label = _label(found, key)
        if key == "order":
            values, form = np.exp(values) * sizes**kt.ETA, np.exp(form) * dense**kt.ETA
            errors, label = errors * values, _order(found) + Label(" L^(1/4)", r"$\,L^{1/4}$")
        look = series(ax, sizes, values, errors, "at " + setting(found.coupling, round(fit.value, 5)))
        line(ax, dense, form, label="fit", look=look)
        if key == keys[0]:
            note(ax, _critical(found) + f" = {_printed(found.critical)}")
        ax.set_xscale("log")
        ax.set_xticks(sizes, list(map(str, sizes)))
        ax.set_xticks([], minor=True)
        figure = labelled(ax, "L", label)
    return figure


def _fitted_form(found: Scaling) -> kt.Form:
    labels = found.evidence.parts.labels
    keys = tuple(key for key in (*kt.LIMITS, "order") if labels.get(key) in found.observables)
    return kt.forms(keys, found.sizes[0])[found.fits["critical"].best.form]


def _collapse_of_vortices(found: Scaling) -> Figure:
    (ax,), fit, form = panels(), found.fits["critical"].best, _fitted_form(found)
    limit, coefficient = kt.LIMITS[key := form.keys[0]]

    def scaled(size: int, x: np.ndarray, y: np.ndarray, error: np.ndarray) -> Drawn:
        g = form.vortex_coupling(fit.parameters, max(size, form.smallest))
        return (x - fit.value) / g**2, (y - limit) / (coefficient * g), error / (coefficient * g)

    _sizes(ax, found, key, scaled)
    note(ax, _critical(found) + f" = {_printed(found.critical)}")
    excess = "(" + _label(found, key) + MINUS + f"{limit:.4f}) / {coefficient:.4f} " + Label("g", "$g$")
    return labelled(ax, _distance(found) + Label("/ g^2", "$/\\,g^2$"), excess)


def _collapses(found: Scaling) -> bool:
    if found.transition == KOSTERLITZ_THOULESS:
        return _fitted_form(found).keys[0] in kt.LIMITS
    return found.nu.value is not None


def _distance(found: Scaling) -> Label:
    return "(" + symbol(found.coupling) + MINUS + _critical(found) + ") "


def _sizes(ax: Axes, found: Scaling, key: str, transform: Transform, legend: bool = True) -> None:
    """The points of each size, and its curve over the scanned range. The first panel has the legend."""
    evidence = found.evidence
    for size in evidence.results:
        label = setting("L", size)
        look = series(ax, *transform(size, *evidence.points(key, size)), label, legend=legend)
        if own := evidence.curves.get(key, {}).get(size):
            x = np.linspace(*evidence.span, POINTS_OF_A_LINE)
            drawn = transform(size, x, *own.sampled(x))
            line(ax, *drawn, label + ", between the points", look=look, legend=False)


def _label(found: Scaling, key: str) -> Label:
    quantity, name = found.evidence.parts.quantities[key], found.evidence.parts.labels[key]
    label = _symbol(found.evidence.results, name.removesuffix(PER_SIZE))
    return (
        label + Label(PER_SIZE, "$/L$")
        if quantity.per_size
        else symbol("beta") + " " + label
        if quantity.times_beta
        else label
    )


def _order(found: Scaling) -> Label:
    name = found.evidence.parts.labels["order"]
    label = _symbol(found.evidence.results, name)
    return label + Label("^2", "$^2$") if name in UNSQUARED else label


def _symbol(results: Mapping[int, list[tuple[float, Result]]], name: str) -> Label:
    return label_in((result for own in results.values() for _, result in own), name)


def _critical(found: Scaling) -> Label:
    coupling, mark = symbol(found.coupling), "KT" if found.transition == KOSTERLITZ_THOULESS else "c"
    if coupling.printed is None:
        return Label(f"{coupling.text}_{mark}")
    return Label(f"{coupling.text}_{mark}", f"${{{coupling.printed.strip('$')}}}_\\mathrm{{{mark}}}$")


def _printed(estimate: Observable) -> str:
    return re.sub("^-", "\N{MINUS SIGN}", str(estimate))

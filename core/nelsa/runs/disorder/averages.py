"""Averages the table of a disorder run over its instances, and judges the average.

The instances' estimates are independent and unbiased, so their scatter holds the thermal noise as well as the
disorder. A jackknife over them gives the whole error.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from nelsa.analysis.histograms import Histogram
from nelsa.analysis.overlaps import deriving, distribution, overlap_of
from nelsa.analysis.results import Result, make_result
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.own import OWN_MEAN
from nelsa.runs.disorder.campaign import MEASURED, tolerated
from nelsa.runs.disorder.mixing import drifts, ensemble_faults, mean_memory
from nelsa.runtime.errors import InputError
from nelsa.sampling.ladder import inverse_temperature
from nelsa.statistics.blocks import BLOCKS, leave_one_out
from nelsa.statistics.jackknife import Means, Replicas, jackknife_error
from nelsa.statistics.notation import entries
from nelsa.statistics.verdict import Assessment
from nelsa.storage.instances import InstanceTable

ESTIMATOR = "disorder-average"
#: The prefix of the results that were derived for each instance.
THERMAL = "results/"
NODES_INTERPOLATED, CLEAR_ERRORS = 5, 3
# A node to which the samples were reweighted is used if they keep this mean ESS, of what they had.
LEAST_ESS = 0.4
# The scatter of fewer instances gives too rough an error.
FEWEST_INSTANCES, TWO_ERRORS = 8, 0.97725
MOST_SEEDS_NAMED = 5


class Averages:
    """Of all instances or, while more are being added, of those that were there before."""

    def __init__(self, table: InstanceTable, lattice: Lattice, name: str) -> None:
        self.table, self.lattice, self.overlap = table, lattice, overlap_of(lattice)
        self.beta = inverse_temperature(Target.of(lattice)) if len(table.scales) > 1 else None
        self.whole = table.finished or table.first > 0
        self._planned = len(table) if table.finished else table.first or len(table)
        self.rows = np.flatnonzero(table["stage"][: self._planned] == MEASURED)
        if len(self.rows) < 2:
            raise InputError(f"{name} holds no instances yet. It is unfinished: wait, or repeat its command.")
        ess = table["ess"][self.rows].mean(0)
        self._nodes = np.flatnonzero(ess >= LEAST_ESS * ess[0])

    @property
    def span(self) -> tuple[float, float]:
        """The least and the greatest factor on the action."""
        scales = self.table.scales[self._nodes]
        return float(scales.min()), float(scales.max())

    def _jackknife(self, column: np.ndarray) -> np.ndarray:
        """The mean, and then the mean without each block."""
        count = min(BLOCKS, len(self.rows))
        edges = np.arange(count + 1) * len(self.rows) // count
        sums = leave_one_out(np.add.reduceat(column[self.rows], edges[:-1], dtype=float))
        return (sums.T / leave_one_out(np.diff(edges))).T

    @cached_property
    def _columns(self) -> Means:
        results = {THERMAL + name: each for name, each in self.table.under("results").items()}
        return self.table.under("means") | results

    @cached_property
    def _at_nodes(self) -> Means:
        return {name: self._jackknife(column) for name, column in self._columns.items()}

    def _scale(self, at: Couplings) -> float:
        return at[self.beta] / self.lattice.couplings[self.beta] if self.beta else 1.0

    def _interpolation(self, at: Couplings) -> np.ndarray:
        """The weights of the nodes in a polynomial of ln(beta), and in one through a node less."""
        places = np.log(self.table.scales / np.clip(self._scale(at), *self.span))
        nearest = self._nodes[np.argsort(abs(places[self._nodes]), stable=True)][:NODES_INTERPOLATED]
        # The nodes beyond the ladder are close together, and could crowd out the other side.
        for side in (self._nodes[places[self._nodes] * sign > 0] for sign in (1, -1)):
            if len(side) and not np.isin(side, nearest).any():
                nearest = np.append(side[abs(places[side]).argmin()], nearest[:-1])
        weights = np.zeros((2, len(places)))
        for row, nodes in zip(weights, (nearest, nearest[: max(1, len(nearest) - 1)]), strict=True):
            for node in nodes:
                others = places[nodes[nodes != node]]
                row[node] = np.prod(others / (others - places[node]))
        return weights

    def _derive(self, means: Means, at: Couplings) -> Means:
        """Ratios and roots come from the disorder averages. Polynomials were derived for each instance."""
        plain = {name: rows for name, rows in means.items() if not name.startswith((THERMAL, OWN_MEAN))}
        found = self.lattice.derive({k: v for k, v in plain.items() if k not in self._overlap_means}, at)
        found = {name: means.get(THERMAL + name, rows) for name, rows in found.items()}
        return found | (self.overlap.derive(plain) if self.overlap else {})

    @property
    def _overlap_means(self) -> list[str]:
        return self.overlap.averaged if self.overlap else []

    def _means(self, weights: np.ndarray) -> Means:
        """A mean that is clearly positive may fall as a power of beta, so its logarithm is interpolated."""
        used, found = np.flatnonzero(weights), {}
        for name, at_nodes in self._at_nodes.items():
            rows = np.moveaxis(at_nodes[:, used], 1, -1)
            found[name] = rows @ weights[used]
            if len(used) > 1 and (positive := self._positive[name]).any():
                logs = np.log(np.where(positive[..., None], rows, 1))
                found[name] = np.where(positive, np.exp(logs @ weights[used]), found[name])
        return found

    @cached_property
    def _positive(self) -> Means:
        at_nodes = {name: rows[:, self._nodes] for name, rows in self._at_nodes.items()}
        return {
            name: (rows.min(0) > CLEAR_ERRORS * jackknife_error(rows[1:])).all(0)
            for name, rows in at_nodes.items()
        }

    @np.errstate(all="ignore")
    def replicas(self, at: Couplings) -> Means:
        """Of all that is reported. Each is moved by the jackknife's estimate of its bias, of order 1 / N."""
        means, found = self._means(self._interpolation(at)[0]), {}
        for name, rows in self.lattice.own.extend(lambda each: self._derive(each, at), means, at).items():
            bias = (len(rows) - 2) * (rows[1:] - rows[0]).mean(0)
            # Less than this is rounding, or comes from blocks of unequal size.
            found[name] = rows - np.where(abs(bias) > 1e-9 * rows[1:].std(0) + 1e-12 * abs(rows[0]), bias, 0)
        return found

    def result(self, at: Mapping[str, float], unchecked: bool) -> Result:
        (means, rougher), assessment = map(self._means, self._interpolation(at)), self.assess(at)
        shifts = [{name: rougher[name][0] - rows[0] for name, rows in means.items()}]
        if unsettled := self.table["unsettled"][self.rows].sum():
            ranges = {name: np.ptp(each[self.rows], axis=0).max(0) for name, each in self._columns.items()}
            shifts += [{name: unsettled / len(self.rows) * each} for name, each in ranges.items()]
        constant = frozenset(name for name, rows in means.items() if not np.ptp(rows, axis=0).any())
        replicas = Replicas(means, len(self.rows), assessment, constant, shifts)
        # An instance's own exact values are not those of the average, unless a symmetry makes them zero.
        exact = {name: value for name, value in self.lattice.exact(at).items() if value == 0}
        target = deriving(
            Target(self.lattice, at), lambda each: self._derive(each, at), exact, self.lattice.own
        )
        found = make_result(replicas, target, ESTIMATOR, unchecked and not self.beyond_reach(at))
        observables = dict(found.observables)
        for name, rows in self.replicas(at).items():
            for key, index in entries(name, rows.shape[1:]):
                if observables[key].value is not None and math.isfinite(value := float(rows[0][index])):
                    observables[key] = replace(observables[key], value=value)
        return replace(found, observables=observables)

    def histogram(self, at: Couplings) -> Histogram:
        if self.overlap is None:
            raise InputError(
                "Only a discrete model has an overlap, and a disorder average has no other histogram."
            )
        weights, rougher = self._interpolation(at)
        rows, assessment = self._jackknife(self.table["overlap_histogram"]).swapaxes(1, 2), self.assess(at)
        error = np.hypot(
            assessment.widening * jackknife_error(rows[1:] @ weights), rows[0] @ (rougher - weights)
        )
        reasons = assessment.reasons if assessment.verdict == "unreliable" else []
        return distribution(self.overlap.bins, rows[0, :, 0], rows[0] @ weights, error, reasons)

    def beyond_reach(self, at: Couplings) -> str | None:
        """Why there is no estimate at these couplings, if there is none."""
        low, high = self.span
        if low * (1 - 1e-9) <= self._scale(at) <= high * (1 + 1e-9):
            return None
        low, high = sorted(scale * self.lattice.couplings[str(self.beta)] for scale in self.span)
        return f"This run covers {self.beta} from {low:.4g} to {high:.4g} only. Make a run nearer."

    def assess(self, at: Couplings) -> Assessment:
        table, count, found = self.table, len(self.rows), Assessment()
        found.diagnostics = {"instances": count, "ess": float(table["ess"][self.rows, 0].mean())}
        if table.floor:
            sweeps = table["sweeps"][self.rows] * table.effort
            found.diagnostics |= {"median_sweeps": float(np.median(sweeps)), "most_sweeps": int(sweeps.max())}
            found.diagnostics["memory"] = mean_memory(table, self.rows)
        if reason := self.beyond_reach(at):
            found.reject(reason)
        self._assess_unsettled(found)
        if not self.whole:
            found.reject("The run is unfinished, and the easy instances come first. Repeat its command.")
        elif faults := self._faults:
            found.reject(f"{faults[0]} Raise disorder.least_sweeps, or use another sampler.")
        if count < FEWEST_INSTANCES and found.verdict != "unreliable":
            factor = float(stdtrit(count - 1, TWO_ERRORS)) / 2
            found.widen(
                factor, f"The errors rest on only {count} instances, and are widened {factor:.1f} times."
            )
        return found

    def _assess_unsettled(self, found: Assessment) -> None:
        seeds = self.table["seed"][: self._planned][self.table["unsettled"][: self._planned]]
        found.diagnostics["unsettled_instances"] = len(seeds)
        if not len(seeds):
            return
        named = ", ".join([*map(str, seeds[:MOST_SEEDS_NAMED]), *["..."] * (len(seeds) > MOST_SEEDS_NAMED)])
        failure, remedy = "failed the checks of a run", "Use another sampler."
        if self.table.floor:
            failure, remedy = (
                "could not be shown to be in equilibrium",
                "Raise disorder.most_sweeps, or use another sampler.",
            )
        cause = f"{len(seeds)} of {self._planned:,} instances {failure} (lattice.seed = {named})"
        if len(seeds) <= tolerated(self._planned):
            found.widen(1, f"{cause}. They count, and the errors allow for their being far off.")
        else:
            stopped = self.table.finished and len(self.rows) < self._planned
            found.reject(f"{cause}{', so the work was stopped' * stopped}. {remedy}")

    @cached_property
    def _faults(self) -> list[str]:
        return ensemble_faults(self.table, self.rows)

    def checks(self) -> list[str]:
        """What the tests of equilibrium have found."""
        table, count = self.table, len(self.rows)
        passed = f"{count - table['unsettled'][self.rows].sum():,} of {count:,} instances have passed"
        if not table.floor:
            return [f"{passed} the checks of a run of their own."]
        sweeps, changes = table["sweeps"][self.rows] * table.effort, drifts(table, self.rows)
        pull = max((abs(drift) / noise for drift, noise, _ in changes.values() if noise > 0), default=0)
        return [
            f"{passed} a pilot, at {sweeps.min():,} to {sweeps.max():,} sweeps.",
            f"The chains' mean memory is {mean_memory(table, self.rows):.2g}, and may be {count**-0.5:.2g}.",
            f"Between the last two logarithmic bins, no mean moves by over {pull:.1f} errors of the change.",
        ]

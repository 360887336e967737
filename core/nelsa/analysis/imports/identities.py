"""Tests samples against their declared model, by means that vanish under p.

The functions f in <L f> = 0 are the features of a `Dynamics`, and their products. A small change of the
distribution along an observable O moves <L f> most, for its noise, when L f is as near to O as it can be.
So each feature is regressed on all the L f, as for control variates of zero variance.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy
import torch

from nelsa.analysis.imports.dynamics import Dynamics, Motion, dynamics_of
from nelsa.analysis.imports.samples import BLOCKS, Samples, error_of_mean, in_batches, spread_out
from nelsa.interfaces.lattice import Couplings
from nelsa.statistics.jackknife import jackknife_error
from nelsa.statistics.notation import with_error

LARGEST_GAP_IN_ERRORS = 4.3
# Beyond so many variables in all, a chain is thinned, but to no less than one sample in each tau.
MOST_UNTHINNED = 2**24
PILOT_VARIABLES, FEWEST_IN_PILOT, MOST_IN_PILOT = 2**18, 32, 2**13
# Each part of the samples is tested with functions that were fitted to the other parts.
FOLDS = 4
# An error allows for so many events that were too rare to be seen, such as a cold model's excitations.
UNSEEN_EVENTS = 4
MOST_JUMPS = 2**16


class Violation(NamedTuple):
    #: The largest distance of an identity from zero, in errors.
    gap: float
    #: Such as "beta = 0.4401(4)", if changing one coupling of a chain satisfies the identities.
    fit: str | None = None


@torch.no_grad()
def violation(samples: Samples) -> Violation | None:
    """None if the model has neither discrete variables nor a gradient."""
    if (dynamics := dynamics_of(samples.target)) is None:
        return None
    sums = _Sums(samples, dynamics)
    if not np.isfinite(sums.products).all():
        return None
    tests = np.concatenate([sums.regressed(), sums.plain()], 2)
    means, errors = sums.tested(tests)
    gap = float(np.max(abs(means) / errors))
    failed_chain = gap > LARGEST_GAP_IN_ERRORS and samples.log_q is None
    return Violation(gap, _fitting_coupling(sums, tests) if failed_chain else None)


class _Sums:
    """The sums of each L f by block, from one pass in memory that does not grow with the samples."""

    def __init__(self, samples: Samples, dynamics: Dynamics) -> None:
        self.samples, self.dynamics = samples, dynamics
        size = samples.target.lattice.space.size
        self.pilot = spread_out(samples.n, min(MOST_IN_PILOT, max(FEWEST_IN_PILOT, PILOT_VARIABLES // size)))
        values = torch.cat([each.values for each in self._motions(self.pilot)], 1).numpy()
        self.features, self.centre = len(values), values.mean(1, keepdims=True)
        self.pairs = np.triu_indices(self.features)
        width = self.features + len(self.pairs[0])

        stride = max(1, int(min(samples.tau, samples.n * size / MOST_UNTHINNED)))
        rows = range(0, samples.n, stride)
        blocks = min(BLOCKS, len(rows))
        self.fold_of_block = np.arange(blocks) * FOLDS // blocks
        self.sums, self.weights = np.zeros((blocks, width)), np.zeros(blocks)
        #: For each fold, the mean products of 1, each L f and each f with one another.
        self.products = np.zeros((FOLDS, 1 + 2 * width, 1 + 2 * width))
        total = samples.weights[::stride].sum()
        extreme_rows, extremes = np.zeros(2 * width, int), np.zeros((2 * width, width))
        records = np.zeros(2 * width)
        for some, x in in_batches(samples.take, rows, samples.target):
            motion, w = dynamics.motion(x, dynamics.at), samples.weights[some] / total
            flows, block = self.generated(motion), some // stride * blocks // len(rows)
            np.add.at(self.sums, block, (flows * w).T)
            np.add.at(self.weights, block, w)
            columns = np.vstack([np.ones(len(w)), flows, self._basis(motion.values.numpy() - self.centre)])
            for fold in np.unique(folds := self.fold_of_block[block]):
                self.products[fold] += (columns * (w * (folds == fold))) @ columns.T
            sizes = abs(columns[1:] * w)
            places, beaten = sizes.argmax(1), sizes.max(1) > records
            records[beaten], extreme_rows[beaten] = sizes.max(1)[beaten], some[places[beaten]]
            extremes[beaten] = (flows * w).T[places[beaten]]

        # What one more event could add to the sums: a sample like the most extreme ones, or a move from one.
        heaviest = samples.weights.max() / total
        edge = np.unique([*extreme_rows, *self.pilot[:: len(self.pilot) // 8 + 1]])
        jumps = [heaviest * self._jumps(each, MOST_JUMPS // len(edge)) for each in self._motions(edge)]
        duration = max(1, 2 * samples.tau / stride)
        self.events, self.independent = duration * np.vstack([extremes, *jumps]), 1 / (heaviest * duration)

    def _motions(self, rows: np.ndarray) -> list[Motion]:
        batches = in_batches(self.samples.take, rows, self.samples.target)
        return [self.dynamics.motion(x, self.dynamics.at) for _, x in batches]

    def _basis(self, u: np.ndarray) -> np.ndarray:
        return np.concatenate([u, u[self.pairs[0]] * u[self.pairs[1]]])

    def generated(self, motion: Motion) -> np.ndarray:
        """L f for each f of the basis."""
        (k, m), u, drift = self.pairs, motion.values.numpy() - self.centre, motion.drift.numpy()
        return np.vstack([drift, u[k] * drift[m] + u[m] * drift[k] + motion.diffusion.numpy()[k, m]])

    def _jumps(self, motion: Motion, most: int) -> np.ndarray:
        """The change of each f in at most so many moves from each sample, with one move in each row."""
        u, jumps = (motion.values.numpy() - self.centre)[:, None], motion.jumps.numpy()
        changes = self._basis(u + jumps[:, spread_out(jumps.shape[1], most)]) - self._basis(u)
        return changes.reshape(len(changes), -1).T

    def plain(self) -> np.ndarray:
        """The coefficients of the features themselves, of shape (folds, basis, tests)."""
        return np.tile(np.eye(self.sums.shape[1], self.features), (FOLDS, 1, 1))

    def regressed(self) -> np.ndarray:
        """Coefficients that bring L f nearest to each feature, and to the square of the action."""
        width, found = self.sums.shape[1], []
        # Unseen events count as noise, or else a few states would be fitted exactly.
        events = UNSEEN_EVENTS * self.independent * self.events.T @ self.events / len(self.events)
        for others in self.products.sum(0) - self.products:
            moments = others / max(others[0, 0], 1e-300)
            covariance = (moments - np.outer(moments[0], moments[0]))[1:, 1:]
            noise = covariance[:width, :width] + events
            scale = np.sqrt(np.maximum(noise.diagonal(), 1e-300))[:, None]
            wanted = covariance[:width, width : width + self.features + 1]
            ridged = noise / scale / scale.T + 1e-6 * np.eye(width)
            found.append(np.linalg.solve(ridged, wanted / scale) / scale)
        return np.stack(found)

    def tested(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of each test's L f, and its error."""
        sums = np.einsum("bf,bft->bt", self.sums, coefficients[self.fold_of_block])
        means = sums.sum(0)
        seen = jackknife_error(sums - np.outer(self.weights, means), correlated=True)
        unseen = abs(self.events @ coefficients.mean(0)).max(0)
        return means, np.sqrt(seen**2 + UNSEEN_EVENTS * unseen**2) + 1e-150


def _fitting_coupling(sums: _Sums, tests: np.ndarray) -> str | None:
    """Solves for each coupling the identity that responds to it most, and tries the other `tests` there.

    All samples give the identities at the declared couplings. The pilot gives how they change from there.
    """
    samples, dynamics = sums.samples, sums.dynamics
    state = dynamics.rng.get_state()

    def flows(at: Couplings) -> np.ndarray:
        dynamics.rng.set_state(state)
        batches = in_batches(samples.take, sums.pilot, samples.target)
        return np.hstack([sums.generated(dynamics.motion(x, at)) for _, x in batches])

    declared = flows(dynamics.at)

    def fit(name: str, conjugate: np.ndarray) -> tuple[float, str]:
        coefficients = np.concatenate([tests[..., : len(conjugate)] @ conjugate[:, None], tests], 2)
        means, errors = sums.tested(coefficients)
        start, unit = dynamics.at[name], max(abs(dynamics.at[name]), 0.1)

        def changes(value: float) -> np.ndarray:
            return coefficients.mean(0).T @ (flows({**dynamics.at, name: value}) - declared)

        def residual(guess: np.ndarray) -> float:
            return (means[0] + changes(start + unit * (guess[0] - 1))[0].mean()) / errors[0]

        # The unknown starts at 1, so that the solver's relative steps suit a coupling of 0 too.
        root = scipy.optimize.least_squares(residual, [1.0], diff_step=1e-3, xtol=1e-4, max_nfev=8)
        value = start + unit * float(root.x[0] - 1)
        moved = changes(value)
        widened = np.sqrt(errors**2 + np.square([error_of_mean(each) for each in moved]))
        error = unit * widened[0] / errors[0] / max(abs(root.jac.item()), 1e-100)
        # The other identities move with the value, which is known only to that error.
        widened = np.hypot(widened, moved.mean(1) * error / max(abs(value - start), error))
        misfit = float(np.max(abs(means + moved.mean(1)) / widened))
        fits = misfit < LARGEST_GAP_IN_ERRORS and error < abs(value - start) / 2
        return (misfit, f"{name} = {with_error(value, error)}") if fits else (math.inf, "")

    fits = [fit(name, conjugate) for name, conjugate in dynamics.conjugates.items()]
    # Of couplings that do about as well, such as beta and J, the first is named.
    best = min((misfit for misfit, _ in fits), default=math.inf)
    return next((text for misfit, text in fits if misfit < best + 0.5), None)

"""Joins runs at different couplings."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp, softmax
from torch import Tensor

from nelsa import Chunk, Ensemble, Estimator, InputError, Replicas, Tally, Target
from nelsa.toolkit import (
    Visited,
    WeightSummary,
    add_log_z,
    allow_for_rare_changes,
    assess,
    check_coverage,
)

MOST_ITERATIONS = 50
TOLERANCE = 1e-7
FEWEST_SHARED_SAMPLES = 200
ADD_RUNS = "Add runs at couplings between them, or estimate them one by one."


class MultiHistogram(Estimator):
    """The Ferrenberg-Swendsen multiple-histogram method, without bins (MBAR, arXiv:0801.1426).

    Each configuration is shared among the runs in proportion to how often each would draw it. Runs may be
    chains, networks or both; ln Z is known if any is a network.
    """

    def __init__(self) -> None:
        self._joined: _Joined | None = None

    def estimate(self, ensembles: Sequence[Ensemble], target: Target) -> Replicas:
        if self._joined is None or self._joined.ensembles != list(ensembles):
            self._joined = _Joined(ensembles)
        joined, n = self._joined, sum(ensemble.n for ensemble in ensembles)
        visited, weights = Visited(target), WeightSummary(n)
        tallies = [Tally.of([each], target, visited) for each in ensembles]
        for run, (ensemble, tally) in enumerate(zip(ensembles, tallies, strict=True)):
            for chunk in ensemble.chunks():
                log_w = chunk.log_weight(target) + joined.log_shares(chunk, run)[0]
                tally.add(chunk, log_w)
                weights.add(log_w - math.log(ensemble.n))

        log_parts = _by_replica([tally.sums.log_mean_weight() for tally in tallies]) + joined.log_corrections
        shares, by_run = softmax(log_parts, 1), [tally.sums.means() for tally in tallies]
        means = {
            name: np.einsum("rk,rk...->r...", shares, _by_replica([each[name] for each in by_run]))
            for name in by_run[0]
        }
        main = tallies[int(shares[0].argmax())]
        replicas = Replicas(
            means,
            n,
            assess(weights, tallies),
            frozenset.intersection(*(tally.sums.constant for tally in tallies)),
            [main.unseen_excitation(means), main.another_heavy_sample(means, weights.largest_share())],
            groups=[(tally.sums.blocks, tally.chain is not None) for tally in tallies],
        )
        allow_for_rare_changes(replicas, visited)
        log_z = logsumexp(log_parts, 1)
        if not joined.chains.all():
            add_log_z(replicas, log_z, weights)
        check_coverage(replicas, ensembles, target, visited, weights, log_z[0] - joined.chains * joined.log_z)
        return replicas


def _by_replica(by_run: Sequence[np.ndarray]) -> np.ndarray:
    """(replica, run, ...), from each run's own mean and replicas: one run at a time leaves a block out."""
    rows = np.repeat(
        np.stack([each[0] for each in by_run])[None], 1 + sum(len(each) - 1 for each in by_run), 0
    )
    start = 1
    for run, each in enumerate(by_run):
        rows[start : start + len(each) - 1, run] = each[1:]
        start += len(each) - 1
    return rows


class _Joined:
    """ln Z of each run's target, up to a constant if all are chains.

    For any guess, the equations for the true values are linear (Thiede et al., arXiv:1603.04505).
    Solving them, and taking the solution as the next guess, converges in a few passes over the samples.
    """

    def __init__(self, ensembles: Sequence[Ensemble]) -> None:
        self.ensembles = list(ensembles)
        self.chains = np.array([not each.normalised for each in ensembles])
        self.counts = np.array([each.n for each in ensembles], float)
        self.log_z = self._first_guess()
        for _ in range(MOST_ITERATIONS):
            overlaps = self._overlaps()
            step = self._log_ratios(overlaps[:1])[0]
            if abs(step).max() < TOLERANCE:
                break
            self.log_z += step
        else:
            raise InputError(
                f"The equations that join {', '.join(each.name for each in ensembles)} do not converge, as "
                f"their samples hardly overlap. {ADD_RUNS}"
            )
        self._require_overlap(overlaps[0])
        #: What each run's weights are multiplied by in each replica, as a log.
        self.log_corrections = self._log_ratios(overlaps) * self.chains

    def _actions(self, chunk: Chunk) -> Tensor:
        return torch.stack([each.target.action(chunk.terms) for each in self.ensembles])

    def log_shares(self, chunk: Chunk, run: int) -> tuple[Tensor, Tensor]:
        """The log of `run`'s share in each sample, normaliser included, and of every target's density."""
        log_p = -self._actions(chunk) - torch.from_numpy(self.log_z)[:, None]
        log_shares = (log_p + torch.from_numpy(np.log(self.counts))[:, None]).log_softmax(0)
        return log_shares[run] + self.chains[run] * self.log_z[run], log_p

    def _first_guess(self) -> np.ndarray:
        """Walks from run to nearest run, with the mean difference of their actions as seen from both."""
        chunks = [next(each.chunks()) for each in self.ensembles]
        differences = [self._actions(chunk) - self._actions(chunk)[run] for run, chunk in enumerate(chunks)]
        mean = np.array([each.mean(1).numpy() for each in differences])
        distance = mean + mean.T
        log_z = np.full(len(chunks), np.nan)
        for run in np.flatnonzero(~self.chains):
            log_w = chunks[run].log_weight(self.ensembles[run].target)
            log_z[run] = float(log_w.logsumexp(0)) - math.log(len(log_w))
        if self.chains.all():
            log_z[0] = 0
        while (unknown := np.isnan(log_z)).any():
            candidates = np.where(~unknown[:, None] & unknown, distance, np.inf)
            known, new = np.unravel_index(candidates.argmin(), distance.shape)
            log_z[new] = log_z[known] - (mean[known, new] - mean[new, known]) / 2
        return log_z

    def _overlaps(self) -> np.ndarray:
        """(replica, k, j): the part of target j's normalised weight that run k accounts for."""
        by_run = []
        for run, ensemble in enumerate(self.ensembles):
            sums = Tally.of([ensemble], ensemble.target).sums
            for chunk in ensemble.chunks():
                log_share, log_p = self.log_shares(chunk, run)
                sums.add(np.zeros(len(log_share)), {"part": (log_p + log_share - chunk.log_density).exp().T})
            by_run.append(sums.means()["part"])
        return _by_replica(by_run)

    def _log_ratios(self, overlaps: np.ndarray) -> np.ndarray:
        """ln(Z / guess) of each run's target, in each replica."""
        parts = overlaps.swapaxes(1, 2)
        matrix, known = np.eye(len(self.chains)) - parts * self.chains, parts @ ~self.chains
        if self.chains.all():
            matrix[:, 0], known[:, 0] = np.eye(len(self.chains))[0], 1
        try:
            return np.log(np.linalg.solve(matrix, known[..., None])[..., 0].clip(1e-6, 1e6))
        except np.linalg.LinAlgError:
            self._require_overlap(overlaps[0])
            raise

    def _require_overlap(self, overlaps: np.ndarray) -> None:
        linked = (overlaps * self.counts >= FEWEST_SHARED_SAMPLES) | np.outer(~self.chains, ~self.chains)
        islands, labels = connected_components(linked, directed=False)
        if islands > 1:
            apart = self.ensembles[int(labels.argmax())].name
            raise InputError(
                f"The samples of {self.ensembles[0].name} and {apart} hardly overlap, so they cannot be "
                f"joined. {ADD_RUNS}"
            )

"""The multiple-histogram equations, which join runs at different couplings."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax
from torch import Tensor

from nelsa.interfaces.estimator import Chunk, Ensemble
from nelsa.runtime.errors import InputError
from nelsa.statistics.blocks import BLOCKS, BlockSums
from nelsa.statistics.jackknife import Means

MOST_ITERATIONS = 50
TOLERANCE = 1e-7
FEWEST_SHARED_SAMPLES = 200
ADD_RUNS = "Add runs at couplings between them, or estimate them one by one."


def mean_action_differences(ensembles: Sequence[Ensemble]) -> np.ndarray:
    """(k, j): the mean of S_j - S_k over the first samples of run k.

    Added to its transpose, it is the square of the distance between two runs, in widths of their histograms.
    """
    rows = []
    for run, ensemble in enumerate(ensembles):
        actions = _actions(ensembles, next(ensemble.chunks()))
        rows.append((actions - actions[run]).mean(1).numpy())
    return np.array(rows)


def _actions(ensembles: Sequence[Ensemble], chunk: Chunk) -> Tensor:
    return torch.stack([each.target.action(chunk.terms) for each in ensembles])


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


class Joined:
    """ln Z of each run's target, up to a constant if all are chains.

    For any guess, the equations for the true values are linear (Thiede et al., arXiv:1603.04505).
    Solving them, and taking the solution as the next guess, converges in a few passes over the samples.
    """

    def __init__(self, ensembles: Sequence[Ensemble], blocks: Sequence[int] = ()) -> None:
        # The mean weight of these is a ratio of Z, where that of a chain is 1.
        ratios = [each.name for each in ensembles if each.began_in_equilibrium]
        if ratios and len(ensembles) > 1:
            raise InputError(
                f"{ratios[0]} was annealed from equilibrium, so it cannot be joined. Use it alone."
            )
        self.ensembles, self.blocks = list(ensembles), blocks or [BLOCKS] * len(ensembles)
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

    def block_sums(self, run: int) -> BlockSums:
        """Empty sums over the blocks of one run, whose replicas are those of `log_corrections`."""
        ensemble = self.ensembles[run]
        return BlockSums(ensemble.n, self.blocks[run], () if ensemble.serial else ensemble.groups)

    def log_shares(self, chunk: Chunk, run: int) -> tuple[Tensor, Tensor]:
        """The log of `run`'s share in each sample, normaliser included, and of every target's density."""
        log_p = -_actions(self.ensembles, chunk) - torch.from_numpy(self.log_z)[:, None]
        log_shares = (log_p + torch.from_numpy(np.log(self.counts))[:, None]).log_softmax(0)
        return log_shares[run] + self.chains[run] * self.log_z[run], log_p

    def combine(self, log_weights: Sequence[np.ndarray], means: Sequence[Means]) -> tuple[np.ndarray, Means]:
        """From each run's ln <w> and means: ln of its part of Z as (replica, run), and joint means."""
        log_parts = _by_replica(log_weights) + self.log_corrections
        shares = softmax(log_parts, 1)
        return log_parts, {
            name: np.einsum("rk,rk...->r...", shares, _by_replica([each[name] for each in means]))
            for name in means[0]
        }

    def _first_guess(self) -> np.ndarray:
        """Walks from run to nearest run, with the mean difference of their actions as seen from both."""
        mean = mean_action_differences(self.ensembles)
        distance = mean + mean.T
        log_z = np.full(len(mean), np.nan)
        for run in np.flatnonzero(~self.chains):
            log_w = next(self.ensembles[run].chunks()).log_weight(self.ensembles[run].target)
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
            sums = self.block_sums(run)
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

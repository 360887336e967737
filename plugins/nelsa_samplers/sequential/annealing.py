"""One population on its way along a path: its weights, its resampling and its families."""

import math

import numpy as np
import torch
from torch import Tensor

from nelsa import RunError, Update
from nelsa.toolkit import draw_seed
from nelsa_samplers.sequential.members import Members
from nelsa_samplers.sequential.paths import Path

# Resampling adds noise of its own, so it waits until the weights have an ESS below this.
LEAST_ESS = 0.7


class Annealing:
    """The mean weight is an unbiased estimate of Z at the current position, for any size of population.

    That holds since the positions and the update are fixed in advance (Del Moral, Doucet and Jasra, 2006).
    """

    def __init__(self, path: Path, update: Update, size: int, rng: torch.Generator) -> None:
        x, log_w = path.begin(size, rng)
        self.members, self.size, self.position = Members.of(path, update, x, rng), size, path.first
        self.log_w, self._random = log_w.cpu().numpy().copy(), np.random.default_rng(draw_seed(rng))
        #: The first ancestor of each member.
        self._family = np.arange(size)
        #: The configuration with the least gap so far.
        self.lowest: Tensor | None = None
        self._least_gap = math.inf

    def advance(self, positions: np.ndarray) -> np.ndarray:
        """Moves once at each position. Returns what that has added to each log weight."""
        change = self.members.advance(np.append(self.position, positions))
        self.log_w, self.position = self.log_w + change, float(positions[-1])
        if not np.isfinite(self.log_w.max()):
            raise RunError("The action was not finite in a population. Check that it is finite everywhere.")
        gaps = self.members.gaps
        if self.members.path.target.lattice.space.countable and gaps.min() < self._least_gap:
            self._least_gap, self.lowest = gaps.min(), self.members.configurations(gaps.argmin()[None])
        return change

    def log_z(self) -> float:
        top = self.log_w.max()
        return float(top + np.log(np.exp(self.log_w - top).mean()))

    def shares(self) -> np.ndarray:
        w = np.exp(self.log_w - self.log_w.max())
        return w / w.sum()

    def families(self) -> float:
        """The effective number of first ancestors that still have descendants."""
        return float(1 / np.square(np.bincount(self._family, self.shares())).sum())

    def pick(self, count: int) -> np.ndarray:
        """So many members by their weights, at evenly spaced points of the weights' running sum."""
        points = (np.arange(count) + self._random.random()) / count
        return np.searchsorted(self.shares().cumsum(), points, "right").clip(max=self.size - 1)

    def resample(self, always: bool = False) -> None:
        """Survivors keep their places, so only the copies are written."""
        if not always and self.size * np.square(self.shares()).sum() * LEAST_ESS < 1:
            return
        chosen = self.pick(self.size)
        copies = chosen[1:][np.diff(chosen) == 0]
        dead = np.flatnonzero(np.bincount(chosen, minlength=self.size) == 0)
        self.members.replace(dead, copies)
        self._family[dead], self.log_w = self._family[copies], np.full(self.size, self.log_z())

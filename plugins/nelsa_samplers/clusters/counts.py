"""The number of clusters in a sweep, which is tuned during thermalisation."""

import numpy as np

from nelsa_samplers.chains.tuning import Tuned

# In one phase, clusters cover this many times the sites that they were tuned to less than once in 1e12.
LARGEST_EXCESS = 16
# Sweeps over which the size of clusters is averaged.
SWEEPS_TO_TUNE = 16


class ClusterCounts(Tuned):
    """As many clusters as cover so many sites. Stopping at a covered volume would favour large ones.

    A kernel may flip more than the count: `extra` of them, on average.
    """

    def __init__(self, replicas: int, covering: int, extra: float = 0.0) -> None:
        super().__init__(replicas, int(covering > 0))
        self.covering, self.extra = float(covering), extra

    def adapt(self, gain: float, copies: int) -> bool:
        if not gain:
            self.take_means(copies)
        if not self.covering or copies * self.seen[0, 1] < SWEEPS_TO_TUNE:
            return bool(self.covering)
        former, sizes = self.values, np.maximum(1, self.take_means(copies))
        # Late in the tuning, each noisy estimate counts only half.
        wanted, share = np.maximum(1, self.covering / sizes - self.extra), np.clip(gain, 0.5, 1)
        self.values = (wanted**share * former ** (1 - share)).round().astype(int)
        # After a random start the clusters keep growing, so tuning goes on until their count is steady.
        return not ((self.values <= 2 * former) & (former <= 1.25 * self.values + 1)).all()

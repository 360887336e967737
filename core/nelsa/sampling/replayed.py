"""A sampler's batches, replayed as a CUDA graph where that pays."""

import torch

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Draw, Sampler
from nelsa.runtime.graphs import CAPTURING_CALL, Replay

# Capturing a batch and checking the graph take as long as a few batches.
FEWEST_BATCHES = 4 * CAPTURING_CALL


class ReplayedDraws:
    def __init__(self, sampler: Sampler, target: Target, batches: int, device: torch.device) -> None:
        self.sampler, self.target = sampler, target
        self._replay = Replay(device, sampler.replayable and batches >= FEWEST_BATCHES)

    def sample(self, n: int, rng: torch.Generator) -> Draw:
        """The sampler's own draw, whose tensors last until the next one."""
        draw = self._replay(lambda rng: self.sampler.sample(n, self.target, rng), rng, key=n)
        if self._replay.active and draw.log_density.isnan().any():
            self._replay.stop("a draw needed the host")
            return self.sample(n, rng)
        return draw

"""Mixtures with an exact density."""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from nelsa import Density, Draw, Target
from nelsa_training.strategies.wrapper import Wrapper


class Mixture(Wrapper):
    """q = sum_k share_k q_k."""

    def __init__(self, like: Density, size: int) -> None:
        super().__init__(like)
        self.log_shares = nn.Buffer(torch.zeros(size, dtype=torch.float64).log_softmax(0))

    @abstractmethod
    def parts(self, target: Target) -> list[tuple[Density, Target]]:
        """Each component, with the target that it is given."""

    def log_probs(self, x: Tensor, target: Target) -> Tensor:
        """log q_k(x), as (component, sample)."""
        return torch.stack([part.log_prob(x, aim) for part, aim in self.parts(target)])

    def log_prob(self, x: Tensor, target: Target) -> Tensor:
        return (self.log_shares[:, None] + self.log_probs(x, target)).logsumexp(0)

    @torch.no_grad()
    def sample(self, n: int, target: Target, rng: torch.Generator) -> Draw:
        chosen = torch.multinomial(self.log_shares.exp(), n, replacement=True, generator=rng)
        counts = chosen.bincount(minlength=len(self.log_shares)).tolist()
        parts = zip(self.parts(target), counts, strict=True)
        grouped = torch.cat([part.sample(count, aim, rng).x for (part, aim), count in parts if count])
        # Restore the order in which the components were chosen, so that the draws are independent.
        x = grouped[chosen.argsort(stable=True).argsort()]
        return Draw(x, self.log_prob(x, target))

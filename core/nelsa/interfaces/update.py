"""Markov updates. Single chains, parallel tempering and annealing are all drivers over this interface."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Named, Target
from nelsa.interfaces.resumable import Resumable


class Targets:
    """What each replica of a batch samples: `copies` consecutive replicas for each of `targets`."""

    def __init__(self, targets: Sequence[Target], copies: int = 1) -> None:
        self.lattice, self.copies = targets[0].lattice, copies
        #: The factor on each replica's action.
        self.scales = np.repeat([float(each.scale) for each in targets], copies)
        #: Consecutive replicas that differ only in that factor, each with their target at the factor 1.
        self.families: list[tuple[slice, Target]] = []
        start = 0
        for _, members in itertools.groupby(targets, lambda each: (each.at, id(each.bias))):
            first, *others = members
            rows = slice(start, start := start + copies * (1 + len(others)))
            self.families.append((rows, replace(first, scale=1.0)))

    def __len__(self) -> int:
        return len(self.scales)

    def action(self, terms: Named) -> Tensor:
        """Of one configuration for each replica, or of equally many consecutive ones for each."""
        example, parts = next(iter(terms.values())), []
        each = len(example) // len(self)
        for rows, target in self.families:
            own = {name: term[rows.start * each : rows.stop * each] for name, term in terms.items()}
            scales = torch.from_numpy(self.scales[rows].repeat(each)).to(example.device)
            parts.append(replace(target, scale=scales).action(own))  # type: ignore[arg-type]
        return torch.cat(parts)


class Update(Resumable, ABC):
    """Moves a batch of replicas at random, in a way that keeps each one's target distribution."""

    @abstractmethod
    def move(self, x: Tensor, targets: Targets, rng: torch.Generator) -> Tensor:
        """The next configuration of each replica. Continuous ones are float64."""

    def adapt(self, gain: float, copies: int) -> bool:
        """Tune step sizes from the moves since the last call, and say whether more tuning would help.

        `gain` falls from about 2 towards 0 as tuning goes on. `copies` consecutive replicas share a target.
        """
        return False

"""Updates that work on NumPy arrays, so that a whole chain can run in compiled code."""

from abc import abstractmethod
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.update import Targets, Update
from nelsa.runtime.jit import compiled_for
from nelsa.runtime.streams import draw_seed


class Stretch(NamedTuple):
    """Some samples of each of several chains. They are returned in the order chain, sample, rung."""

    n: int
    chains: int = 1
    #: How many rungs of each chain's ladder are recorded, from the first.
    kept: int = 1
    #: The moves from one sample to the next.
    spacing: int = 1


class KernelUpdate(Update):
    """An update whose moves are made by a *kernel*: an object with the method `move(states, actions)`.

    That changes each replica's row of `states` in place. Unless `actions` is empty, it holds each replica's
    unscaled S, and must be kept so, up to a constant.
    """

    #: Whether numba compiles the kernel. It is then a named tuple of arrays and numbers, whose methods have
    #: the decorator `kernel_method`.
    compiles = True

    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice
        #: The leading columns of a state that `decode` needs. The rest may cache what follows from them.
        self.width = lattice.space.size

    @abstractmethod
    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        """For the replicas `rows`, whose actions are that of `target` times `scales`."""

    def encode(self, x: Tensor, target: Target) -> np.ndarray:
        """A new array with one row for each configuration."""
        return x.flatten(1).cpu().numpy().copy()

    def decode(self, states: np.ndarray, rng: torch.Generator) -> Tensor:
        return torch.from_numpy(states).to(rng.device).reshape(len(states), *self.lattice.space.shape)

    def samples(self, record: np.ndarray, rng: torch.Generator) -> Tensor:
        """The configurations of a chain's recorded states. An override may apply a random symmetry."""
        return self.decode(record, rng)

    def move(self, x: Tensor, targets: Targets, rng: torch.Generator) -> Tensor:
        return torch.cat([self.run(x, targets, family, rng)[0] for family in targets.families])

    def walk(
        self, x: Tensor, targets: Targets, stretch: Stretch, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Runs one chain, and records it after every move. Returns its replicas, and its samples."""
        assert stretch.chains == stretch.spacing == 1
        x, record = self.run(x, targets, targets.families[0], rng, stretch.n, stretch.kept)
        return x, self.samples(record, rng)

    def run(
        self,
        x: Tensor,
        targets: Targets,
        family: tuple[slice, Target],
        rng: torch.Generator,
        n: int | None = None,
        kept: int = 1,
    ) -> tuple[Tensor, np.ndarray]:
        """Moves one family of replicas once, or `n` times with exchanges between neighbours.

        Returns them, and the states of the first `kept` after each move.
        """
        # That module compiles kernels, and so imports numba.
        from nelsa.sampling.exchange import walk

        rows, target = family
        gaps, count = (np.empty(0), 1) if n is None else (-np.diff(targets.scales[rows]), n)
        states = self.encode(x[rows], target)
        actions = actions_of(x[rows], target) if len(gaps) or target.bias is not None else np.empty(0)
        record = np.empty((count, kept, self.width), states.dtype)
        slack = np.empty((count, (len(gaps) + 1) // 2))
        if slack.size:
            np.random.default_rng(draw_seed(rng)).standard_exponential(out=slack)
        kernel = self.kernel(target, targets.scales[rows], rows, rng)
        loop = compiled_for(walk, type(kernel)) if self.compiles else walk  # type: ignore[arg-type]
        loop(kernel, states, actions, gaps, slack, record)
        return self.decode(states[:, : self.width], rng), record.reshape(-1, self.width)


def actions_of(x: Tensor, target: Target) -> np.ndarray:
    """The model's action at the target's couplings, with no scale or bias."""
    return target.lattice.action(target.lattice.terms(x), target.at).cpu().numpy().copy()


class TorchAsKernel(KernelUpdate):
    """Lets the chains' loop drive an update that is written in torch."""

    compiles = False

    def __init__(self, lattice: Lattice, update: Update) -> None:
        super().__init__(lattice)
        self.update = update

    def kernel(self, target: Target, scales: np.ndarray, rows: slice, rng: torch.Generator) -> Any:
        targets = Targets([replace(target, scale=scale) for scale in scales])

        def move(states: np.ndarray, actions: np.ndarray) -> None:
            x = self.update.move(self.decode(states, rng), targets, rng).detach()
            states[:] = self.encode(x, target)
            actions[:] = actions_of(x, target) if len(actions) else 0

        return SimpleNamespace(move=move)

"""Updates whose replicas lie side by side in the lanes of the CPU's vector registers."""

from abc import abstractmethod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.interfaces.lattice import Bias, Lattice, Target
from nelsa.interfaces.update import Targets, Update
from nelsa.lanes import LaneNoise, kernel, run_parallel, shares, width
from nelsa.sampling import tiles
from nelsa.sampling.kernels import Stretch, actions_of
from nelsa.sampling.tiles import ACCEPTED, ACTION, CONTROLS, LOG_WEIGHT, SCALE, STEP, Layout, Rule

# An update of one number takes about as long as so many products.
PRODUCTS_PER_UPDATE = 32


class Program(NamedTuple):
    """A rule, and the flat arrays that it reads: int32 ones, and float32 ones that hold the couplings."""

    rule: Rule
    tables: tuple[np.ndarray, ...]

    def resembles(self, other: Program) -> bool:
        """Whether the two differ only in their real numbers, and so can share a vector."""
        return self.rule == other.rule and all(
            ours.shape == theirs.shape if ours.dtype.kind == "f" else np.array_equal(ours, theirs)
            for ours, theirs in zip(self.tables, other.tables, strict=True)
        )


def tile_width(replicas: int) -> int:
    """A lone replica gains nothing from a vector, and AVX-512 has vectors of 8 lanes too."""
    if replicas == 1 or width() < 8:
        return 1 if replicas == 1 else width()
    # With AVX2, two vectors share the work of finding neighbours, which saves a fifth.
    narrow, wide = (-(-replicas // lanes) * lanes for lanes in (8, 16))
    return 16 if wide <= narrow * (1.5 if width() > 8 else 1.2) else 8


class TiledReplicas:
    """Replicas in tiles, where they can be moved many times. Spare lanes repeat the last replica."""

    def __init__(self, states: np.ndarray, scales: np.ndarray, steps: np.ndarray, chains: int) -> None:
        """`states` has a row for each replica. They form `chains` ladders, one after the other."""
        count, self.width = len(states), tile_width(len(states))
        self._replica_in = np.minimum(np.arange(-(-count // self.width) * self.width), count - 1)
        self._tiles, self._dtype = self._tiled(states, self._replica_in), states.dtype
        self._lane_of = np.arange(count).reshape(chains, -1)
        self._controls = np.zeros((CONTROLS, len(self._replica_in)))
        self._controls[[SCALE, STEP]] = scales[self._replica_in], steps[self._replica_in]

    def _tiled(self, rows: np.ndarray, row_in: np.ndarray) -> np.ndarray:
        by_tile = rows[row_in].reshape(-1, self.width, rows.shape[1])
        # torch aligns its arrays to cache lines, which NumPy does not.
        tiled = torch.empty(
            len(by_tile), rows.shape[1], self.width, dtype=torch.float32, device="cpu"
        ).numpy()
        tiled[:] = by_tile.swapaxes(1, 2)
        return tiled

    def states(self) -> np.ndarray:
        by_lane = self._tiles.swapaxes(1, 2).astype(self._dtype, "C")
        return by_lane.reshape(len(self._replica_in), -1)[self._lane_of.ravel()]

    def states_of(self, replicas: np.ndarray) -> np.ndarray:
        blocks, lanes = np.divmod(self._lane_of.ravel()[replicas], self.width)
        return self._tiles[blocks, :, lanes].astype(self._dtype, "C")

    def replace(self, replicas: np.ndarray, parents: np.ndarray) -> None:
        """Gives these replicas the states and actions of their parents."""
        own, theirs = (self._lane_of.ravel()[each] for each in (replicas, parents))
        width, tiled = self.width, self._tiles
        tiled[own // width, :, own % width] = tiled[theirs // width, :, theirs % width]
        self._controls[ACTION, own] = self._controls[ACTION, theirs]

    def cool(
        self, program: Program, scales: np.ndarray, steps: np.ndarray, rng: torch.Generator
    ) -> np.ndarray:
        """Takes all replicas from the first of the `scales` through the others, with a move at each.

        Returns the log weights of annealing, for which `actions` must have been set.
        """
        controls, blocks = self._controls, len(self._tiles)
        controls[SCALE], controls[STEP], controls[[ACCEPTED, LOG_WEIGHT]] = (
            scales[0],
            steps[self._replica_in],
            0,
        )
        given = self._tiles, controls, LaneNoise.seeds(controls.shape[1], rng), scales[1:].copy()
        parts = shares(blocks, PRODUCTS_PER_UPDATE * self._tiles.size * len(scales))
        function = kernel(tiles.cool, program.rule, self.width)
        run_parallel(function, [(part.start, part.stop, *given, *program.tables) for part in parts])
        return controls[LOG_WEIGHT, self._lane_of.ravel()]

    @property
    def accepted(self) -> np.ndarray:
        """How many moves each replica has accepted, of those whose step is tuned."""
        return self._controls[ACCEPTED, self._lane_of.ravel()]

    @property
    def actions(self) -> np.ndarray:
        """Each replica's unscaled S. Unless it was set, it counts from the start."""
        return self._controls[ACTION, self._lane_of.ravel()]

    @actions.setter
    def actions(self, values: np.ndarray) -> None:
        self._controls[ACTION] = values[self._replica_in]

    def run(
        self,
        programs: list[Program],
        stretch: Stretch,
        rng: torch.Generator,
        program_of: np.ndarray | None = None,
        bias: Bias | None = None,
    ) -> np.ndarray:
        """Returns the record. With several `programs`, `program_of` has the number of each replica's."""
        (rule, tables), (blocks, numbers, lanes) = programs[0], self._tiles.shape
        if program_of is not None:
            own = program_of[self._replica_in]
            tables = tuple(
                self._tiled(np.stack(each), own) if each[0].dtype.kind == "f" else each[0]
                for each in zip(*(program.tables for program in programs), strict=True)
            )
        walk = kernel(tiles.walk, rule, Layout(lanes, bias is not None, program_of is not None))
        record = np.empty((len(self._lane_of), stretch.n, stretch.kept, numbers), self._dtype)
        seeds = LaneNoise.seeds(blocks * lanes, rng)
        table = np.empty(0) if bias is None else np.append(bias[:2], bias.table.double().cpu().numpy())
        rest = table, stretch.spacing, record, np.arange(lanes, dtype=np.int32)
        if blocks == 1 or stretch.kept or self._lane_of.shape[1] > 1:
            walk(self._tiles, self._controls, self._lane_of, seeds, *rest, *tables)
            return record
        # Tiles that neither exchange nor record need not wait for each other.
        jobs = []
        for part in shares(blocks, PRODUCTS_PER_UPDATE * self._tiles.size * stretch.n * stretch.spacing):
            controls, streams = (
                each[:, part.start * lanes : part.stop * lanes].copy() for each in (self._controls, seeds)
            )
            shared = (each[part] if each.ndim > 1 else each for each in tables)
            jobs.append((self._tiles[part], controls, self._lane_of, streams, *rest, *shared))
        run_parallel(walk, jobs)
        self._controls = np.hstack([job[1] for job in jobs])
        return record


class LaneUpdate(Update):
    """An update that a `Rule` makes on tiles of replicas. It works in float32, on the CPU.

    Each replica has its own random numbers, scale and step, and may have its own couplings.
    """

    def __init__(self, lattice: Lattice) -> None:
        self.lattice = lattice

    @abstractmethod
    def program(self, target: Target) -> Program:
        """For the target's couplings. Its scale and its bias are applied by the tile."""

    @abstractmethod
    def encode(self, x: Tensor) -> np.ndarray:
        """A row of numbers for each configuration, of type int8 or float32."""

    @abstractmethod
    def decode(self, states: np.ndarray) -> Tensor: ...

    def samples(self, x: Tensor, rng: torch.Generator) -> Tensor:
        """A chain's recorded configurations. An override may apply a random symmetry."""
        return x

    def step_sizes(self, rows: slice) -> np.ndarray:
        """The tuned step of each of these replicas."""
        return np.zeros(rows.stop - rows.start)

    def observe(self, rows: slice, accepted: np.ndarray) -> None:
        """Notes, for `adapt`, how many of its steps each of these replicas accepted in a mean move."""

    def move(self, x: Tensor, targets: Targets, rng: torch.Generator) -> Tensor:
        families, once = targets.families, Stretch(1, len(x), kept=0)
        small = len(x) < len(families) * width() and len({id(each.bias) for _, each in families}) == 1
        if small and len(families) > 1:
            programs = [self.program(target) for _, target in families]
            if all(map(programs[0].resembles, programs)):
                return self._run(x, targets.scales, families, programs, once, rng)[0]
        moved = []
        for rows, target in families:
            once = Stretch(1, rows.stop - rows.start, kept=0)
            moved.append(self._run(x, targets.scales, [(rows, target)], [self.program(target)], once, rng)[0])
        return torch.cat(moved)

    def walk(
        self, x: Tensor, targets: Targets, stretch: Stretch, rng: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """Runs chains of one family of targets. Returns their replicas, and their samples."""
        programs = [self.program(targets.families[0][1])]
        x, record = self._run(x, targets.scales, targets.families, programs, stretch, rng)
        return x, self.samples(self.decode(record.reshape(-1, record.shape[-1])).to(x.device), rng)

    def _run(
        self,
        x: Tensor,
        scales: np.ndarray,
        families: list[tuple[slice, Target]],
        programs: list[Program],
        stretch: Stretch,
        rng: torch.Generator,
    ) -> tuple[Tensor, np.ndarray]:
        rows, bias = slice(families[0][0].start, families[-1][0].stop), families[0][1].bias
        replicas = TiledReplicas(self.encode(x[rows]), scales[rows], self.step_sizes(rows), stretch.chains)
        # The kernel follows the changes of S in float32, so S is computed afresh for each stretch.
        if bias is not None or stretch.chains < len(scales[rows]):
            replicas.actions = np.concatenate([actions_of(x[own], target) for own, target in families])
        sizes = [own.stop - own.start for own, _ in families]
        program_of = np.repeat(range(len(sizes)), sizes) if len(sizes) > 1 else None
        record = replicas.run(programs, stretch, rng, program_of, bias)
        self.observe(rows, replicas.accepted / max(1, stretch.n * stretch.spacing))
        moved = self.decode(replicas.states()).to(x.device)
        return moved.double() if moved.is_floating_point() else moved, record

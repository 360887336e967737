"""Draws and measures in batches, so that memory does not grow with their number."""

import copy
import itertools
import math
import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.checks.valleys import PHASE_GAP, Valley, local_entropy
from nelsa.interfaces.abilities import batch_limit
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.resumable import Snapshot
from nelsa.interfaces.sampler import Sampler
from nelsa.runtime.errors import RunError
from nelsa.runtime.interrupts import Interrupted
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.streams import generator, stream_seed
from nelsa.runtime.threads import Threads
from nelsa.sampling.chains import FIRST_STRETCH, Chain, MarkovChain
from nelsa.sampling.columns import Columns, Measured, example_row, lowest_of, measure
from nelsa.sampling.ladder import measure_ladder, with_ladder
from nelsa.sampling.phases import weigh_phases
from nelsa.sampling.populations import PopulationSampler, measure_population, with_population
from nelsa.sampling.replayed import ReplayedDraws
from nelsa.sampling.starts import starting_states
from nelsa.statistics.autocorrelation import integrated_time
from nelsa.statistics.chains import PARTS

MOST_THREADS = 4
SAMPLES_PER_DISCARDED = 16
# Errors come from the scatter of populations, so a draw is cut into at least so many.
USUAL_POPULATIONS = 64
MOST_SITES_OF_A_POPULATION = 2**24
# So many samples of each thermalised chain show where it is.
SURVEYED_SAMPLES = 256
# ln of the weight, beside the best valley, below which a chain's valley is abandoned.
NEGLIGIBLE = math.log(1e-3)
# Chains are shared out for this many lanes on any CPU, so that a draw can be continued on another.
WIDEST_VECTOR, MOST_IDLE_LANES = 16, 0.05
FEWEST_IN_A_CHAIN = 256


def batch_size(lattice: Lattice, device: torch.device, sampler: Sampler | None = None) -> int:
    sites = lattice.space.size
    if device.type != "cpu":
        return min(2**18, max(2**26 // sites, 1))
    limit = (sampler and batch_limit(sampler)) or 2**14
    # The cheaper a site is, the more of them it takes to outweigh the calls that each batch makes.
    in_cache = 2**22 if lattice.space.encoding == "bits" else 2**21 if lattice.space.countable else 2**20
    return min(limit, 2**14, max(in_cache // sites, min(128, 2**24 // sites), 1))


def batch_and_group(
    sampler: Sampler, target: Target, n: int, device: torch.device, earlier: int = 0
) -> tuple[int, float]:
    """For a draw of `n` samples after some `earlier` ones, the sizes of a batch and an independent group."""
    batch = batch_size(target.lattice, device, sampler)
    if isinstance(sampler, MarkovChain):
        return batch, n / chain_count(sampler, n)
    if not sampler.correlated:
        return batch, 1
    if isinstance(sampler, PopulationSampler):
        # Its populations take as long however few samples they give.
        most = max(batch, MOST_SITES_OF_A_POPULATION // target.lattice.space.size)
        batch, n = min(most, sampler.samples_of_a_population(target)), earlier + n
    batch = min(batch, -(-n // USUAL_POPULATIONS))
    return batch, batch


def least_seconds(sampler: PopulationSampler, target: Target) -> float:
    """Roughly the time of the smallest draw, on this process's threads."""
    threads = min(MOST_THREADS, torch.get_num_threads()) if sampler.concurrent else 1
    return USUAL_POPULATIONS * sampler.seconds_of_a_population(target) / threads


def example_columns(lattice: Lattice, sampler: Sampler, configurations: bool) -> Columns:
    """One row of all that a draw stores."""
    return with_population(with_ladder(example_row(lattice, configurations), sampler), sampler)


def chain_count(chain: MarkovChain, n: int) -> int:
    """A power of two: as many as leave thermalisation a small part of the work, or as cost nothing more."""
    affordable = n // (SAMPLES_PER_DISCARDED * max(FIRST_STRETCH, chain.thermalization or 0))
    if chain.in_lanes and not chain.fills_lanes:
        free = 2 * WIDEST_VECTOR // len(chain.ladder)
        affordable = max(affordable * chain.longest_spacing, min(free, n // FEWEST_IN_A_CHAIN))
    return min(PARTS, 2 ** max(1, affordable.bit_length() - 1))


def chains_side_by_side(chain: MarkovChain, count: int) -> int:
    """How many chains are moved together: as few as fill the lanes, which leaves most to other threads."""
    size = 1
    while chain.in_lanes and not chain.fills_lanes and 2 * size < count:
        replicas = size * len(chain.ladder)
        if -replicas % WIDEST_VECTOR <= replicas * MOST_IDLE_LANES:
            break
        size *= 2
    return size


class _Survey(NamedTuple):
    """Where a thermalised chain is."""

    which: int
    valley: Valley
    state: Tensor
    #: The action's autocorrelation time, in moves.
    tau: float


@dataclass
class Sampling:
    """One draw of `n` samples. Each batch has its own random stream, however many threads or processes draw.

    A Markov chain's samples come from several chains with different starts, one after the other in the file.
    """

    sampler: Sampler
    target: Target
    n: int
    batch: int
    seed: int
    device: torch.device
    configurations: bool
    processes: ProcessGroup

    def __post_init__(self) -> None:
        #: This process's chains, by the number of the first of those that lie side by side.
        self._chains: dict[int, Chain] = {}
        #: The rows of each Markov chain, and how many of them each has filled.
        self._rows: list[range] = []
        self.walked = 0
        #: The chains' snapshots at that point. They may have gone on since.
        self._after_round: Snapshot = {}
        #: The moves between the samples of a chain, which are chosen once it is thermalised.
        self._spacing = 1
        #: The time that thermalisation took, and the lowest energy that this process has reported.
        self.thermalization_seconds, self._least_energy = 0.0, math.inf
        if isinstance(self.sampler, MarkovChain):
            count = chain_count(self.sampler, self.n)
            self._share_out(self.sampler, count, chains_side_by_side(self.sampler, count))

    def _share_out(self, chain: MarkovChain, count: int, together: int) -> None:
        self._rows = [range(k * self.n // count, (k + 1) * self.n // count) for k in range(count)]
        own = range(0, count, together)[self.processes.rank :: self.processes.size]
        self._chains, self._together = {first: Chain(chain, count=together) for first in own}, together

    def unwalked(self) -> list[range]:
        """The rows that each Markov chain has yet to fill."""
        return [rows[self.walked :] for rows in self._rows]

    def walked_rows(self) -> int:
        return self.n - sum(map(len, self.unwalked()))

    def snapshot(self) -> Snapshot:
        """The chains' state, after the latest round. Every process of the group must call this."""
        shares = self.processes.gather(self._after_round)
        chains = {which: each for share in shares for which, each in share.items()}
        plan = {"together": self._together, "spacing": self._spacing}
        return {"seed": self.seed, "walked": self.walked, "chains": chains} | plan

    def restore(self, snapshot: Snapshot) -> None:
        assert isinstance(self.sampler, MarkovChain)
        together, self._spacing = snapshot.get("together", 1), snapshot.get("spacing", 1)
        self._share_out(self.sampler, together * len(snapshot["chains"]), together)
        self.walked = snapshot["walked"]
        for which, chain in self._chains.items():
            chain.restore(snapshot["chains"][str(which)])
        self._note_chains()

    def _note_chains(self) -> None:
        self._after_round = copy.deepcopy(
            {str(which): each.snapshot() for which, each in self._chains.items()}
        )

    def rounds(self, missing: Sequence[int]) -> Generator[list[Measured]]:
        """The batches of all processes, for the leader. Independent ones begin at the rows `missing`."""
        with Threads(self.device, MOST_THREADS if self.sampler.concurrent else 1) as threads:
            if isinstance(self.sampler, MarkovChain):
                own = self._walk(self.sampler, threads)
            else:
                batches = threads.map(self._independent, missing[self.processes.rank :: self.processes.size])
                own = ([*filter(None, itertools.islice(batches, 1))] for _ in missing[:: self.processes.size])
            for share in own:
                yield [batch for each in self.processes.gather(share, to_all=False) for batch in each]

    def _rng(self, *purpose: object) -> torch.Generator:
        return generator(stream_seed(self.seed, *purpose), self.device)

    @cached_property
    def _draws(self) -> ReplayedDraws:
        return ReplayedDraws(
            self.sampler, self.target, self.n // (self.batch * self.processes.size), self.device
        )

    @torch.no_grad()
    def _independent(self, start: int) -> Measured | None:
        count, rng = min(self.batch, self.n - start), self._rng(start)
        if not isinstance(self.sampler, PopulationSampler):
            return self._measured(start, *self._draws.sample(count, rng))
        try:
            population = self.sampler.populate(count, self.target, rng)
        except Interrupted:
            # This one is dropped. After the round, all processes save the others and stop together.
            return None
        _, columns, lowest = self._measured(start, *population.draw)
        if population.lowest is not None:
            met = self._measured(start, population.lowest).lowest
            lowest = min(filter(None, (lowest, met)), default=None)
        return Measured(
            start, columns | measure_population(self.target, population, self.configurations), lowest
        )

    @torch.no_grad()
    def _chain(self, first: int, starts: Tensor | None = None, attempt: int = 0) -> Chain:
        """The chains from number `first` on, which are thermalised on their first use."""
        chain, rng = self._chains[first], self._rng("start", first, attempt)
        start, most = None if starts is None else starts.squeeze(0), len(self._rows[first]) // 2
        return chain.thermalized(self.target, rng, start, most, chain.sampler.longest_spacing)

    @torch.no_grad()
    def _survey(self, first: int, starts: Tensor) -> list[_Survey]:
        lattice, count, found = self.target.lattice, self._together, []
        chain, actions = self._chain(first, starts[first : first + count]), []
        for x in chain.batches(SURVEYED_SAMPLES, self.target, self._rng("survey", first)):
            actions.append([self.target.action(lattice.terms(own)).cpu().numpy() for own in x.chunk(count)])
        for k, (series, own) in enumerate(zip(np.hstack(actions), x.chunk(count), strict=True)):
            valley = Valley.of(series, local_entropy(self.target, own))
            found.append(_Survey(first + k, valley, own[-1].cpu().clone(), float(integrated_time(series))))
        return found

    def _thermalize(self, chain: MarkovChain, threads: Threads) -> None:
        """A chain that gets stuck where p has no weight, as between two walls, starts again from the best."""
        starts = starting_states(self.target.lattice, len(self._rows), self._rng("starts"))
        own = itertools.chain(*threads.map(lambda first: self._survey(first, starts), self._chains))
        surveys = sorted(itertools.chain(*self.processes.gather(list(own))), key=lambda each: each.which)
        # Samples that are closer than 2 tau would tell too little to be worth their measurement.
        tau = np.mean([each.tau for each in surveys])
        self._spacing = int(np.clip(round(2 * tau), chain.shortest_spacing, chain.longest_spacing))
        stuck, best = self._stuck(sorted(surveys, key=lambda each: each.valley.action), chain)

        def restart(first: int) -> None:
            fellows = surveys[first : first + self._together]
            if any(each.which in stuck for each in fellows):
                states = torch.stack([best if each.which in stuck else each.state for each in fellows])
                self._chains[first] = Chain(chain, count=self._together)
                self._chain(first, states.to(self.device), attempt=1)

        list(threads.map(restart, list(self._chains)))

    def _stuck(self, surveys: list[_Survey], chain: MarkovChain) -> tuple[set[int], Tensor]:
        """The chains whose valleys have no weight, and a state in the best one. `surveys` rise in action."""
        (_, lowest, cold_state, _), (_, highest, hot_state, _) = surveys[0], surveys[-1]
        # A bias makes the action wander, and without an entropy a high action proves nothing.
        if self.target.bias is not None or math.isnan(lowest.entropy):
            return set(), cold_state
        size, valleys = self.target.lattice.space.size, {each.which: each.valley for each in surveys}
        stuck = {k for k, valley in valleys.items() if valley.log_weight(lowest, size, errors=3) < NEGLIGIBLE}
        apart = highest.action - lowest.action > 10 * math.hypot(lowest.error, highest.error)
        if not (apart and highest.entropy - lowest.entropy > PHASE_GAP):
            return stuck, cold_state
        # Two phases need a better measure of the entropy than `Valley` has.
        phases = weigh_phases(self.target, self.n * chain.sample_cost / 10, self._rng("phases"))
        decisive = phases is not None and 3 * phases.error - abs(phases.log_odds) < NEGLIGIBLE
        if not (phases and decisive and lowest.action < phases.divide < highest.action):
            return stuck, cold_state
        hot = {k for k, valley in valleys.items() if valley.action > phases.divide}
        return (stuck | hot, cold_state) if phases.log_odds > 0 else (valleys.keys() - hot, hot_state)

    def _walk(self, chain: MarkovChain, threads: Threads) -> Iterator[list[Measured]]:
        """Rounds, in each of which every chain takes one stride."""
        if not self.walked:
            began = time.perf_counter()
            self._thermalize(chain, threads)
            self.thermalization_seconds = time.perf_counter() - began
        together, kept = self._together, len(chain.ladder) if chain.keep_all else 1
        # Runs stop only between rounds, so a round of all chains takes no longer than two batches.
        at_once = chain.samples_at_once(self.target.lattice.space, together, self._spacing)
        stride = max(1, min(self.batch // kept, 2 * at_once * together // len(self._rows)))

        @torch.no_grad()
        def advance(walked: int, first: int) -> list[Measured]:
            rows = [each[walked : walked + stride] for each in self._rows[first : first + together]]
            if not (n := max(map(len, rows))):
                return []
            rng = self._rng(self._rows[first].start + walked)
            samples = self._chain(first).advance(n, self.target, rng, self._spacing, kept).chunk(together)
            found = []
            for own, x in zip(rows, samples, strict=True):
                if own:
                    x = x[: len(own) * kept]
                    found.append(self._measured(own.start, x[::kept].contiguous() if kept > 1 else x))
                    if chain.keep_all:
                        found[-1].columns.update(measure_ladder(self.target, x, kept, self.configurations))
            return found

        pending = threads.begin(partial(advance, self.walked), self._chains)
        while self.walked < len(self._rows[-1]):
            found = [*itertools.chain(*pending)]
            self.walked += stride
            self._note_chains()
            # The next round is made while this one is stored.
            pending = threads.begin(partial(advance, self.walked), self._chains)
            yield found

    def _measured(self, start: int, x: Tensor, log_density: Tensor | None = None) -> Measured:
        columns = measure(self.target, x, log_density, self.configurations)
        if not np.isfinite(columns["log_w"]).all():
            raise RunError(
                "The sampler drew a configuration whose action or density is not finite. "
                "Lower train.learning_rate, and check that the action is finite."
            )
        if lowest := lowest_of(self.target, x, columns, self._least_energy):
            self._least_energy = lowest.energy
        return Measured(start, columns, lowest)

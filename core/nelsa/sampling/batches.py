"""Draws and measures in batches, so that memory does not grow with their number."""

import itertools
import math
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nelsa.checks.valleys import PHASE_GAP, Valley, local_entropy
from nelsa.interfaces.abilities import batch_limit
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.resumable import Snapshot
from nelsa.interfaces.sampler import Sampler
from nelsa.runtime.errors import RunError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.streams import generator, stream_seed
from nelsa.runtime.threads import Threads
from nelsa.sampling.chains import FIRST_STRETCH, Chain, MarkovChain
from nelsa.sampling.columns import Measured, measure
from nelsa.sampling.phases import weigh_phases
from nelsa.sampling.replayed import ReplayedDraws
from nelsa.sampling.starts import starting_states
from nelsa.statistics.chains import PARTS

MOST_THREADS = 4
SAMPLES_PER_DISCARDED = 16
# Errors come from the scatter of populations, so a draw is cut into at least so many.
USUAL_POPULATIONS = 64
# So many samples of each thermalised chain show where it is.
SURVEYED_SAMPLES = 256
# ln of the weight, beside the best valley, below which a chain's valley is abandoned.
NEGLIGIBLE = math.log(1e-3)


def batch_size(lattice: Lattice, device: torch.device, sampler: Sampler | None = None) -> int:
    sites = lattice.space.size
    if device.type != "cpu":
        return min(2**18, max(2**26 // sites, 1))
    limit = (sampler and batch_limit(sampler)) or 2**14
    in_cache = 2**21 if lattice.space.countable else 2**20
    return min(limit, 2**14, max(in_cache // sites, min(128, 2**24 // sites), 1))


def batch_and_group(sampler: Sampler, lattice: Lattice, n: int, device: torch.device) -> tuple[int, float]:
    """For a draw of `n` samples, the size of a batch and that of an independent group."""
    batch = batch_size(lattice, device, sampler)
    if isinstance(sampler, MarkovChain):
        return batch, n / chain_count(sampler, n)
    if not sampler.correlated:
        return batch, 1
    batch = min(batch, -(-n // USUAL_POPULATIONS))
    return batch, batch


def chain_count(chain: MarkovChain, n: int) -> int:
    """A power of two: as many as leave thermalisation a small part of the work."""
    affordable = n // (SAMPLES_PER_DISCARDED * max(FIRST_STRETCH, chain.thermalization or 0))
    return min(PARTS, 2 ** max(1, affordable.bit_length() - 1))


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
        self._chains: dict[int, Chain] = {}
        #: The rows of each Markov chain, and how many of them each has filled.
        self._rows: list[range] = []
        self.walked = 0
        if isinstance(self.sampler, MarkovChain):
            self._share_out(self.sampler, chain_count(self.sampler, self.n))

    def _share_out(self, chain: MarkovChain, count: int) -> None:
        self._rows = [range(k * self.n // count, (k + 1) * self.n // count) for k in range(count)]
        own = range(self.processes.rank, count, self.processes.size)
        self._chains = {which: Chain(chain) for which in own}
        # Runs stop only between rounds, so a round of all chains takes no longer than two batches.
        self._stride = max(1, min(self.batch, 2 * chain.samples_at_once(self.target.lattice.space) // count))

    def unwalked(self) -> list[range]:
        """The rows that each Markov chain has yet to fill."""
        return [rows[self.walked :] for rows in self._rows]

    def walked_rows(self) -> int:
        return self.n - sum(map(len, self.unwalked()))

    def snapshot(self) -> Snapshot:
        """The chains' state, between two rounds. Every process of the group must call this."""
        own = {str(which): chain.snapshot() for which, chain in self._chains.items()}
        chains = {which: each for share in self.processes.gather(own) for which, each in share.items()}
        return {"seed": self.seed, "walked": self.walked, "chains": chains}

    def restore(self, snapshot: Snapshot) -> None:
        assert isinstance(self.sampler, MarkovChain)
        self._share_out(self.sampler, len(snapshot["chains"]))
        self.walked = snapshot["walked"]
        for which, chain in self._chains.items():
            chain.restore(snapshot["chains"][str(which)])

    def rounds(self, missing: Sequence[int]) -> Generator[list[Measured]]:
        """The batches of all processes, for the leader. Independent ones begin at the rows `missing`."""
        with Threads(self.device, MOST_THREADS if self.sampler.concurrent else 1) as threads:
            if isinstance(self.sampler, MarkovChain):
                own = (self._walk(threads) for _ in range(self.walked, len(self._rows[-1]), self._stride))
            else:
                batches = threads.map(self._independent, missing[self.processes.rank :: self.processes.size])
                own = (list(itertools.islice(batches, 1)) for _ in missing[:: self.processes.size])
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
    def _independent(self, start: int) -> Measured:
        draw = self._draws.sample(min(self.batch, self.n - start), self._rng(start))
        return self._measured(start, *draw)

    @torch.no_grad()
    def _chain(self, which: int, start: Tensor | None = None, attempt: int = 0) -> Chain:
        """A chain, which is thermalised on its first use."""
        rng = self._rng("start", which, attempt)
        return self._chains[which].thermalized(self.target, rng, start, len(self._rows[which]) // 2)

    def _thermalize(self, threads: Threads) -> None:
        """A chain that gets stuck where p has no weight, as between two walls, starts again from the best."""
        chain, lattice = self.sampler, self.target.lattice
        assert isinstance(chain, MarkovChain)
        starts = starting_states(lattice, len(self._rows), self._rng("starts"))

        @torch.no_grad()
        def survey(which: int) -> tuple[int, Valley, Tensor]:
            actions, rng = [], self._rng("survey", which)
            for x in self._chain(which, starts[which]).batches(SURVEYED_SAMPLES, self.target, rng):
                actions.append(self.target.action(lattice.terms(x)).cpu().numpy())
            return which, Valley.of(np.concatenate(actions), local_entropy(self.target, x)), x[-1].cpu()

        surveys = itertools.chain(*self.processes.gather(list(threads.map(survey, self._chains))))
        stuck, state = self._stuck(sorted(surveys, key=lambda each: (each[1].action, each[0])), chain)
        for which in sorted(stuck & self._chains.keys()):
            self._chains[which] = Chain(chain)
            self._chain(which, state.to(self.device), attempt=1)

    def _stuck(
        self, surveys: list[tuple[int, Valley, Tensor]], chain: MarkovChain
    ) -> tuple[set[int], Tensor]:
        """The chains whose valleys have no weight, and a state in the best one. `surveys` rise in action."""
        (_, lowest, cold_state), (_, highest, hot_state) = surveys[0], surveys[-1]
        # A bias makes the action wander, and without an entropy a high action proves nothing.
        if self.target.bias is not None or math.isnan(lowest.entropy):
            return set(), cold_state
        size, valleys = self.target.lattice.space.size, {which: valley for which, valley, _ in surveys}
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

    def _walk(self, threads: Threads) -> list[Measured]:
        @torch.no_grad()
        def advance(which: int) -> Measured | None:
            rows = self._rows[which][self.walked : self.walked + self._stride]
            if not rows:
                return None
            x = self._chain(which).advance(len(rows), self.target, self._rng(rows.start))
            return self._measured(rows.start, x)

        if not self.walked:
            self._thermalize(threads)
        found = [each for each in threads.map(advance, self._chains) if each]
        self.walked += self._stride
        return found

    def _measured(self, start: int, x: Tensor, log_density: Tensor | None = None) -> Measured:
        columns = measure(self.target, x, log_density, self.configurations)
        if not np.isfinite(columns["log_w"]).all():
            raise RunError(
                "The sampler drew a configuration whose action or density is not finite. "
                "Lower train.learning_rate, and check that the action is finite."
            )
        return Measured(start, columns)

"""Fills the table of a disorder average: finds each instance's length, measures it, and tests the whole.

A *task* is a pilot or a measurement of a few instances. Its members and its random numbers follow from the
table, and it leaves no chain behind. So the table is all that a checkpoint needs, and the result depends
neither on the threads and processes nor on where the work was stopped.
"""

import logging
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nelsa.runs.disorder.chains import ChainWork, Steps
from nelsa.runs.disorder.mixing import ensemble_faults
from nelsa.runs.disorder.plan import CPU, GROUPS, Plan
from nelsa.runs.disorder.scheduling import outcomes
from nelsa.runs.disorder.tally import Quantities, Tally
from nelsa.runtime import interrupts
from nelsa.runtime.devices import require_memory
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, Progress
from nelsa.runtime.streams import generator, stream_seed
from nelsa.runtime.threads import Threads
from nelsa.sampling.columns import Columns, random_examples
from nelsa.storage.instances import InstanceTable

#: An instance's stages: its length is sought, it is known, and the instance has been measured.
UNTRIED, DECIDED, MEASURED = range(3)
# So many instances find the length that all begin with: the one that half of them pass.
# Where each instance runs alone, fewer do.
SCOUTS, LONE_SCOUTS = 32, 12
MOST_EFFORT, NOTABLE_SWEEPS = 8, 2**16
# So many unsettled instances, over the root of the number of all, can move a mean by a third of its error.
TOLERATED = 1 / 20
MOST_THREADS, SECONDS_BETWEEN_REPORTS = 16, 2.0
# Saving takes at most this share of the time, and so many copies of the table.
SHARE_OF_SAVING, COPIES_OF_TABLE = 0.1, 4

#: Gives the row of the instance with this seed, from a run of its own, and says whether that was sound.
type Apart = Callable[[Quantities, int], tuple[Columns, bool]]

_log = logging.getLogger("nelsa")


def tolerated(instances: int) -> int:
    """How many instances may fail their tests without the average being withheld."""
    return int(TOLERATED * math.sqrt(instances))


def _is_hopeless(table: InstanceTable) -> bool:
    """Whether too many instances have failed, once two have got far enough to be measured."""
    return table["unsettled"].sum() > tolerated(len(table)) and (table["stage"] != UNTRIED).sum() >= 2


class _Task(NamedTuple):
    rows: np.ndarray
    sweeps: int
    is_pilot: bool


class Campaign:
    """Each process has its own, with the whole table. `save` gets it, and is called by all of them."""

    def __init__(
        self, plan: Plan, apart: Apart, processes: ProcessGroup, save: Callable[[InstanceTable], None]
    ) -> None:
        self.plan, self.quantities = plan, Quantities(plan)
        self._apart, self._processes, self._save = apart, processes, save
        self._chains = ChainWork(self.quantities) if plan.chain else None
        self._together = self._chains.together if self._chains else 1

    def blank_table(self) -> InstanceTable:
        """With no rows."""
        plan, chains = self.plan, self._chains
        if chains:
            require_memory(chains.bytes_needed, "The chains of an instance", "Choose a smaller lattice.")
        x, tally = random_examples(plan.lattice, GROUPS)[None, :, None], Tally(self.quantities, plan.lattice)
        tally.add(x.repeat_interleave(len(plan.ladder), 0))
        row: dict[str, Any] = {"seed": np.int64(0), "sweeps": np.int64(0), "stage": np.int8(0)}
        row |= {"unsettled": np.False_} | tally.row() | (chains.blank_evidence(x[0]) if chains else {})
        columns = {path: np.zeros((0, *each.shape), each.dtype) for path, each in row.items()}
        return InstanceTable(
            columns, plan.scales, floor=chains.shortest() if chains else 0, scouted=not chains
        )

    def add(self, table: InstanceTable, count: int) -> int:
        """Makes room for more instances. Returns the size of the table in bytes."""
        size = (len(table) + count) * table.row_bytes
        require_memory(COPIES_OF_TABLE * size, "The table of the instances", "Ask for fewer.")
        table.grow(self.plan.seeds(len(table), count))
        table["stage"][table.first :] = UNTRIED if self._chains else DECIDED
        return size

    def complete(self, table: InstanceTable, observer: Observer, every: float) -> None:
        """Saves the table `every` so many seconds, after a signal, and at the end."""
        start, saved, saving, shown = time.perf_counter() - table.seconds, table.seconds, 0.0, 0.0
        concurrent = self.plan.chain is not None and self.plan.chain.concurrent
        try:
            with Threads(CPU, MOST_THREADS if concurrent else 1) as threads:
                for _ in self._work(table, threads, min(every, SECONDS_BETWEEN_REPORTS)):
                    (table.seconds,) = self._processes.largest(time.perf_counter() - start)
                    observer(Progress("sample", shown := max(shown, min(0.99, _share_done(table)))))
                    if table.seconds - saved >= max(every, saving / SHARE_OF_SAVING):
                        self._save(table)
                        (saved,) = self._processes.largest(time.perf_counter() - start)
                        saving = saved - table.seconds
        except interrupts.Interrupted:
            self._save(table)
            raise
        table.finished = True
        self._save(table)
        observer(Progress("sample", 1.0))

    def _work(self, table: InstanceTable, threads: Threads, seconds: float) -> Iterator[None]:
        """Yields whenever the table may be saved."""

        def run(tasks: list[_Task]) -> Iterator[list[tuple[int, Any]]]:
            work = [partial(self._steps, table, each) for each in tasks]
            return outcomes(work, threads, self._processes, seconds)

        while not table.scouted:
            passed, scouts = 0, np.arange(min(SCOUTS if self._together > 1 else LONE_SCOUTS, len(table)))
            for ended in run(self._grouped(scouts, table.floor, True)):
                passed += int(sum(sum(outcome) for _, outcome in ended))
                yield
            table.scouted = 2 * passed >= len(scouts) or not self._may_double(table.floor)
            if not table.scouted and table.floor >= NOTABLE_SWEEPS:
                _log.info(
                    "Most instances need more than %s sweeps. Trying twice as many.", f"{table.floor:,}"
                )
            table["sweeps"][:] = table.floor = table.floor * (1 if table.scouted else 2)
        while tasks := self._next_round(table) or self._longer_round(table):
            was_hopeless = _is_hopeless(table)
            for ended in run(tasks):
                for number, outcome in ended:
                    self._note(table, tasks[number], outcome)
                yield
                if _is_hopeless(table) and not was_hopeless:
                    break

    def _may_double(self, sweeps: int) -> bool:
        return 2 * sweeps <= (self.plan.disorder.most_sweeps or 0)

    def _grouped(self, rows: np.ndarray, sweeps: int, is_pilot: bool) -> list[_Task]:
        size = self._together
        return [_Task(rows[first : first + size], sweeps, is_pilot) for first in range(0, len(rows), size)]

    def _next_round(self, table: InstanceTable) -> list[_Task]:
        """The shortest pilots that are left, and the measurements of all that have passed shorter ones."""
        rows, sweeps, stage = np.arange(table.first, len(table)), table["sweeps"], table["stage"]
        if _is_hopeless(table):
            # The average will be withheld. It needs only enough instances to be read.
            rows = np.flatnonzero(stage == DECIDED)[: max(0, 2 - (stage == MEASURED).sum())]
            return [_Task(row[None], int(sweeps[row]) * table.effort, False) for row in rows]
        untried, tasks = sweeps[rows][stage[rows] == UNTRIED], []
        level = untried.min() if len(untried) else math.inf
        if len(untried):
            pilots = self._grouped(rows[sweeps[rows] >= level], int(level), True)
            tasks = [
                each
                for each in pilots
                if ((stage[each.rows] == UNTRIED) & (sweeps[each.rows] == level)).any()
            ]
        for length in np.unique(sweeps[rows][sweeps[rows] < level])[::-1].tolist():
            measurements = self._grouped(rows[sweeps[rows] == length], length * table.effort, False)
            tasks += [each for each in measurements if stage[each.rows[0]] == DECIDED]
        return tasks

    def _longer_round(self, table: InstanceTable) -> list[_Task]:
        """If the ensemble fails its tests, all instances are measured again, for twice as long."""
        faults = [] if _is_hopeless(table) else ensemble_faults(table, np.arange(len(table)))
        if not faults or table.effort >= MOST_EFFORT or not self._may_double(table.effort * table.floor):
            return []
        _log.warning("%s Measuring every instance again, for twice as long.", faults[0])
        table.effort, table.first, table["stage"][:] = 2 * table.effort, 0, DECIDED
        return self._next_round(table)

    def _steps(self, table: InstanceTable, task: _Task) -> Steps[list[Any]]:
        seeds = table["seed"][task.rows]
        if self._chains is None:
            return [self._apart(self.quantities, int(seeds[0]))]
        purpose = task.is_pilot, table.scouted, task.sweeps, seeds.tolist(), self.plan.at
        rng = generator(stream_seed(self.plan.recipe.seed or 0, "instances", *purpose))
        if task.is_pilot:
            return (yield from self._chains.pilot(seeds, task.sweeps, rng))
        return [(row, True) for row in (yield from self._chains.measure(seeds, task.sweeps, rng))]

    def _note(self, table: InstanceTable, task: _Task, outcome: list[Any]) -> None:
        for row, found in zip(task.rows, outcome, strict=True):
            if not task.is_pilot:
                for path, value in found[0].items():
                    table[path][row] = value
                table["stage"][row] = MEASURED
                table["unsettled"][row] |= not found[1]
            elif not found and self._may_double(task.sweeps):
                table["sweeps"][row] *= 2
            else:
                table["stage"][row], table["unsettled"][row] = DECIDED, not found


def _share_done(table: InstanceTable) -> float:
    """Of the sweeps that are known to be needed. Pilots take about as long as a measurement."""
    cost, stage = table["sweeps"][table.first :].clip(min=1), table["stage"][table.first :]
    first_stage = DECIDED if table.effort > 1 or not table.floor else UNTRIED
    done = np.where(stage == UNTRIED, 1 - table.floor / cost, stage) - first_stage
    return float(done.clip(min=0) @ cost / (cost.sum() * (MEASURED - first_stage)))

"""Takes a disorder run to its end in its file: continues it, adds instances, and pursues requested errors."""

import json
import logging
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np
import torch
from torch import nn

from nelsa.recipes.disorder import MAX_INSTANCES
from nelsa.runs.disorder.apart import RunsApart
from nelsa.runs.disorder.averages import Averages
from nelsa.runs.disorder.campaign import MEASURED, Campaign
from nelsa.runs.disorder.plan import Plan
from nelsa.runs.goals import Errors, Pursuit
from nelsa.runtime.errors import InputError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer
from nelsa.storage.instances import InstanceTable
from nelsa.storage.staging import Destination
from nelsa.storage.writing import write_model
from nelsa.training.loop import HISTORY

_log = logging.getLogger("nelsa")


class Writer:
    """Each process has its own. The leader must hold the lock. Without a `table`, the run is a new one."""

    def __init__(
        self,
        plan: Plan,
        identity: Mapping[str, Any],
        table: InstanceTable | None,
        destination: Destination,
        device: torch.device,
        processes: ProcessGroup,
    ) -> None:
        self.plan, self.identity, self.destination, self.processes = plan, identity, destination, processes
        apart = RunsApart(json.loads(identity["request"]), device)
        self.campaign = Campaign(plan, apart, processes, self._save)
        self.table = self.campaign.blank_table() if table is None else table

    def _save(self, table: InstanceTable) -> None:
        def lay_out(file: h5py.File) -> None:
            plan, history = self.plan, dict.fromkeys(HISTORY, np.empty(0))
            write_model(
                file, plan.recipe, plan.inputs, nn.ModuleDict({"lattice": plan.lattice}), history, 0.0
            )
            file.attrs.update(self.identity)
            table.write(file)

        self.processes.on_leader(lambda: self.destination.write(lay_out))

    def add(self, count: int, observer: Observer, every: float) -> None:
        if len(self.table) + count > MAX_INSTANCES:
            raise InputError(
                f"That takes {len(self.table) + count:,} instances, and the limit is {MAX_INSTANCES:,}. "
                "Ask for fewer, or for larger errors."
            )
        if (self.table["stage"] != MEASURED).any():
            raise InputError(
                f"{self.destination.name} was stopped as unreliable, and cannot grow. Make a new run."
            )
        self.processes.on_leader(self.destination.require_writable)
        size = self.campaign.add(self.table, count)
        self.processes.on_leader(lambda: self.destination.require_space(size, "Ask for fewer instances."))
        self._save(self.table)
        self.campaign.complete(self.table, observer, every)

    def resume(self, observer: Observer, every: float) -> int:
        """Finishes what was cut short. Returns the number of instances that were being added."""
        table = self.table
        if table.finished or not len(table):
            return 0
        done, count = (table["stage"] == MEASURED).sum(), table.latest
        _log.info("Continuing %s, which has %d of %d instances.", self.destination.name, done, len(table))
        self.processes.on_leader(self.destination.require_writable)
        self.campaign.complete(table, observer, every)
        return count

    def pursue(self, errors: Errors, observer: Observer, every: float) -> Pursuit:
        """Adds instances until the errors are reached, or prove out of reach."""
        pursuit = Pursuit(errors)

        def next_draw() -> tuple[int, str | None]:
            result = Averages(self.table, self.plan.lattice, "The run").result(self.plan.at, unchecked=False)
            return pursuit.next_draw(result, self.table.seconds), pursuit.failure

        while errors:
            count, pursuit.failure = self.processes.on_leader(next_draw)
            if not count:
                break
            self.add(count, observer, every)
        return pursuit

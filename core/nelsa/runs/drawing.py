"""Draws samples into a run file, and continues a draw that was cut short."""

import json
import logging
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import torch

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Sampler
from nelsa.recipes.recipe import Recipe
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer, Progress
from nelsa.runtime.streams import generator, stream_seed
from nelsa.sampling.batches import Sampling, batch_and_group
from nelsa.sampling.chains import MarkovChain
from nelsa.sampling.columns import Columns, row_bytes
from nelsa.sampling.evidence import gather_evidence
from nelsa.sampling.ladder import kept_scales
from nelsa.statistics.weights import WeightSummary
from nelsa.storage.lowest import set_aside_lowest
from nelsa.storage.reading import read_groups, read_inputs, reading, verify_run
from nelsa.storage.rows import Offsets, filling, present_rows, set_aside, shared_rows
from nelsa.storage.snapshots import read_snapshot, write_snapshot
from nelsa.storage.staging import Destination
from nelsa.storage.verifying import opening
from nelsa.storage.writing import INSTANCES, SAMPLE_GROUPS, copy_groups, write_group

# The ESS that is shown during a draw comes from no more of its samples than this.
MOST_WATCHED_IN_A_BATCH = 1024

_log = logging.getLogger("nelsa")


def unfinished_count(file: h5py.File) -> int:
    """The size of the draw that was cut short, or 0. A disorder average draws instances."""
    if (table := file.get(INSTANCES)) is not None:
        return 0 if table.attrs["finished"] else int(table.attrs["latest"])
    n = len(file.get("samples/log_q", ()))
    return n - int(file["samples"].attrs.get("unfinished_from", n)) if n else 0


def has_added_draws(file: h5py.File) -> bool:
    """Whether there are more draws than `run` has made."""
    if INSTANCES in file:
        return bool(file[INSTANCES].attrs["added"])
    attributes = file["samples"].attrs if "samples" in file else {}
    return len(attributes.get("streams", ())) > attributes.get("planned", 1)


def publish(destination: Destination, processes: ProcessGroup) -> None:
    """Ends the work on a run, and lets a staged run replace the old one. Every process must call this."""
    if destination.staged:
        # No process may still be reading the successor when it moves.
        processes.gather(None)
        processes.on_leader(destination.promote)
        destination.staged = False
    destination.wait_until_visible()


@dataclass
class Drawing:
    """One draw into a run file. Each process has its own Drawing, and only the leader locks and writes."""

    sampler: Sampler
    recipe: Recipe
    example: Columns
    target: Target
    destination: Destination
    device: torch.device
    processes: ProcessGroup
    #: The seconds that `begin` took to write the file, or None if the draw was begun elsewhere.
    _preparing: float | None = None

    def begin(self, source: Path, n: int, planned: bool = False) -> None:
        """The leader writes the run `source` to the destination, with room for `n` more samples.

        A draw is `planned` if `run` makes it. A remedy may replace a run that has no others.
        """
        start, adding = time.perf_counter(), source.resolve() == self.destination.path
        self.destination.require_writable()
        with reading(source) as old:
            seed, steps = self._seed(old, adding), len(old["training/step"])
            former = dict(old["samples"].attrs) if adding and "samples" in old else {}
            kept = len(old["samples/log_q"]) if former else 0
            planned_draws = former.get("planned", 1) + (planned and not has_added_draws(old)) if kept else 1
            groups = read_groups(old["samples"]) if former else np.empty((0, 2))
        self.destination.require_space((kept + n) * row_bytes(self.example))
        evidence = {} if kept else self._evidence(n, steps, seed)
        checking = time.perf_counter() - start
        if kept:
            verify_run(source)
        batch, group = batch_and_group(self.sampler, self.target, n, self.device, kept)
        attributes = {
            "at": json.dumps(self.target.at),
            "correlated": self.sampler.correlated,
            "serial": isinstance(self.sampler, MarkovChain),
            "normalised": self.sampler.normalised,
            "groups": np.vstack([groups, [float(n), group]]),
            "streams": np.array([*former.get("streams", []), seed], np.int64),
            "seconds": former.get("seconds", 0.0),
            "seconds_of_checks": former.get("seconds_of_checks", 0) + checking,
            "unfinished_from": kept,
            "batch": batch,
            "planned": planned_draws,
        }
        offsets: list[Offsets] = []

        # Both functions close the source again, since Windows cannot replace an open file.
        def lay_out(file: h5py.File) -> None:
            with reading(source) as old:
                copy_groups(old, file, frozenset({"samples", "bias", "tempering"}) if kept else SAMPLE_GROUPS)
            if not adding:
                # Otherwise `run` could take this file for its own unfinished work.
                file.attrs["command"] = "sample"
            for name, columns in evidence.items():
                write_group(file, name, columns)
            if not kept:
                set_aside_lowest(file, self.target)
            scales = kept_scales(self.sampler)
            offsets.append(set_aside(file, self.example, kept + n, self.target, attributes, scales))

        def fill(descriptor: int) -> None:
            if kept:
                with reading(source) as old, self.destination.reporting_failure():
                    offsets[0].copy(descriptor, old["samples"])
            offsets[0].blank(descriptor, range(kept, kept + n))

        self.destination.chains.unlink(missing_ok=True)
        self.destination.write(lay_out, fill)
        self._preparing = time.perf_counter() - start - checking

    def _seed(self, source: h5py.File, adding: bool) -> int:
        """A draw's seed follows from that of the draw before it and, in a new file, from the file's name."""
        latest = source["samples"].attrs["streams"][-1] if "samples" in source else 0
        model = read_inputs(source).by_content(self.recipe.model_dump(include={"lattice", "sampler"}))
        remedies, name = source.attrs.get("remedies", "[]"), None if adding else self.destination.name.name
        purpose = model, self.target.at, int(latest), remedies, name
        return stream_seed(self.recipe.seed or 0, "sample", *purpose)

    def was_begun(self, source: Path, n: int) -> bool:
        """Whether the destination is a new file for this very draw from `source`, cut short and undamaged."""
        with reading(source) as old, suppress(InputError), reading(self.destination.path) as new:
            same = all(np.array_equal(data, new["state"][name]) for name, data in old["state"].items())
            seed = self._seed(old, adding=False)
            if same and unfinished_count(new) == n and list(new["samples"].attrs["streams"]) == [seed]:
                verify_run(self.destination.path)
                return True
        return False

    def _evidence(self, n: int, steps: int, seed: int) -> dict[str, Columns]:
        trained = steps * (self.recipe.train.batch or 0)
        rng = generator(stream_seed(seed, "evidence"), self.device)
        return gather_evidence(self.sampler, self.target, n, trained, self.recipe.sample.reference, rng)

    def complete(self, observer: Observer, every: float) -> None:
        """Fills the missing rows, and commits them to the disk `every` so many seconds and on a signal."""
        start, processes = time.perf_counter() - (self._preparing or 0), self.processes
        n, batch, seed, present, chains = processes.on_leader(self._state)
        serial, keep = isinstance(self.sampler, MarkovChain), "configurations" in self.example
        afresh = partial(Sampling, self.sampler, self.target, n, batch, seed, self.device, keep, processes)
        sampling = afresh()
        if chains:
            sampling.restore(chains)
            # The chains restart if they are ahead of the stored rows, as with an older copy of the run file.
            ahead = sum(len(shared_rows(rows, each)) for rows in sampling.unwalked() for each in present)
            if sum(map(len, present)) - ahead < sampling.walked_rows():
                sampling = afresh()
        missing = _missing_batches(n, batch, present)
        done = sampling.walked_rows() if serial else max(0, n - len(missing) * batch)
        if done:
            _log.info("Continuing %s, which has %.0f%% of this draw.", self.destination.name, 100 * done / n)
        # Only the sums of the weights are shown, so the summary is made too small to keep their tail.
        weights, watched, fresh, saved = WeightSummary(2), 0, 0, 0.0
        with ExitStack() as stack:
            writer = stack.enter_context(filling(self.destination)) if processes.is_leader else None
            if writer:
                lacking = (range(first, min(n, first + batch)) for first in missing)
                writer.expect_again(sampling.unwalked() if serial else lacking)

            def save(finished: bool = False) -> None:
                snapshot = sampling.snapshot() if serial and not finished else None
                if writer:
                    writer.commit(time.perf_counter() - start, finished)
                    if snapshot:
                        lay_out = partial(write_snapshot, snapshot=snapshot)
                        self.destination.write(lay_out, beside=self.destination.chains)

            for batches in stack.enter_context(closing(sampling.rounds(missing))):
                for each in batches if writer else ():
                    writer.add(each)  # type: ignore[union-attr]
                    weights.add(some := each.columns["log_w"][:MOST_WATCHED_IN_A_BATCH])
                    watched, fresh = watched + len(some), fresh + len(each.columns["log_w"])
                    ess = None if serial else weights.effective_samples() / watched
                    observer(Progress("sample", min(1, (done + fresh) / n), ess))
                elapsed, stop = processes.largest(time.perf_counter() - start, interrupts.requested())
                if stop or elapsed - saved >= every:
                    save()
                    saved = elapsed
                if stop:
                    raise interrupts.Interrupted(int(stop))
            save(finished=True)
        processes.on_leader(lambda: self.destination.chains.unlink(missing_ok=True))

    def _state(self) -> tuple[int, int, int, list[range], dict | None]:
        """The draw's size, batch and seed; its stored rows, counted from its first; and its saved chains."""
        if self._preparing is None:
            verify_run(self.destination.working_name)
        with reading(self.destination.path) as file:
            samples, n = file["samples"], unfinished_count(file)
            first, batch = int(samples.attrs["unfinished_from"]), int(samples.attrs["batch"])
            seed, stretches = int(samples.attrs["streams"][-1]), present_rows(samples)
        present = [range(max(0, r.start - first), r.stop - first) for r in stretches if r.stop > first]
        chains, path = None, self.destination.chains
        if path.exists():
            try:
                with opening(path) as opened:
                    chains = read_snapshot(opened.file, torch.device("cpu"))
            except InputError:
                _log.warning("%s is damaged, so the chains of this draw start again.", path)
        # Chains with another seed were left behind by another draw.
        return n, batch, seed, present, chains if chains and chains["seed"] == seed else None


def _missing_batches(n: int, batch: int, present: list[range]) -> list[int]:
    """The first rows of the batches that are not wholly present."""
    starts = np.arange(0, n, batch)
    whole = np.zeros(len(starts), bool)
    for rows in present:
        whole |= (starts >= rows.start) & (np.minimum(starts + batch, n) <= rows.stop)
    return starts[~whole].tolist()

"""Measures an instance by an ordinary run of its own, with all its checks and remedies.

That serves networks, populations and chains that learn.
"""

import copy
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.lattice import Target
from nelsa.recipes.recipe import Recipe
from nelsa.runs.disorder.plan import GROUPS
from nelsa.runs.disorder.tally import Quantities, Tally
from nelsa.runs.job import Job
from nelsa.runs.run import Run
from nelsa.runs.workflow import finished
from nelsa.runtime.progress import silent
from nelsa.runtime.streams import stream_seed
from nelsa.sampling.columns import Columns

SITES_AT_ONCE = 2**22
# The bias of weighted means is removed only if the weights are worth so many samples, and pairs of them.
FEWEST_EFFECTIVE_SAMPLES, MOST_LARGER_DRAWS = 100, 2


@dataclass
class RunsApart:
    """`request` is the recipe as it was given. The runs are made in a temporary folder."""

    request: dict[str, Any]
    device: torch.device

    def __call__(self, quantities: Quantities, seed: int) -> tuple[Columns, bool]:
        plan = quantities.plan
        given = Recipe.read(self.request, "the run's recipe")
        own = {
            "lattice": plan.choice(seed),
            "disorder": None,
            "seed": stream_seed(plan.recipe.seed or 0, seed),
        }
        recipe = plan.recipe.model_copy(update=own | {"train": given.train}).model_copy(deep=True)
        recipe.sample.errors, recipe.sample.configurations = None, True
        job = Job.alone(recipe, copy.deepcopy(plan.inputs), self.device)
        # A remedy may draw more than the default, as in any run.
        job.requested.sample.n = given.sample.n
        with tempfile.TemporaryDirectory(prefix="nelsa-") as folder:
            with job.claiming(Path(folder, "instance.h5"), overwrite=False):
                run, _ = finished(job, silent, np.inf)
            run.path = job.destination.name
            tally = _tally(quantities, run)
            for _ in range(MOST_LARGER_DRAWS):
                if (
                    tally.effective_samples() >= FEWEST_EFFECTIVE_SAMPLES
                    or run.result.verdict == "unreliable"
                ):
                    break
                with job.destination:
                    run.draw(3 * run.n, job.destination, job.processes, silent, np.inf)
                tally = _tally(quantities, run)
            found = reweight([run.ensemble()], Target.of(run.lattice)).assessment
            sound = run.result.verdict != "unreliable" and not any(gap.reason for gap in found.gaps)
        sound &= all(doubt.widening < np.inf for doubt in found.doubts.values())
        return tally.row(), sound and tally.effective_samples() >= FEWEST_EFFECTIVE_SAMPLES


def _tally(quantities: Quantities, run: Run) -> Tally:
    """The groups are equally long stretches of the samples, which share no population."""
    ensemble, tally = (
        run.ensemble(),
        Tally(quantities, quantities.plan.instance(run.recipe.lattice.settings["seed"])),
    )
    cuts = np.arange(GROUPS + 1) * ensemble.n // GROUPS
    if len(ensemble.groups) >= GROUPS and not ensemble.serial:
        cuts = np.cumsum([0, *ensemble.groups])[np.arange(GROUPS + 1) * len(ensemble.groups) // GROUPS]
    n, most = int(np.diff(cuts).min()), max(1, SITES_AT_ONCE // (GROUPS * run.lattice.space.size))
    for done in range(0, n, most):
        parts = [slice(first + done, first + min(n, done + most)) for first in cuts[:-1].tolist()]
        x = torch.stack([ensemble.configurations(rows) for rows in parts])
        tally.add(x[None], np.stack([ensemble.column("log_w", rows) for rows in parts]))
    return tally

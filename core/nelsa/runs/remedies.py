"""Chooses a remedy for an unreliable verdict: a symmetry to build in, or more training."""

import logging

from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Density
from nelsa.runs.job import TRAIN_ON, Job
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator

MOST_ROUNDS_OF_TRAINING = 2
MOST_SYMMETRIES = 3

_log = logging.getLogger("nelsa")


def choose_remedy(job: Job, run: Run) -> str | None:
    """None if the run needs no remedy, has none left to try, or has a training budget that the user fixed."""
    given, sampler = job.request.get("train", {}), job.model.sampler
    if "steps" in given or "seconds" in given or job.command != "run" or not isinstance(sampler, Density):
        return None
    # A remedy replaces the samples, so a run to which the user has added a draw is left alone.
    if len(run.ensemble().streams) > 1 or run.result.verdict != "unreliable":
        return None
    found = reweight([run.ensemble()], Target(run.lattice, run.at)).assessment
    rounds, name = job.remedies.count(TRAIN_ON), found.broken_symmetry
    room_for_symmetry = len(job.remedies) - rounds < MOST_SYMMETRIES
    if name and name not in job.remedies and room_for_symmetry and _has_an_order(run, name):
        _log.warning("%s. Building '%s' in, and drawing again.", found.reasons[0].partition(". ")[0], name)
        return name
    if found.undertrained and rounds < MOST_ROUNDS_OF_TRAINING and job.recipe.train.steps and job.gradient:
        _log.warning("%s. Training on for twice as long.", found.reasons[0].partition(". ")[0])
        return TRAIN_ON
    return None


def _has_an_order(run: Run, name: str) -> bool:
    (symmetry,) = (each for each in run.lattice.symmetries() if each.name == name)
    try:
        symmetry.order(run.lattice.space.random(2, generator(0)))
    except InputError:
        return False
    return True

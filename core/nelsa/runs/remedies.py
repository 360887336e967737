"""Chooses a remedy for an unreliable verdict: a symmetry, more training, more samples, or another method."""

import logging

from nelsa.analysis.reweighting import reweight
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.sampler import Density
from nelsa.runs.goals import DRAWN_TIMES_MORE, LONGEST_DRAW_SECONDS, MOST_LARGER_DRAWS
from nelsa.runs.job import DRAW_MORE, TRAIN_ON, Job
from nelsa.runs.run import Run
from nelsa.runtime.errors import InputError
from nelsa.runtime.streams import generator
from nelsa.statistics.verdict import Assessment

#: The remedy of choosing another sampler.
ANOTHER_METHOD = "method"
MOST_ROUNDS_OF_TRAINING, MOST_SYMMETRIES, MOST_CHOICES = 2, 3, 3
# A larger draw makes a file of at most this size.
LARGEST_FILE_BYTES = 2**32
# A network that could be replaced trains on only if its training has taken less than this.
LONGEST_DOUBLED_SECONDS = 30

_log = logging.getLogger("nelsa")


def choose_remedy(job: Job, run: Run) -> str | None:
    """None if the run needs no remedy, has none left to try, or has a budget that the user fixed."""
    fixed_training = job.requested.train.steps is not None or job.requested.train.seconds is not None
    # A remedy replaces the samples, so a run to which the user has added a draw is left alone.
    if job.command != "run" or (fixed_training and not job.errors) or run.has_added_draws:
        return None
    if run.result.verdict != "unreliable":
        return None
    found, cause = reweight([run.ensemble()], Target(run.lattice, run.at)).assessment, first_reason(run)
    if not fixed_training and (remedy := _for_a_network(job, run, found, cause)):
        return remedy
    if found.undersampled and _may_draw_more(job, run):
        _log.warning("%s Drawing again, %d times as many.", cause, DRAWN_TIMES_MORE)
        return DRAW_MORE
    return ANOTHER_METHOD if job.may_choose and len(job.choices) < MOST_CHOICES else None


def first_reason(run: Run) -> str:
    """The first sentence of the reasons for its verdict."""
    return f"{run.result.reasons[0].partition('. ')[0].rstrip('.')}."


def _for_a_network(job: Job, run: Run, found: Assessment, cause: str) -> str | None:
    if not isinstance(job.model.sampler, Density):
        return None
    rounds, name = job.remedies.count(TRAIN_ON), found.broken_symmetry
    room_for_symmetry = len(set(job.remedies) - {TRAIN_ON, DRAW_MORE}) < MOST_SYMMETRIES
    if name and name not in job.remedies and room_for_symmetry and _has_an_order(run, name):
        _log.warning("%s Building '%s' in, and drawing again.", cause, name)
        return name
    affordable = not job.may_choose or run.seconds["train"] < LONGEST_DOUBLED_SECONDS
    if (
        found.undertrained
        and affordable
        and rounds < MOST_ROUNDS_OF_TRAINING
        and job.recipe.train.steps
        and job.gradient
    ):
        _log.warning("%s Training on for twice as long.", cause)
        return TRAIN_ON
    return None


def _may_draw_more(job: Job, run: Run) -> bool:
    if (job.requested.sample.n and not job.errors) or job.remedies.count(DRAW_MORE) >= MOST_LARGER_DRAWS:
        return False
    seconds, size = (DRAWN_TIMES_MORE * each for each in (run.seconds["sample"], run.path.stat().st_size))
    return seconds <= LONGEST_DRAW_SECONDS and size <= LARGEST_FILE_BYTES


def _has_an_order(run: Run, name: str) -> bool:
    (symmetry,) = (each for each in run.lattice.symmetries() if each.name == name)
    try:
        symmetry.order(run.lattice.space.random(2, generator(0)))
    except InputError:
        return False
    return True

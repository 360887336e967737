"""Chooses the method for a recipe that names none, by a race of short trials."""

import logging
import math
from contextlib import suppress

from nelsa.analysis.overlaps import overlaps_among
from nelsa.interfaces.abilities import expected_seconds
from nelsa.interfaces.lattice import Lattice, Target
from nelsa.interfaces.sampler import Density
from nelsa.recipes.assembly import build_lattice
from nelsa.recipes.recipe import Choice, Recipe
from nelsa.recipes.registry import find
from nelsa.recipes.settings import class_of, fitting
from nelsa.runs.contenders import Contender, Network, Untrained, best_forecast
from nelsa.runs.forecast import foresee
from nelsa.runs.goals import MARGIN, Errors, duration, require_possible, require_reported
from nelsa.runs.job import Decision, Job
from nelsa.runtime.errors import InputError
from nelsa.runtime.progress import Observer, Progress
from nelsa.sampling.batches import least_seconds
from nelsa.sampling.populations import PopulationSampler
from nelsa.statistics.weights import independent_samples

# The default network is passed over if it would take longer than this on the reference machine.
LONGEST_DEFAULT_SECONDS = 240
# In its place, a method that gives ln Z is preferred if it takes no longer than this.
LONGEST_PREFERRED_SECONDS = 120
# Halfway through its training, it is given up if fewer draws than this count in a batch.
FEWEST_EFFECTIVE_IN_A_BATCH = 6
# The race ends after this time if no trial has passed its checks.
LONGEST_RACE_SECONDS = 180
# The winner's first draw takes about this long without requested errors, and at most twice that with them.
DRAW_SECONDS = 30
# The model's own chain and network get longer trials than the others.
PRIORITY_OF_DEFAULTS = 4

_log = logging.getLogger("nelsa")


class Unpromising(Exception):
    """The default network is not worth its training. The message says why."""


def watching(job: Job, observer: Observer) -> Observer:
    """Raises Unpromising, at once or from the observer, if `job` should turn from its default network.

    A network that the recipe names stays, but requested errors that are out of its reach are told at once.
    """
    train, sampler = job.recipe.train, job.model.sampler
    if job.errors and not (job.trained or job.choices or job.remedies):
        job.processes.on_leader(lambda: foresee(job))
    if not job.may_choose or job.choices or job.trained:
        return observer
    if job.device.type == "cpu" and not job.resumed:
        seconds = expected_seconds(sampler, train.steps or 0, train.batch or 0) / job.processes.size
        if seconds > LONGEST_DEFAULT_SECONDS:
            raise Unpromising(f"The default network would train for about {duration(seconds)}.")

    def observe(progress: Progress) -> None:
        observer(progress)
        if (
            progress.fraction > 0.5
            and 0 < (progress.ess or 0) * (train.batch or 0) < FEWEST_EFFECTIVE_IN_A_BATCH
        ):
            raise Unpromising(f"The default network's ESS stays near {progress.ess:.1g}.")

    return observe


def choose(job: Job, observer: Observer, cause: str = "") -> Decision | None:
    """None if no method is left to try. With a `cause`, the job's present method is left out too."""
    errors, lattice = job.errors, build_lattice(job.requested, job.inputs)
    # A trial keeps no configurations, so it cannot measure overlaps. The run itself pursues their errors.
    raced = {name: goal for name, goal in errors.items() if name not in overlaps_among(errors, lattice)}
    require_reported(raced, lattice, normalised=True)
    tried = {each["method"] for each in job.choices} | ({job.recipe.sampler.name} if cause else set())  # type: ignore[union-attr]
    contenders = [each for each in _contenders(job, lattice, raced) if each.name not in tried]
    if not errors:
        # The default network has failed, and the others are weaker.
        contenders = [each for each in contenders if isinstance(each, Untrained)]
        if found := _giving_log_z(job, contenders):
            return found._replace(reason=f"{cause} {found.reason}")
    _race(contenders, observer)
    # A finished run is not replaced by one that would be withheld too.
    if not (entered := [each for each in contenders if each.sound or (each.trial and not job.trained)]):
        return None
    winner = min(entered, key=lambda each: (each.forecast, -_effective_samples(each)))
    reason = " ".join(filter(None, [cause, _summary(contenders, bool(raced))]))
    return winner.decision(_sized(winner, job.requested), reason)


def _contenders(job: Job, lattice: Lattice, errors: Errors) -> list[Contender]:
    """Of every installed sampler that fits. The model's own chain comes first, and then its default."""
    defaults = filter(None, map(lattice.defaults().get, ("chain", "sampler")))
    own = [Choice.read(each, "the lattice's defaults") for each in defaults]
    others = (each for each in fitting("sampler", {"lattice": lattice}) if class_of(each).contends)
    found: dict[str, Contender] = {}
    for choice in [*own, *(Choice(name=each.name) for each in others)]:
        component = find("sampler", choice.name)
        if component.name not in found:
            recipe = job.requested.model_copy(update={"sampler": choice}, deep=True)
            trains = issubclass(kind := class_of(component), Density) and kind.learns(lattice)
            priority = PRIORITY_OF_DEFAULTS if choice in own else 1
            found[component.name] = (Network if trains else Untrained)(
                recipe, errors, job.inputs, job.device, priority
            )
    return list(found.values())


def _giving_log_z(job: Job, contenders: list[Contender]) -> Decision | None:
    for each in (each for each in contenders if isinstance(each, Untrained)):
        with suppress(InputError):
            if isinstance(sampler := each.model.sampler, PopulationSampler):
                seconds = least_seconds(sampler, Target.of(each.model.lattice)) / job.processes.size
                if seconds <= LONGEST_PREFERRED_SECONDS:
                    return each.decision(
                        each.recipe, f"'{each.name}' gives ln Z too, in about {duration(seconds)}."
                    )
                each.refusal = "Its populations would take too long."
    return None


def _race(contenders: list[Contender], observer: Observer) -> None:
    """The next trial goes to whichever method asks for the least time, among those that may still win."""
    while True:
        best, spent = best_forecast(contenders), sum(each.spent for each in contenders)
        observer(
            Progress(
                "trials", min(0.99, spent / (LONGEST_RACE_SECONDS if best == math.inf else 1 + best / 2))
            )
        )
        hopeful = [
            each
            for each in contenders
            if not each.refusal and each.deserves_a_look([other for other in contenders if other is not each])
        ]
        if best == math.inf:
            hopeful = [each for each in hopeful if spent + each.allowance / 2 < LONGEST_RACE_SECONDS]
        if not hopeful:
            observer(Progress("trials", 1.0))
            return
        chosen = min(hopeful, key=lambda each: each.allowance / each.priority)
        chosen.look()
        _log.debug(
            "Trial of %s: %.2f s so far; forecast %.3g s, at least %.3g s. %s",
            chosen.name,
            chosen.spent,
            chosen.forecast,
            chosen.bound,
            chosen.refusal or "",
        )


def _effective_samples(contender: Contender) -> float:
    assert contender.trial is not None
    return independent_samples(contender.trial.result.n, contender.trial.result.diagnostics)


def _sized(winner: Contender, requested: Recipe) -> Recipe:
    """Its recipe, with the size of the first draw."""
    recipe, trial = winner.recipe.model_copy(deep=True), winner.trial
    assert trial is not None
    n = min(recipe.sample.n or 0, DRAW_SECONDS / trial.sample_seconds)
    if winner.errors and winner.sound:
        require_possible(winner.needed, winner.forecast)
        # The errors of independent draws are known well even from a trial.
        share = 0.7 if trial.result.diagnostics.get("tau") else MARGIN
        n = min(share * winner.needed, 2 * DRAW_SECONDS / trial.sample_seconds)
    # A trial may have passed its checks by a narrow margin.
    recipe.sample.n = requested.sample.n or int(float(f"{max(n, 2 * trial.result.n):.2g}"))
    return recipe


def _summary(contenders: list[Contender], with_errors: bool) -> str:
    sound = sorted((each for each in contenders if each.sound), key=lambda each: each.forecast)
    times = ", ".join(f"{duration(each.forecast)} with '{each.name}'" for each in sound)
    goal = "The requested errors take" if with_errors else "A result that passes its checks takes"
    others = ", ".join(f"'{each.name}'" for each in contenders if each.spent and not each.sound)
    found = [f"{goal} about {times}."] if sound else []
    return " ".join(found + [f"No short trial passed its checks with {others}."] * bool(others))

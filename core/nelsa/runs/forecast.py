"""Tells before a network trains whether even a perfect one would take too long for the requested errors."""

from contextlib import suppress

from nelsa.interfaces.abilities import expected_seconds
from nelsa.recipes.recipe import Choice, Estimate, Train
from nelsa.runs.contenders import GROWTH, Untrained, independent_samples_needed
from nelsa.runs.goals import LONG_SECONDS, Errors, reported_names, require_possible
from nelsa.runs.job import Job
from nelsa.runs.trials import run_trial
from nelsa.runtime.errors import RunError
from nelsa.runtime.jit import timing_the_compiler

# After a shorter training than this, the first draw tells more, and hardly later.
SHORTEST_TRAINING_SECONDS = 3
# The chain's trials take at most about this long.
CHAIN_SECONDS = 8
# The network's draws grow until one takes this long, so that the cost of a call no longer counts.
FEWEST_TIMED, MOST_TIMED, TIMING_SECONDS = 16, 2**16, 0.3


def foresee(job: Job) -> None:
    """Warns or refuses as the first draw would, but only from bounds that no training can better."""
    train, sampler = job.recipe.train, job.model.sampler
    if not (train.steps or train.seconds) or not list(sampler.parameters()):
        return
    expected = train.seconds or expected_seconds(sampler, train.steps or 0, train.batch or 0)
    if 0 < expected < SHORTEST_TRAINING_SECONDS:
        return
    of_chains = {each.casefold() for each in reported_names(job.model.lattice, normalised=False)}
    of_chains |= {each.partition("[")[0] for each in of_chains}
    errors = {name: goal for name, goal in job.errors.items() if name.casefold() in of_chains}
    # The error of ln Z depends on how well the network trains, but is never below 1 / n.
    for_log_z = (1 / goal for name, goal in job.errors.items() if name.casefold() == "log_z")
    if samples := max([_independent_samples(job, errors), *for_log_z]):
        require_possible(samples, _seconds_to_draw(job, samples), "at least")


def _independent_samples(job: Job, errors: Errors) -> float:
    """How many reach the errors, by the variance that the model's own chain finds. 0 if it finds none."""
    if not errors or not (default := job.model.lattice.defaults().get("chain")):
        return 0
    tables = {
        "sampler": Choice.read(default, "the lattice's defaults"),
        "train": Train(),
        "estimate": Estimate(),
    }
    recipe = job.requested.model_copy(update=tables, deep=True)
    chain = Untrained(recipe, errors, job.inputs, job.device, priority=4)
    while not (chain.sound or chain.refusal) and chain.spent + chain.allowance < CHAIN_SECONDS:
        chain.look()
    return independent_samples_needed([chain])


def _seconds_to_draw(job: Job, samples: float) -> float:
    """A network draws as fast before its training as after it."""
    n, seconds = FEWEST_TIMED, 0.0
    # Untrained, it may draw what has no finite weight.
    with suppress(RunError):
        while n <= MOST_TIMED:
            with timing_the_compiler() as compiling:
                each = run_trial(job.model, n, 0, job.device, job.recipe.sample.configurations).sample_seconds
            seconds = min(seconds or float("inf"), samples * each / job.processes.size)
            if seconds < LONG_SECONDS or (n > FEWEST_TIMED and n * each - sum(compiling) > TIMING_SECONDS):
                break
            n *= GROWTH
    return seconds

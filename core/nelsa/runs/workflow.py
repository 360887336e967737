"""Takes the job of one run through its training, its draws and its remedies."""

from functools import partial

from nelsa.runs.choice import Unpromising, choose, watching
from nelsa.runs.goals import Pursuit
from nelsa.runs.job import Job
from nelsa.runs.remedies import ANOTHER_METHOD, choose_remedy, first_reason
from nelsa.runs.run import Run
from nelsa.runtime.progress import Observer


def finished(job: Job, observer: Observer, checkpoint: float) -> tuple[Run, Pursuit]:
    """Trains, draws and applies remedies, until the result stands or nothing is left to try."""
    leader, destination = job.processes.on_leader, job.destination
    while True:
        try:
            done = trained(job, watching(job, observer), checkpoint)
        except Unpromising as cause:
            job.adopt(leader(partial(choose, job, observer, str(cause))))
            continue
        done.draw_as_planned(destination, job.processes, observer, checkpoint)
        pursuit = done.pursue(job.errors, destination, job.processes, observer, checkpoint, planned=True)
        remedy = leader(partial(choose_remedy, job, done))
        if remedy == ANOTHER_METHOD:
            decision = leader(lambda: choose(job, observer, first_reason(done)))  # noqa: B023
            if decision is None:
                return done, pursuit
            job.adopt(decision, replacing=True)
        elif remedy:
            job.apply(remedy, done)
        else:
            return done, pursuit


def trained(job: Job, observer: Observer, checkpoint: float) -> Run:
    job.train(observer, checkpoint)
    job.destination.wait_until_visible()
    done = Run(job.destination.working_name, str(job.device))
    done.model = job.model
    return done

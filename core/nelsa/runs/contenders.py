"""A method in a race of trials: what its trials have shown, and whether another is worth its time."""

import math
import time
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import torch

from nelsa.interfaces.lattice import Target
from nelsa.interfaces.resumable import Resumable
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe
from nelsa.runs.goals import Errors, shortfall
from nelsa.runs.job import Decision, Trained
from nelsa.runs.trials import Trial, run_trial
from nelsa.runtime import interrupts
from nelsa.runtime.errors import InputError, RunError
from nelsa.runtime.jit import timing_the_compiler
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.streams import stream_seed
from nelsa.sampling.batches import USUAL_POPULATIONS, least_seconds
from nelsa.sampling.chains import SECONDS_OF_A_DRAWN_SPIN
from nelsa.sampling.populations import PopulationSampler
from nelsa.statistics.weights import independent_samples
from nelsa.training.course import Course

FIRST_ALLOWANCE = 0.25
# A trial draws this many times as much as the one before it, or trains so much longer.
GROWTH = 4
MOST_SAMPLES = 2**22
# A method stays in the race while it might take less than this share of the best one's time.
WORTHWHILE = 0.7
# A network's first training only times a step. Fewer steps than the second number teach it too little.
TIMING_STEPS, FEWEST_STEPS = 24, 60
# Training that may be in vain takes at most this share of the best other method's time.
TRAINING_AT_RISK = 0.35


class Contender(ABC):
    """`recipe` names the sampler. A `priority` of 2 gets trials that are twice as long as the others'."""

    def __init__(
        self, recipe: Recipe, errors: Errors, inputs: Inputs, device: torch.device, priority: float = 1
    ) -> None:
        assert recipe.sampler is not None
        self.name, self.given, self.inputs, self.device = recipe.sampler.name, recipe, inputs, device
        self.errors, self.priority = errors, priority
        #: The time that its next trial may take, and that all have taken, without compilation.
        self.allowance, self.spent = FIRST_ALLOWANCE * priority, 0.0
        #: The latest trial, with the filled-in recipe that it ran.
        self.trial: Trial | None = None
        self.recipe = recipe
        #: The time that the run would still take: if a trial has passed its checks, and at the least.
        self.forecast, self.bound = math.inf, 0.0
        #: Why it has left the race.
        self.refusal: str | None = None
        self._looks = 0

    @property
    def sound(self) -> bool:
        return self.forecast < math.inf

    @property
    def needed(self) -> float:
        """The samples that would reach the errors, by the latest trial."""
        assert self.trial is not None
        return self.trial.result.n * max(1, shortfall(self.trial.unchecked, self.errors))

    @abstractmethod
    def deserves_a_look(self, rivals: list[Contender]) -> bool: ...

    @abstractmethod
    def _try(self) -> None:
        """Runs a trial, and calls `_record`."""

    @abstractmethod
    def _plan_next(self) -> None:
        """After a trial that has finished."""

    def look(self) -> None:
        """One more trial. If compiling took a notable part of it, it does not count."""
        for final in (False, False, True):
            start, finished = time.perf_counter(), False
            with timing_the_compiler() as compiling:
                try:
                    with interrupts.limited_to(self.allowance):
                        self._try()
                    finished = True
                except interrupts.Overdue:
                    pass
                except (InputError, RunError) as error:
                    self.refusal, self.forecast = str(error), math.inf
                    return
            seconds = time.perf_counter() - start
            if final or sum(compiling) < seconds / 3:
                break
        self.spent += seconds
        if finished:
            self._plan_next()
        else:
            self.bound, self.allowance = max(self.bound, self.allowance), 2 * max(self.allowance, seconds / 2)

    def _draw(self, model: Model, n: int) -> Trial:
        self._looks += 1
        seed = stream_seed(self.given.seed or 0, "trial", self._looks)
        return run_trial(model, n, seed, self.device, self.given.sample.configurations)

    def _record(self, trial: Trial, recipe: Recipe) -> None:
        self.trial, self.recipe = trial, recipe
        seconds = trial.setup_seconds + trial.sample_seconds * self.needed
        passed = trial.result.verdict != "unreliable" and shortfall(trial.result, self.errors) < math.inf
        self.forecast = seconds if passed else math.inf
        self.bound = seconds if seconds < math.inf else 0.0

    @abstractmethod
    def decision(self, recipe: Recipe, reason: str) -> Decision:
        """In its favour, with what the run can take over from the trials."""


def best_forecast(contenders: list[Contender]) -> float:
    return min((each.forecast for each in contenders), default=math.inf)


def _first_size(model: Model, fewest: int) -> int:
    return int(np.clip(2**24 // model.lattice.space.work, fewest, 4096))


class Untrained(Contender):
    """A chain, a population, or any other sampler that draws at once. Each trial draws more."""

    _size = 0

    def deserves_a_look(self, rivals: list[Contender]) -> bool:
        best = best_forecast([self, *rivals])
        if best == math.inf:
            return True
        # Together, these trials take a second and a fifteenth of the time that the best method needs.
        left = 1 + best / 15 - sum(each.spent for each in (self, *rivals) if isinstance(each, Untrained))
        if self.allowance > max(left, FIRST_ALLOWANCE * (left > 0)):
            return False
        if not self.sound:
            return self.bound < WORTHWHILE * best
        # A short trial knows its own error only roughly, so a close race goes on.
        return bool(self.errors) and max(self.forecast, best_forecast(rivals)) < 2 * best

    @cached_property
    def model(self) -> Model:
        self.recipe = self.given.model_copy(deep=True)
        return assemble(self.recipe, self.device, self.inputs)[0]

    def decision(self, recipe: Recipe, reason: str) -> Decision:
        sampler = self.model.sampler
        return Decision(
            recipe, reason, prepared=sampler.snapshot() if isinstance(sampler, Resumable) else None
        )

    def _try(self) -> None:
        model = self.model
        self._size = self._size or _first_size(model, 1024)
        if isinstance(model.sampler, PopulationSampler):
            target = Target.of(model.lattice)
            self.bound = max(self.bound, least_seconds(model.sampler, target))
            if self.bound == math.inf:
                raise InputError("Too few of its families would survive.")
            if self.bound > self.allowance:
                raise interrupts.Overdue
            self._size = max(self._size, USUAL_POPULATIONS * model.sampler.samples_of_a_population(target))
        self._record(self._draw(model, self._size), self.recipe)

    def _plan_next(self) -> None:
        assert self.trial is not None
        self._size *= GROWTH
        # Thermalisation may grow with the draw too.
        expected = 2 * self.trial.setup_seconds + self._size * self.trial.sample_seconds
        self.allowance = max(1.5 * expected, FIRST_ALLOWANCE)
        if not self.sound:
            self.bound = max(self.bound, expected / 2)
        if self._size > MOST_SAMPLES:
            self.refusal = "It has had its longest trial."


class Network(Contender):
    """Each trial trains it afresh for longer. If it wins, the run keeps the latest one's weights."""

    _steps = TIMING_STEPS
    _step_seconds = 0.0
    _latest: Trained | None = None

    def deserves_a_look(self, rivals: list[Contender]) -> bool:
        best = best_forecast(rivals)
        if self.trial is None:
            return (
                self.allowance < best / 8 and self.allowance + self._least_seconds(rivals) < WORTHWHILE * best
            )
        drawing = self.trial.sample_seconds * independent_samples_needed(rivals)
        if self._steps < FEWEST_STEPS:
            # To begin with, training gets as much time as a perfect network would take to draw.
            seconds = min(max(drawing, 1), 0.9 * TRAINING_AT_RISK * best)
            self._steps = max(FEWEST_STEPS, int(seconds / self._step_seconds))
            self.allowance = 2 * self._steps * self._step_seconds + 1
        training = self._steps * self._step_seconds
        if self.sound:
            # Four times the training halves the variance of the log weights.
            later = self.forecast * float(self.trial.result.diagnostics["ess"] or 1) ** 0.5
            return training + later < min(self.forecast, best)
        return self.spent + training < TRAINING_AT_RISK * best + 1 and training + drawing < WORTHWHILE * best

    def _least_seconds(self, rivals: list[Contender]) -> float:
        """Training takes about as long as drawing, and no variable is drawn faster than a spin."""
        sizes = [
            each.model.lattice.space.size for each in rivals if isinstance(each, Untrained) and each.sound
        ]
        variables = max(sizes, default=0) * independent_samples_needed(rivals) * (self.device.type == "cpu")
        return 2 * SECONDS_OF_A_DRAWN_SPIN * variables / torch.get_num_threads()

    def _try(self) -> None:
        recipe = self.given.model_copy(deep=True)
        recipe.train.steps = self._steps
        model, gradient = assemble(recipe, self.device, self.inputs)
        course = Course(recipe, model, gradient, self.inputs, self.device, ProcessGroup())
        course.run(lambda _: interrupts.check())
        self._record(self._draw(model, _first_size(model, 512)), recipe)
        self._latest = Trained(dict(model.modules().state_dict()), course.history(), course.seconds)
        self._step_seconds = course.seconds / self._steps

    def _plan_next(self) -> None:
        if self._steps >= FEWEST_STEPS:
            self._steps *= GROWTH
        self.allowance = 2 * max(self._steps, FEWEST_STEPS) * self._step_seconds + 1

    def decision(self, recipe: Recipe, reason: str) -> Decision:
        return Decision(recipe, reason, self._latest)


def independent_samples_needed(contenders: list[Contender]) -> float:
    """How many would reach the errors, by the methods that have passed their checks. 0 if none has."""
    trials = ((each.needed, each.trial) for each in contenders if each.sound and each.trial)
    return min((independent_samples(n, trial.result.diagnostics) for n, trial in trials), default=0.0)

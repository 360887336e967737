"""The whole training of a recipe: one loop for each lattice of its growth."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from nelsa.interfaces.abilities import settled
from nelsa.interfaces.lattice import Target
from nelsa.interfaces.resumable import Snapshot
from nelsa.interfaces.training import GradientEstimator
from nelsa.recipes.assembly import Model, assemble
from nelsa.recipes.inputs import Inputs
from nelsa.recipes.recipe import Recipe, Train
from nelsa.runtime.process_group import ProcessGroup
from nelsa.runtime.progress import Observer
from nelsa.runtime.streams import stream_seed
from nelsa.training import growth
from nelsa.training.loop import History, Training

Save = Callable[[Snapshot], None]


@dataclass
class Course:
    """`recipe` has every default filled in, and `model` and `gradient` were assembled from it."""

    recipe: Recipe
    model: Model
    gradient: GradientEstimator | None
    inputs: Inputs
    device: torch.device
    processes: ProcessGroup
    #: After so many earlier rounds, it trains on the full lattice alone, for twice as long as the last.
    rounds: int = 0
    #: The time of the loops that are finished.
    earlier_seconds: float = 0.0

    def __post_init__(self) -> None:
        self._loop: Training | None = None

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + (self._loop.elapsed if self._loop else 0)

    def history(self) -> History:
        """Of the latest loop."""
        assert self._loop is not None
        return self._loop.history()

    def run(
        self,
        observer: Observer,
        save: Save = lambda _: None,
        every: float = math.inf,
        checkpoint: Snapshot | None = None,
    ) -> None:
        """`save` gets a checkpoint `every` so many seconds, from which a later call can continue."""
        stages, smaller = growth.stages(self.recipe, self.model.sampler)[-1 if self.rounds else 0 :], None
        for index in range((checkpoint or {}).get("stage", 0), len(stages)):
            stage, last = stages[index], index == len(stages) - 1
            model, gradient = (
                (self.model, self.gradient) if last else assemble(stage, self.device, self.inputs)
            )
            if smaller is not None:
                model.sampler.inherit(smaller.sampler)
            seed = stream_seed(self.recipe.seed or 0, "train", self.rounds, *([] if last else [index]))
            stage_state = {"stage": index, "state": {} if last else dict(model.modules().state_dict())}
            sampler, target, optimizer = model.sampler, Target.of(model.lattice), stage.train.optimizer
            with growth.freezing(settled(sampler) if index else []):
                self.earlier_seconds = self.seconds
                self._loop = loop = Training(
                    sampler, target, gradient, optimizer, model.strategies, seed, self.device, self.processes
                )
                if checkpoint:
                    loop.restore(checkpoint)
                    if not last:
                        model.modules().load_state_dict(checkpoint["state"])
                self._run_loop(loop, stage.train, stage_state, observer, save, every)
            smaller, checkpoint = model, None

    def _run_loop(
        self,
        loop: Training,
        settings: Train,
        stage_state: Snapshot,
        observer: Observer,
        save: Save,
        every: float,
    ) -> None:
        """`stage_state` goes into each checkpoint: the stage of growth, and its weights unless it is last."""

        def checkpoint() -> None:
            save(loop.snapshot() | stage_state)

        if self.rounds and not loop.done:
            checkpoint()
        steps = settings.steps and settings.steps * 2**self.rounds
        batch, rate = settings.batch or 0, settings.learning_rate or 0
        loop.run(steps, settings.seconds, batch, rate, observer, checkpoint, every)

"""One network for a range of a coupling."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from nelsa import Batch, Context, Density, InputError, Lattice, Sampler, Strategy, Target
from nelsa.toolkit import spelling, suggest
from nelsa_training.strategies.interpolated import Curriculum, Interpolated

Degree = Annotated[int, Field(ge=1, le=16, description="The degree of each weight's polynomial")]


class Range(Strategy):
    """Trains one network with a coupling as an input, drawn anew at each step.

    Name the coupling and its two ends, as in { name = "range", beta = [0.0, 1.0] }. The run can then be
    sampled at any value between them.
    """

    def __init__(
        self, lattice: Lattice, sampler: Density, *, degree: Degree = 5, **ends: tuple[float, float]
    ) -> None:
        super().__init__()
        for name in ends:
            if spelling(name, lattice.couplings) not in lattice.couplings:
                hint = suggest(name, lattice.couplings)
                raise InputError(f"'range' names the unknown coupling '{name}'. {hint}")
        if len(ends) != 1:
            raise InputError("'range' takes one coupling with its two ends, as in beta = [0.0, 1.0].")
        ((name, (self.low, self.high)),) = ends.items()
        self.coupling, self.degree, self.curriculum = spelling(name, lattice.couplings), degree, Curriculum()
        if not self.low < self.high:
            raise InputError(f"The range of {name} must rise, but it is [{self.low}, {self.high}].")
        for end in (self.low, self.high):
            lattice.check(lattice.couplings | {self.coupling: end})
        if self.coupling not in lattice.reweightable and not lattice.space.countable:
            raise InputError(f"This lattice cannot vary '{self.coupling}' in a run. Make one for each value.")

    def adjust_defaults(self, train: dict[str, Any], sample: dict[str, Any]) -> None:
        train.update(steps=5 * train["steps"], learning_rate=train["learning_rate"] / 2)

    def wrap(self, sampler: Sampler) -> Sampler:
        assert isinstance(sampler, Density)
        return Interpolated(sampler, lambda each: each.at[self.coupling], self.low, self.high, self.degree)

    def target(self, base: Target, context: Context) -> Target:
        value = self.low + (self.high - self.low) * self.curriculum.choose(context)
        return replace(base, at={**base.at, self.coupling: value})

    def update(self, batch: Batch, target: Target, context: Context) -> None:
        self.curriculum.learn(batch)

    def final_target(self, base: Target) -> Target:
        if not self.low <= base.at[self.coupling] <= self.high:
            raise InputError(
                f"{self.coupling} = {base.at[self.coupling]} is outside the network's range, {self.low} to "
                f"{self.high}. Choose a value within it, or train over a wider range."
            )
        return base

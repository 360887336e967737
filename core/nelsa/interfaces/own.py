"""What a recipe's own observables add to a lattice. They are kept beside it, so that it keeps its class."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from nelsa.statistics.jackknife import Means

#: This prefix keeps their means apart from the lattice's.
OWN_MEAN = "observables."


@dataclass
class Own:
    """The base class adds nothing."""

    #: The shape of each observable for one configuration.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    #: For each observable that only a draw can measure, the symmetries that multiply it by 1 or by -1.
    parities: dict[str, dict[str, int]] = field(default_factory=dict)

    def defines(self, name: str) -> bool:
        """Whether the result of this name is the user's."""
        return name in self.shapes

    def measure(self, x: Tensor, terms: Mapping[str, Tensor], storing: bool = False) -> dict[str, Tensor]:
        """The observables that may be evaluated here. Those are all of them, if they are for `storing`."""
        return {}

    def extend(self, derive: Callable[[Means], Means], means: Means, at: Mapping[str, float]) -> Means:
        """The lattice's results, which `derive` gives, and then these."""
        return derive(means)

    def changed_by(self, symmetry: str) -> set[str]:
        """The means that a symmetry may change, among those that only a draw can measure."""
        return {OWN_MEAN + name for name, known in self.parities.items() if known.get(symmetry) != 1}

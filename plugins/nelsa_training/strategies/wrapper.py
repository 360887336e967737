"""The base class of samplers that wrap one or more networks."""

from typing import Any, Self

from nelsa import Density


class Wrapper(Density):
    """Takes its defaults and flags from the network `like`. The networks that it wraps are its submodules."""

    def __init__(self, like: Density) -> None:
        super().__init__()
        self.concurrent, self.smallest_shared_batch = like.concurrent, like.smallest_shared_batch
        self.reparameterizable = like.reparameterizable
        self._defaults = like.defaults()

    def defaults(self) -> dict[str, Any]:
        return self._defaults

    def networks(self) -> list[Density]:
        return [child for child in self.children() if isinstance(child, Density)]

    def inherit(self, other: Self) -> None:
        for ours, theirs in zip(self.networks(), other.networks(), strict=False):
            if type(ours) is type(theirs):
                ours.inherit(theirs)

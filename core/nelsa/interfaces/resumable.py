"""What a checkpoint keeps, besides the tensors of modules."""

from typing import Any

#: Numbers, text, None, arrays and tensors, in lists and in dicts with text keys.
Snapshot = dict[str, Any]


class Resumable:
    #: The attributes that change as it works.
    remembered: tuple[str, ...] = ()

    def snapshot(self) -> Snapshot:
        return {name: getattr(self, name) for name in self.remembered}

    def restore(self, snapshot: Snapshot) -> None:
        for name in self.remembered:
            setattr(self, name, snapshot[name])

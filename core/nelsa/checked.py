"""A stored run's samples, with the evidence that they are checked against."""

import torch
from torch import Tensor

from nelsa.interfaces.estimator import Chunk, Probe, Reference
from nelsa.storage.reading import StoredEnsemble, named, reading

MOST_SELECTED = 4096


class CheckedEnsemble(StoredEnsemble):
    def unprobed(self) -> tuple[Tensor, Tensor] | None:
        return self.selection(MOST_SELECTED) if self.imported else None

    def reference(self) -> Reference | None:
        with reading(self.path) as file:
            if (group := file.get("reference")) is None:
                return None
            chains = Chunk(
                torch.from_numpy(group["log_q"][:]),
                named(group["terms"]),
                named(group.get("observables", {})),
            )
            return Reference(
                chains, torch.from_numpy(group["sampler_log_q"][:]) if "sampler_log_q" in group else None
            )

    def probes(self) -> list[Probe]:
        with reading(self.path) as file:
            return [
                Probe(
                    name,
                    named(group["terms"]),
                    *(torch.from_numpy(group[key][:]) for key in Probe._fields[2:]),
                )
                for name, group in file.get("probes", {}).items()
            ]

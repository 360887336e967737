"""What a run file says of itself: its recipe, its model, and how it was made."""

import copy
import json
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from nelsa.interfaces.lattice import Lattice
from nelsa.recipes.assembly import Model, build_model
from nelsa.recipes.inputs import PathName
from nelsa.recipes.settings import build, check_settings
from nelsa.runs.drawing import has_added_draws, unfinished_count
from nelsa.runtime.devices import choose_device
from nelsa.runtime.errors import InputError, spelling, suggest
from nelsa.runtime.streams import generator
from nelsa.storage.reading import load_state, read_choices, read_inputs, read_lattice, read_recipe, reading
from nelsa.storage.rows import present_rows
from nelsa.storage.writing import INSTANCES


class StoredRun:
    """The part of a `Run` that reads no samples."""

    def __init__(self, path: PathName, device: str = "auto") -> None:
        self.path, self.device = Path(path), choose_device(device)
        with reading(self.path) as file:
            self.recipe, self.lattice = read_recipe(file), read_lattice(file)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r}, lattice={self.recipe.lattice.name!r}, n={self.n})"

    @cached_property
    def model(self) -> Model:
        """The lattice, the trained sampler and the strategies, on this run's device."""
        return stored_model(self.path, self.device)

    @property
    def n(self) -> int:
        with reading(self.path) as file:
            return sum(map(len, present_rows(file["samples"]))) if "samples" in file else 0

    @property
    def finished(self) -> bool:
        """False while its training or a draw is under way, or after one was cut short."""
        with reading(self.path) as file:
            return "checkpoint" not in file and not unfinished_count(file)

    @property
    def at(self) -> dict[str, float]:
        """The couplings that the samples were drawn for."""
        with reading(self.path) as file:
            attributes = file["samples"].attrs if "samples" in file else {}
            return json.loads(attributes.get("at", json.dumps(self.lattice.couplings)))

    @property
    def seconds(self) -> dict[str, float]:
        with reading(self.path) as file:
            attributes = file["samples"].attrs if "samples" in file else {}
            check, sample = (float(attributes.get(name, 0)) for name in ("seconds_of_checks", "seconds"))
            return {"train": float(file["training"].attrs["seconds"]), "check": check, "sample": sample}

    def title(self, at: Mapping[str, float] | None = None) -> str:
        couplings = (f"{name} = {value:.10g}" for name, value in (at or self.at).items())
        shape = " x ".join(map(str, self.lattice.extents))
        return ", ".join([f"{self.recipe.lattice.name} {shape}", *couplings])

    def history(self) -> dict[str, np.ndarray]:
        """The `step`, `seconds`, `ess` and `mean_log_w` of each step of the latest round of training."""
        with reading(self.path) as file:
            return {name: column[:] for name, column in file["training"].items()}

    @property
    def method(self) -> str | None:
        """The name of its sampler. An import has none."""
        return self.recipe.sampler.name if self.recipe.sampler else None

    @property
    def has_added_draws(self) -> bool:
        with reading(self.path) as file:
            return has_added_draws(file)

    def choices(self) -> list[dict[str, str]]:
        """The `method` and the `reason` for each time that nelsa has chosen the sampler."""
        with reading(self.path) as file:
            return read_choices(file)

    def remedies(self) -> list[str]:
        """What `run` did for the result: "train" or "draw" for more of that, or a symmetry built in."""
        with reading(self.path) as file:
            return json.loads(file.attrs.get("remedies", "[]"))

    def same_model(self, lattice: Lattice) -> bool:
        """Whether `lattice` is this run's, up to the couplings that can be reweighted."""
        ours = self.lattice
        if type(ours) is not type(lattice) or ours.space.shape != lattice.space.shape:
            return False
        if getattr(ours.space, "values", None) != getattr(lattice.space, "values", None):
            return False
        fixed = ours.couplings.keys() - ours.reweightable
        x = ours.space.random(16, generator(0))
        theirs = copy.deepcopy(lattice).cpu().terms(x)
        if theirs.keys() != ours.terms(x).keys():
            return False
        same_terms = all(torch.allclose(term, theirs[name]) for name, term in ours.terms(x).items())
        return same_terms and all(ours.couplings[name] == lattice.couplings[name] for name in fixed)

    def couplings(self, changes: Mapping[str, float]) -> dict[str, float]:
        """This run's couplings with `changes`, which must be ones that the lattice can reweight."""
        at = self.at
        changes = {spelling(name, at): value for name, value in changes.items()}
        for name, value in changes.items():
            if name not in at:
                raise InputError(f"Unknown coupling '{name}'. {suggest(name, at)}")
            if name not in self.lattice.reweightable and value != at[name]:
                raise InputError(f"This lattice cannot reweight in '{name}'. Make a new run at that value.")
        check_settings("lattice", self.recipe.lattice, changes, "the couplings")
        at |= {name: float(value) for name, value in changes.items()}
        self.lattice.check(at)
        return at


def stored_model(path: Path, device: torch.device) -> Model:
    """The trained model of a run file, to draw from or to start training from."""
    with reading(path) as file:
        if "imported" in file.attrs:
            raise InputError(f"{path} holds imported samples, and no sampler. Name a run that nelsa trained.")
        if INSTANCES in file:
            raise InputError(f"{path} is a disorder average, and has no sampler. Name a run of one instance.")
        recipe = read_recipe(file)
        model = build_model(recipe, build("lattice", recipe.lattice, read_inputs(file))[0], device)
        load_state(file, model.modules())
    return model

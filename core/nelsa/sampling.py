"""Draws and measures in batches, so that memory does not grow with their number."""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nelsa.assembly import Model
from nelsa.errors import RunError
from nelsa.interfaces.lattice import Couplings, Lattice, Target
from nelsa.interfaces.sampler import Density, Draw
from nelsa.resources import generator, stream_seed
from nelsa.workers import Workers

MOST_WORKERS = 4
FEWEST_PROBED, MOST_PROBED = 256, 2048

Columns = dict[str, np.ndarray]


class Measured(NamedTuple):
    """One batch, keyed by paths within the run file's groups "samples" and "probes"."""

    samples: Columns
    probes: Columns


def batch_size(sites: int, device: torch.device) -> int:
    if device.type == "cpu":
        return min(2**14, max(2**20 // sites, min(128, 2**24 // sites), 1))
    return min(2**18, max(2**26 // sites, 1))


def stored_bytes(lattice: Lattice, n: int, configurations: bool) -> int:
    """The space that `n` samples take in a run file."""
    x = lattice.space.random(1, generator(0))
    terms = lattice.terms(x)
    columns = [*terms.values(), *lattice.measure(x, terms, lattice.couplings).values()]
    return n * (
        8 * (2 + sum(column.numel() for column in columns)) + configurations * lattice.space.pack(x).nbytes
    )


def draw_batches(
    model: Model, at: Couplings, n: int, seed: int, device: torch.device, configurations: bool
) -> Generator[Measured, None, None]:
    """Each batch has a random stream of its own, so the samples do not depend on the number of threads."""
    lattice, target, size = (
        model.lattice,
        model.final_target(at),
        batch_size(model.lattice.space.size, device),
    )

    @torch.no_grad()
    def measure(start: int) -> Measured:
        rng = generator(stream_seed(seed, start), device)
        draw = model.sampler.sample(min(size, n - start), target, rng)
        terms = lattice.terms(draw.x)
        columns = {
            "log_q": draw.log_density,
            "log_w": Target(lattice, at).log_weight(terms, draw.log_density),
        }
        if not columns["log_w"].isfinite().all():
            raise RunError("The sampler drew a configuration whose action or density is not finite.")
        columns |= {f"terms/{name}": value for name, value in terms.items()}
        columns |= {
            f"observables/{name}": value for name, value in lattice.measure(draw.x, terms, at).items()
        }
        samples = _arrays(columns) | (
            {"configurations": lattice.space.pack(draw.x)} if configurations else {}
        )
        probed = min(MOST_PROBED, max(FEWEST_PROBED, n // 100))
        return Measured(samples, _arrays(_probe(model, target, draw, probed)) if start == 0 else {})

    with Workers(device, MOST_WORKERS if model.sampler.concurrent else 1) as workers:
        yield from workers.map(measure, range(0, n, size))


def _probe(model: Model, target: Target, draw: Draw, count: int) -> dict[str, Tensor]:
    """What the sampler makes of the images of its draws under each symmetry."""
    if not isinstance(model.sampler, Density):
        return {}
    columns = {}
    for name, apply, _ in model.lattice.symmetries():
        images = apply(draw.x[:count])
        columns[f"{name}/source_log_q"] = draw.log_density[:count]
        columns[f"{name}/log_q"] = model.sampler.log_prob(images, target)
        columns |= {f"{name}/terms/{term}": value for term, value in model.lattice.terms(images).items()}
    return columns


def _arrays(columns: dict[str, Tensor]) -> Columns:
    return {name: value.double().cpu().numpy() for name, value in columns.items()}

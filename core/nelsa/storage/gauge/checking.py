"""Compares a file's links with the group, and with what the file says about them."""

from typing import Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from nelsa.interfaces.lattice import Lattice
from nelsa.runtime.errors import InputError
from nelsa.spaces.groups import SpecialUnitary
from nelsa.storage.gauge.payload import TOLERANCE, Payload, damaged

# Codes that add up in single precision are no closer.
LARGEST_GAP_OF_A_MEAN = 1e-5


@runtime_checkable
class Gauged(Protocol):
    """What these files need of a lattice."""

    space: SpecialUnitary

    @property
    def extents(self) -> tuple[int, ...]: ...

    def traces(self, x: Tensor) -> Tensor: ...


def gauged(lattice: Lattice) -> Gauged | None:
    return lattice if isinstance(lattice.space, SpecialUnitary) and isinstance(lattice, Gauged) else None


def means_of(x: Tensor, lattice: Gauged) -> dict[str, float]:
    link_trace = float(x[..., 0].diagonal(0, -2, -1).double().mean())
    return {"plaquette": float(lattice.traces(x[None]).mean()), "link trace": link_trace}


def verified(payload: Payload, lattice: Gauged) -> Tensor:
    """The file's configuration."""
    path, data = payload.path, payload.read()
    if payload.checksum and (found := payload.checksum[1](data, payload)) != payload.checksum[0]:
        raise damaged(path, f"states the checksum {payload.checksum[0]}, but its links have {found}")
    x = payload.encoding.decode(data, payload.extents)
    inside = ((x - lattice.space.canonical(x)).abs() <= TOLERANCE).flatten(-3).all(-1).numpy()
    if not inside.all():
        axis, *site = map(int, np.unravel_index(inside.argmin(), inside.shape))
        raise InputError(
            f"In {path}, {np.count_nonzero(~inside):,} of {inside.size:,} links are not in the group "
            f"SU({lattice.space.N}), such as the one along axis {axis} at the site {site}. Check that the "
            "file is intact and has the recipe's shape, and that its links carry no fermion phases."
        )
    means = means_of(x, lattice) if payload.means else {}
    for name, stated in payload.means.items():
        if not abs(means[name] - stated) <= LARGEST_GAP_OF_A_MEAN:
            raise damaged(path, f"states the {name} {stated:.10g}, but its links have {means[name]:.8g}")
    return x

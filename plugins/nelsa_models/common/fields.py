"""The base class of the scalar fields, with their magnetisation and their correlator."""

from typing import Any

import numpy as np
from torch import Tensor

from nelsa import Couplings, LocalField, Means, Named
from nelsa_models.common.correlators import correlation_length, effective_mass, slice_correlator


class VectorModel(LocalField):
    """A field whose order parameter is m = sum v / V."""

    def measure(self, x: Tensor, terms: Named, at: Couplings) -> Named:
        volume, v = self.geometry.volume, self.vectors(x)
        slices = v.view(self.extents[0], -1, *v.shape[1:]).sum(1).double()
        m = slices.sum(0) / volume
        return {
            "magnetization": m[0],
            "abs_magnetization": m.square().sum(0).sqrt(),
            "correlator": slice_correlator(slices) / volume,
        }

    def averaged(self, measured: Named, terms: Named, at: Couplings) -> Named:
        squared = measured["abs_magnetization"].square()
        named = ("magnetization", "abs_magnetization", "correlator")
        return {name: measured[name] for name in named} | {"m2": squared, "m4": squared.square()}

    def magnetic_observables(self, means: Means, beta: float = 1.0) -> Means:
        return {
            "magnetization": means["magnetization"],
            "abs_magnetization": means["abs_magnetization"],
            "magnetization_squared": means["m2"],
            "susceptibility": beta * self.geometry.volume * (means["m2"] - means["abs_magnetization"] ** 2),
            "binder": 1 - means["m4"] / (3 * means["m2"] ** 2),
        }

    def correlator_observables(self, correlator: np.ndarray) -> Means:
        period = self.extents[0]
        if period == 1:
            return {"correlator": correlator}
        length, mass = correlation_length(correlator, period), effective_mass(correlator, period)
        return {"correlation_length": length, "correlator": correlator, "effective_mass": mass}

    def defaults(self) -> dict[str, Any]:
        return {"sampler": "multiscale", "chain": "wolff"}

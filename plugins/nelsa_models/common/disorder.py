"""Quenched disorder. Each kind has its own random stream, so that adding one changes no other."""

from typing import NamedTuple

import numpy as np

from nelsa import Geometry

VACANCIES, FIELDS = 1, 2


def draw(distribution: str, shape: int | tuple[int, ...], seed: int | list[int]) -> np.ndarray:
    # This generator's stream is the same in every version of NumPy.
    normal = np.random.RandomState(seed).standard_normal(shape)
    return np.sign(normal) if distribution == "bimodal" else normal


class Disorder(NamedTuple):
    """The settings that several models share."""

    seed: int = 0
    dilution: float = 0.0
    diluted: str = "sites"
    field_distribution: str = "gaussian"

    def dilute(self, geometry: Geometry) -> tuple[Geometry, np.ndarray | None]:
        """The geometry, whose missing bonds have no strength, and the occupied sites if sites are diluted."""
        if not self.dilution:
            return geometry, None
        count = geometry.volume if self.diluted == "sites" else len(geometry.bonds)
        kept = np.random.RandomState([self.seed, VACANCIES]).random_sample(count) >= self.dilution
        if self.diluted == "bonds":
            return geometry.weighted(kept), None
        return geometry.weighted(kept[geometry.bonds].all(1)), kept

    def fields(self, volume: int, components: int) -> np.ndarray:
        return draw(self.field_distribution, (volume, components), [self.seed, FIELDS])

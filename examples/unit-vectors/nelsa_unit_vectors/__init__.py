"""Tells nelsa what this package offers. Keep torch out of this file, so that listing plugins stays fast."""

from nelsa import Component, hookimpl


@hookimpl
def nelsa_components() -> list[Component]:
    return [Component("lattice", "unit-vectors", "nelsa_unit_vectors.model:Magnet", "Heisenberg spins")]

"""Samplers."""

from nelsa import Component, hookimpl


@hookimpl
def nelsa_components() -> list[Component]:
    return [
        Component(
            "sampler",
            "multiscale",
            "nelsa_samplers.multiscale.sampler:Multiscale",
            "Draws coarse to fine with small local networks; the fast default",
        ),
    ]

"""Gradient estimators and training strategies."""

from nelsa import Component, hookimpl


@hookimpl
def nelsa_components() -> list[Component]:
    return [
        Component(
            "gradient",
            "reinforce",
            "nelsa_training.reinforce:Reinforce",
            "Score-function gradient from the sampler's own draws",
        ),
        Component("strategy", "anneal", "nelsa_training.anneal:Anneal", "Cools the target during training"),
    ]

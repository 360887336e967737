"""Estimators: from stored samples to means."""

from nelsa import Component, hookimpl


@hookimpl
def nelsa_components() -> list[Component]:
    return [
        Component(
            "estimator",
            "importance",
            "nelsa_estimators.importance:Importance",
            "Reweights by p/q; also gives ln Z",
        ),
        Component("estimator", "raw", "nelsa_estimators.raw:Raw", "Plain means, with no reweighting"),
    ]

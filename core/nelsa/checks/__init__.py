"""Finds weight that a run has missed, from symmetries and from independent reference chains."""

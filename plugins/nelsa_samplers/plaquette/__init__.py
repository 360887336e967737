"""Gauge fields, drawn in gauge-invariant variables."""

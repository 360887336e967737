"""Means, errors and verdicts from arrays. Nothing here knows a lattice or a file."""

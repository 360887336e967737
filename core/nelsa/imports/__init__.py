"""Ensembles from other programs."""

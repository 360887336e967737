"""Reads ensembles from other programs, and tests them against their declared model."""

"""Cluster updates of spins and scalar fields."""

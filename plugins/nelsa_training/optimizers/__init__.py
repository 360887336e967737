"""Optimisers: the default, and those of torch."""

"""Markov chains for discrete local models, compiled with numba."""

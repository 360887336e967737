"""Markov chains: updates of spins, fields and links, compiled with numba, and general ones in torch."""

"""Draws samples in batches, drives Markov chains, and gathers evidence for the checks."""

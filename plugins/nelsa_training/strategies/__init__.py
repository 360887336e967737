"""Strategies, which change what is trained, or towards which target."""

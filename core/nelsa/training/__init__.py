"""The training loop, and growth from smaller lattices."""

"""Finite-size scaling: from a scan over sizes to a critical coupling and its exponents."""

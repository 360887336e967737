"""How the samplers' kernels are compiled."""

from nelsa import compiled, inlined

__all__ = ["compiled", "inlined"]

"""The two-dimensional Wilson-Dirac operator."""

"""Processes, threads, devices, random streams, signals and errors. Nothing here knows a lattice."""

"""The files in which lattice QCD codes exchange SU(N) configurations: NERSC and ILDG."""

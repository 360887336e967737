"""Run files: plain HDF5, never left half written."""

"""Independent draws of SU(2) and SU(3) gauge fields in two dimensions."""

"""Kernels for the primitives, with one folder for each family of processors."""

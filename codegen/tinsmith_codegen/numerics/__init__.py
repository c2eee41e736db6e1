"""The reference kernels' arithmetic, evaluated at build time."""

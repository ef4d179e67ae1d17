"""The language that kernels are written in."""

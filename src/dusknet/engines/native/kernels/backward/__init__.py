"""Kernels that only the backward pass needs."""

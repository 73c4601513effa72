"""Graphs on PyTorch: for gradients, and for the GPU."""

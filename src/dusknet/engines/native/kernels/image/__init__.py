"""Kernels for the work around a network: resizing, augmentation and NMS."""

"""Winograd convolution: its transforms, tiling, cache blocking and loop nest."""

"""Data-parallel training on several devices or machines."""

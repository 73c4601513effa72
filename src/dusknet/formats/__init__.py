"""Darknet's files: bytes to plain objects and back."""

"""Labelled pictures, and what can be worked out from their labels."""

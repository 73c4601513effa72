"""What runs a graph. Engines know ops, never cfg sections."""

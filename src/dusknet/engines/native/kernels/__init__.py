"""The generators of machine code. A kernel is an immutable record of shapes whose `emit` writes its loops."""

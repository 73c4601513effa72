"""A network as a graph of a few primitive ops, which is all that the engines see."""

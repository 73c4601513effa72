"""From a graph to a plan: a kernel for each fused group of ops, and a buffer for each result."""

"""Training by Darknet's rules, on PyTorch."""

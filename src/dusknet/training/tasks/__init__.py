"""What a network is trained on: a detector's pictures, a classifier's, or text."""

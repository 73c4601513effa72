"""Loading a model and running it on pictures, streams and text."""

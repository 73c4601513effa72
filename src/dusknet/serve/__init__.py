"""The HTTP service behind `dusknet serve`. It needs the `serve` extra."""

"""Video in and out, through PyAV. Import this package late, since PyAV can hang OpenCV's windows."""

from dusknet.errors import needing

with needing("video"):
    import av  # noqa: F401

"""Darknet's cfg sections. Importing a module registers the layers that it defines."""

from dusknet.layers import (  # noqa: F401
    attention,
    connected,
    convolutional,
    detection,
    dropout,
    local,
    losses,
    normalization,
    pooling,
    recurrent,
    region,
    reorg,
    resampling,
    route,
    shortcut,
    simple,
    softmax,
    yolo,
)

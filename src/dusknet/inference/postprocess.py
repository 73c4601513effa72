"""From the heads' outputs to the boxes that count."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.native.nms import suppress
from dusknet.graph.ops import Array
from dusknet.layers.base import Builder
from dusknet.layers.decoder import Decoder, Rows
from dusknet.layers.head import Head
from dusknet.vision.fit import Fit, Size
from dusknet.vision.pictures import Pixels
from dusknet.vision.tiles import merge, tiles


class Candidates(NamedTuple):
    """A row for each box and class."""

    boxes: Array
    scores: Array
    classes: Array

    @classmethod
    def among(cls, rows: Rows, threshold: float) -> "Candidates":
        row, class_id = np.nonzero(rows.scores > threshold)
        return cls(rows.boxes[row], rows.scores[row, class_id], class_id)

    @classmethod
    def join(cls, parts: Iterable["Candidates"]) -> "Candidates":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def where(self, chosen: Array) -> "Candidates":
        return Candidates(*(part[chosen] for part in self))

    def suppressed(self, nms: float, exponent: float | None = None) -> "Candidates":
        """The survivors, best first. A limit of 0 keeps all."""
        return self.where(suppress(*self, nms, exponent) if nms else np.lexsort((self.classes, -self.scores)))


class Heads:
    def __init__(self, net: Builder) -> None:
        self.layers = heads = {index: layer for index, layer in enumerate(net.layers) if isinstance(layer, Head)}
        self.decoders = [Decoder(head, net.outputs[index].shape, net.input.shape) for index, head in heads.items()]
        self.nms_exponent = heads[max(heads)].nms_exponent if heads else None
        self.classes = max((head.classes for head in heads.values()), default=0)

    def rows(self, outputs: Sequence[Array], threshold: float, sample: int = 0) -> Rows:
        """Those that could score above the threshold, head after head."""
        parts = [decode(output[sample], threshold) for decode, output in zip(self.decoders, outputs, strict=True)]
        boxes, objectness, scores = zip(*parts, strict=True)
        widened = [
            s if s.shape[1] == self.classes else np.pad(s, ((0, 0), (0, self.classes - s.shape[1]))) for s in scores
        ]
        return Rows(np.concatenate(boxes), np.concatenate(objectness), np.concatenate(widened))

    def candidates(self, outputs: Sequence[Array], fit: Fit, threshold: float) -> Candidates:
        """Relative to the picture."""
        found = Candidates.among(self.rows(outputs, threshold), threshold)
        return found._replace(boxes=fit.to_picture(found.boxes))


def look_at_tiles(look: Callable[[Pixels], Candidates], pixels: Pixels, network: Size, nms: float) -> Candidates:
    picture, parts = (pixels.shape[1], pixels.shape[0]), []
    for tile in tiles(picture, network):
        found = look(pixels[tile.top : tile.bottom, tile.left : tile.right])
        whole = found.where(~tile.cuts(found.boxes, picture))
        parts.append(whole._replace(boxes=tile.to_picture(whole.boxes, picture)))
    found = Candidates.join(parts)
    if not nms:
        return found.suppressed(0)
    views = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    return found.where(merge(*found, views, nms))

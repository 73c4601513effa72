"""Post-processing: from the heads' outputs to scored boxes, NMS, and the merging of tiles."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from dusknet.engines.base import DeviceArray, Engine
from dusknet.engines.native.nms import suppress
from dusknet.graph.ops import Array
from dusknet.layers.base import Builder
from dusknet.layers.decoder import Decoder, Rows
from dusknet.layers.head import Head
from dusknet.vision.fit import Fit, Size
from dusknet.vision.pictures import Pixels
from dusknet.vision.tiles import merge, tiles


class Candidates(NamedTuple):
    """A row for each box and class that scores above the threshold."""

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

    def in_picture(self, fit: Fit) -> "Candidates":
        """With boxes relative to the picture, in place of the network's input."""
        return self._replace(boxes=fit.to_picture(self.boxes))

    def where(self, chosen: Array) -> "Candidates":
        return Candidates(*(part[chosen] for part in self))

    def after_nms(self, nms: float, exponent: float | None = None) -> "Candidates":
        """The survivors of NMS, best first. `nms=0` keeps all."""
        return self.where(suppress(*self, nms, exponent) if nms else np.lexsort((self.classes, -self.scores)))


class Heads:
    """A network's detection heads, which turn their outputs into candidates."""

    def __init__(self, net: Builder, engine: Engine) -> None:
        self.layers = heads = {index: layer for index, layer in enumerate(net.layers) if isinstance(layer, Head)}
        self.decoders = [Decoder(head, net.outputs[index].shape, net.input.shape) for index, head in heads.items()]
        self.nms_exponent = heads[max(heads)].nms_exponent if heads else None
        self._classes = max((head.classes for head in heads.values()), default=0)
        self._views, self._download = [engine.view(decoder.rows) for decoder in self.decoders], engine.download

    def rows(self, outputs: Sequence[Array], threshold: float, sample: int = 0) -> Rows:
        """The rows of one sample that could score above the threshold, head after head."""
        pairs = zip(self.decoders, outputs, strict=True)
        return self._join(decode(output[sample], threshold) for decode, output in pairs)

    def candidates(self, outputs: Sequence[Array], fit: Fit, threshold: float) -> Candidates:
        """The candidates of one picture, from outputs on the host."""
        return Candidates.among(self.rows(outputs, threshold), threshold).in_picture(fit)

    def batch_candidates(self, outputs: list[DeviceArray], fits: Sequence[Fit], threshold: float) -> list[Candidates]:
        """The candidates of each picture of a batch, from outputs that are still where the engine keeps them."""
        heads = zip(self.decoders, self._views, outputs, strict=True)
        selected = [decoder.select(view(output), threshold, self._download) for decoder, view, output in heads]
        sample, rows = np.concatenate([sample for sample, _ in selected]), self._join(rows for _, rows in selected)
        pictures = (Rows(*(column[sample == index] for column in rows)) for index in range(len(fits)))
        return [Candidates.among(own, threshold).in_picture(fit) for own, fit in zip(pictures, fits, strict=True)]

    def _join(self, parts: Iterable[Rows]) -> Rows:
        """A head with fewer classes than the others scores 0 for the rest."""
        boxes, objectness, scores = zip(*parts, strict=True)
        widened = [np.pad(s, ((0, 0), (0, spare))) if (spare := self._classes - s.shape[1]) else s for s in scores]
        return Rows(np.concatenate(boxes), np.concatenate(objectness), np.concatenate(widened))


def detect_in_tiles(detect: Callable[[Pixels], Candidates], pixels: Pixels, network: Size, nms: float) -> Candidates:
    """Runs `detect` on overlapping tiles of the network's size, and merges their boxes."""
    picture, parts = (pixels.shape[1], pixels.shape[0]), []
    for tile in tiles(picture, network):
        found = detect(pixels[tile.top : tile.bottom, tile.left : tile.right])
        whole = found.where(~tile.cuts(found.boxes, picture))
        parts.append(whole._replace(boxes=tile.to_picture(whole.boxes, picture)))
    found = Candidates.join(parts)
    if not nms:
        return found.after_nms(0)
    views = np.repeat(np.arange(len(parts)), [len(part.scores) for part in parts])
    return found.where(merge(*found, views, nms))

"""From pictures to the boxes that count, all on PyTorch's device. Only those boxes come back."""

from collections.abc import Sequence

import numpy as np
import torch

from dusknet.engines.torch.engine import TorchEngine
from dusknet.engines.torch.lowering import lower
from dusknet.engines.torch.resizer import resize
from dusknet.errors import NotFiniteError
from dusknet.graph.ops import Input
from dusknet.graph.tensor import Tensor, concat
from dusknet.inference.postprocess import Candidates, Heads
from dusknet.layers.base import Builder
from dusknet.layers.decoder import check_boxes, decode_densely
from dusknet.vision.fit import Fit
from dusknet.vision.pictures import Pixels


class DeviceFinder:
    def __init__(self, net: Builder, found: Heads, engine: TorchEngine) -> None:
        self._engine, heads, classes = engine, found.layers, found.classes
        network, _ = engine.function([net.outputs[index] for index in heads])
        boxes, gates, scores = [], [], []
        for index, head in heads.items():
            decoded = decode_densely(
                head, Tensor(Input(f"head{index}"), shape=net.outputs[index].shape), net.input.shape
            )
            boxes.append(decoded.boxes)
            gates.append(decoded.objectness if head.gated else decoded.objectness * 0 + 2)
            scores.append(decoded.scores.pad((0, classes - head.classes)))
        graph = [concat(parts, 1) for parts in (boxes, gates, scores)]
        decode = lower(graph, [f"head{index}" for index in heads], engine.device, torch.float32)

        def rows(x: torch.Tensor) -> list[torch.Tensor]:
            outputs = network(x)
            return [*decode(*outputs), torch.stack([y.isfinite().all() for y in outputs]).all()]

        self._rows = engine.replayed(rows)

    def __call__(self, pictures: Sequence[Pixels], fits: Sequence[Fit], threshold: float) -> list[Candidates]:
        """Relative to each picture."""
        with self._engine.settings():
            x = torch.cat([resize(*pair, self._engine.device) for pair in zip(pictures, fits, strict=True)])
            boxes, gates, scores, finite = self._rows(x)
            chosen = ((scores > threshold) & (gates > threshold)).nonzero()
            sample, row, class_id = chosen.T
            values = torch.column_stack([boxes[sample, row], scores[sample, row, class_id]]).cpu().numpy()
            if not finite:
                raise NotFiniteError("output")
        samples, _, classes = chosen.cpu().numpy().T
        check_boxes(values)
        found = Candidates(values[:, :4], values[:, 4], classes)
        parts = (found.where(np.flatnonzero(samples == index)) for index in range(len(fits)))
        return [part._replace(boxes=fit.to_picture(part.boxes)) for part, fit in zip(parts, fits, strict=True)]

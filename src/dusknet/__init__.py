"""Darknet, rebuilt in Python.

model = dusknet.load("yolov4-tiny.cfg", "yolov4-tiny.weights", names="coco.names")
print(model.detect("street.jpg"))
"""

import importlib
from typing import TYPE_CHECKING, Any

from dusknet.errors import DusknetError, DusknetWarning

if TYPE_CHECKING:
    from dusknet.evaluation.scoring import Scores, evaluate
    from dusknet.inference.model import Model, load
    from dusknet.inference.prelabels import LabelWriter
    from dusknet.inference.streaming import Frame
    from dusknet.inference.table import CsvWriter
    from dusknet.training.run import Run, train
    from dusknet.vision.detections import Detections

__all__ = [
    "CsvWriter",
    "Detections",
    "DusknetError",
    "DusknetWarning",
    "Frame",
    "LabelWriter",
    "Model",
    "Run",
    "Scores",
    "evaluate",
    "load",
    "train",
]
__version__ = "0.1.0"
_MODULES = {
    "CsvWriter": "inference.table",
    "LabelWriter": "inference.prelabels",
    "Run": "training.run",
    "train": "training.run",
    "Scores": "evaluation.scoring",
    "evaluate": "evaluation.scoring",
}


def __getattr__(name: str) -> Any:
    """Imports a public name on its first use, so that `import dusknet` does not load NumPy, Pillow or LLVM."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"dusknet.{_MODULES.get(name, 'inference.model')}"), name)

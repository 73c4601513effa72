"""The protocol of DeepStack and CodeProject.AI, as Frigate, Home Assistant and Blue Iris rely on it."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import BaseModel, Field

from dusknet.serve.schemas import Options
from dusknet.vision.detections import Detections

_FRIGATE_ROWS = 20
"""Frigate copies the boxes into an array of this many rows, and its detector crashes on one more."""

_COCO_CLASSES = 80
_COCO_SPELLINGS = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}
"""Darknet's coco.names spells six classes its own way. Frigate drops every box from the first unknown label on."""


class DeepStackOptions(Options):
    """DeepStack's options. Clients send others too, which are ignored."""

    min_confidence: float | None = Field(None, ge=0, le=1, description="The score to exceed")


class Prediction(BaseModel):
    """A box in the picture's pixels."""

    label: str
    confidence: float
    x_min: int
    y_min: int
    x_max: int
    y_max: int


class Predictions(BaseModel):
    """What was found. The best box comes first."""

    success: Literal[True]
    predictions: list[Prediction]
    count: int


class CustomModels(BaseModel):
    """The names of the detectors."""

    success: Literal[True]
    models: list[str]


def most_rows(fields: Mapping[str, str], options: DeepStackOptions) -> int | None:
    """How many boxes a client can take. Frigate is known by its form, which has api_key and no other option."""
    return _FRIGATE_ROWS if fields.keys() == {"api_key"} and options.min_confidence is None else None


def predictions_of(found: Detections) -> dict[str, Any]:
    """Detections in the form of `Predictions`."""
    spellings = _COCO_SPELLINGS if len(found.names) == _COCO_CLASSES else {}
    boxes, scores = found.xyxy.round().astype(int).tolist(), found.confidence.astype(float).round(6).tolist()
    predictions = [
        {"label": spellings.get(label, label), "confidence": score, "x_min": x0, "y_min": y0, "x_max": x1, "y_max": y1}
        for label, score, (x0, y0, x1, y1) in zip(found.labels, scores, boxes, strict=True)
    ]
    return {"success": True, "predictions": predictions, "count": len(predictions)}

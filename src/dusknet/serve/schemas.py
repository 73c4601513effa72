"""The options that requests may carry and the shapes of the answers. The OpenAPI description is made from them."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

Task = Literal["detect", "classify"]

LOWEST_THRESHOLD = 0.001
"""At 0, every cell gives a box for every class: tens of megabytes of JSON for one picture."""


class Options(BaseModel):
    """The options of an endpoint, from the query or the form. The base has none, and ignores any."""


class PictureOptions(Options):
    """The options that choose a model and decode the picture. A subclass adds keywords of the model's method."""

    model_config = ConfigDict(extra="forbid")

    model: str | None = Field(None, description="The name of a model; by default, the first that can do the task")
    exif: bool = Field(True, description="Turn the picture upright by its EXIF tag")

    def keywords(self) -> dict[str, Any]:
        """The fields that the subclass adds."""
        return self.model_dump(exclude=set(PictureOptions.model_fields))


class DetectOptions(PictureOptions):
    """The keywords of `Model.detect`. A field added here is parsed, described in OpenAPI and passed on."""

    # Only the server's own default can be a threshold for each class.
    threshold: Annotated[float, Field(ge=LOWEST_THRESHOLD, le=1)] | SkipJsonSchema[dict[str, float]] = Field(
        0.25, description="The score to exceed"
    )
    classes: str | None = Field(None, description="Report only these classes, as in person,car")
    nms: float = Field(0.45, ge=0, le=1, description="The overlap above which the worse box goes; 0 keeps all")
    agnostic_nms: bool = Field(False, description="A box also suppresses those of other classes")
    tile: bool = Field(False, description="Also look at overlapping tiles, for small objects in large pictures")


class ClassifyOptions(PictureOptions):
    """The keywords of `Model.classify`."""

    top: int = Field(5, ge=1, description="How many classes to give")


class RelativeCoordinates(BaseModel):
    """A box in shares of the picture's width and height. It may reach past the picture's edges."""

    center_x: float
    center_y: float
    width: float
    height: float


class Box(BaseModel):
    """A box in the picture's pixels, clipped to its edges."""

    left: float
    top: float
    right: float
    bottom: float


class Object(BaseModel):
    """A box with one class."""

    class_id: int
    name: str
    relative_coordinates: RelativeCoordinates
    confidence: float
    box: Box


class Detected(BaseModel):
    """A picture's entry in the JSON of `dusknet detect`. The best box comes first."""

    frame_id: int
    filename: str
    width: int
    height: int
    objects: list[Object]


class Class(BaseModel):
    """A class with its probability."""

    name: str
    confidence: float


class Classified(BaseModel):
    """A picture's likeliest classes. The best comes first."""

    filename: str
    classes: list[Class]


class ModelSummary(BaseModel):
    """A model that is being served."""

    name: str
    task: Task
    width: int
    height: int
    classes: list[str]


class Models(BaseModel):
    """The models that are being served."""

    models: list[ModelSummary]


class Health(BaseModel):
    """The server is running, with its models ready."""

    status: Literal["ok"]


class Failure(BaseModel):
    """The cause of a refusal. The keys are those that DeepStack's clients expect."""

    success: Literal[False]
    error: str

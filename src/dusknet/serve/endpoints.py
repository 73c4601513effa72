"""What the server answers. One table of endpoints gives both the routes and the OpenAPI description."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from importlib import resources
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import Request

from dusknet.errors import DusknetError, suggestion
from dusknet.inference.model import Model
from dusknet.inference.results import result_of, visible
from dusknet.inference.selection import Selection, class_ids
from dusknet.inference.streaming import Frame
from dusknet.serve import deepstack, schemas
from dusknet.serve.metrics import Metrics
from dusknet.serve.scheduler import Scheduler, task_of
from dusknet.serve.schemas import ClassifyOptions, DetectOptions, Options, PictureOptions, Task
from dusknet.serve.uploads import Upload, Uploads
from dusknet.vision.pictures import Pixels

Result = TypeVar("Result")
Json = dict[str, Any]


class Call(NamedTuple):
    """A request that has been admitted and read."""

    request: Request
    upload: Upload
    options: Any
    """An instance of its endpoint's `options`."""


class Service(NamedTuple):
    """The handlers of the endpoints. Each one's docstring is its summary in OpenAPI."""

    models: Mapping[str, Model]
    defaults: DetectOptions
    scheduler: Scheduler
    uploads: Uploads
    metrics: Metrics

    async def detect(self, call: Call) -> Json:
        """Find objects in a picture."""
        return await self._detect(call, call.options, lambda frame: result_of(frame, 1))

    async def classify(self, call: Call) -> Json:
        """Name the likeliest classes of a picture."""
        model, keywords = self._model(call.options.model, "classify"), call.options.keywords()
        best = await self._run(call, model, call.options, lambda x: self.scheduler.classify(model, x, keywords))
        classes = [{"name": name, "confidence": round(probability, 6)} for name, probability in best]
        return {"filename": call.upload.filename, "classes": classes}

    async def detect_as_deepstack(self, call: Call) -> Json:
        """Find objects in a picture, as DeepStack and CodeProject.AI do."""
        options = self.defaults.model_copy(update={"model": call.request.path_params.get("name")})
        if (threshold := call.options.min_confidence) is not None:
            options.threshold = max(threshold, schemas.LOWEST_THRESHOLD)
        rows = deepstack.most_rows(call.upload.fields, call.options)
        return await self._detect(call, options, lambda frame: deepstack.predictions_of(frame.detections[:rows]))

    async def list_as_deepstack(self, _: Call) -> Json:
        """List the detectors, as CodeProject.AI does."""
        return {"success": True, "models": self._names("detect")}

    async def list_models(self, _: Call) -> Json:
        """List the models, with their sizes and classes."""
        summaries = [
            {"name": name, "task": task_of(m), "width": m.size[0], "height": m.size[1], "classes": list(m.names)}
            for name, m in self.models.items()
        ]
        return {"models": summaries}

    async def health(self, _: Call) -> Json:
        """Check that the server is up. It answers at once, however long the queue is."""
        return {"status": "ok"}

    async def report_metrics(self, _: Call) -> bytes:
        """Get the metrics, in Prometheus's text format."""
        return self.metrics.exposition()

    async def page(self, _: Call) -> bytes:
        """Get a page on which to drop a picture and see its boxes."""
        return resources.files("dusknet.serve").joinpath("page.html").read_bytes()

    def _names(self, task: Task) -> list[str]:
        return [name for name, model in self.models.items() if task_of(model) == task]

    def _model(self, name: str | None, task: Task) -> Model:
        if not (names := self._names(task)):
            raise HTTPException(404, f"no model here can {task}; add one with --model")
        if name is not None and name not in names:
            hint = suggestion(name, names) or f"; there are {', '.join(names)}"
            raise HTTPException(404, f"there is no model {name} that can {task}{hint}")
        return self.models[name or names[0]]

    async def _detect(self, call: Call, options: DetectOptions, shape: Callable[[Frame], Json]) -> Json:
        model = self._model(options.model, "detect")
        keywords = options.keywords()
        if isinstance(options.threshold, dict):  # the file may have the classes of other models too
            keywords["threshold"] = {name: score for name, score in options.threshold.items() if name in model.names}
        try:
            class_ids(options.classes, model.names)
        except DusknetError as error:
            raise HTTPException(400, str(error)) from None

        def work(pixels: Pixels) -> Json:
            found = self.scheduler.detect(model, pixels, keywords)
            return shape(Frame(call.upload.filename, pixels, visible(found)))

        return await self._run(call, model, options, work)

    async def _run(self, call: Call, model: Model, options: PictureOptions, work: Callable[[Pixels], Result]) -> Result:
        """Decodes the picture and works on it, both in one of the scheduler's threads."""

        def decode_and_work() -> Result:
            return work(self.uploads.decode(call.upload.picture, alpha=model.channels == 4, exif=options.exif))

        # The body has been read, so the next message can only say that the client has hung up.
        hang_up = asyncio.ensure_future(call.request.receive())
        try:
            return await self.scheduler.run(decode_and_work, hang_up.done)
        finally:
            hang_up.cancel()


def check_defaults(defaults: DetectOptions, models: Mapping[str, Model]) -> None:
    """Refuses a threshold for a class that no detector has, and a choice of classes that any detector lacks."""
    detectors = [model for model in models.values() if task_of(model) == "detect"]
    Selection([name for model in detectors for name in model.names], defaults.threshold, defaults.nms)
    for model in detectors:
        class_ids(defaults.classes, model.names)


class Endpoint(NamedTuple):
    """A method and a path, with what they take and give."""

    method: str
    path: str
    handler: Callable[[Service, Call], Awaitable[Json | bytes]]
    answer: type[BaseModel] | str
    """The schema of a JSON answer, or else the answer's media type."""
    options: type[Options] = Options
    is_public: bool = False
    """Whether it needs no key."""

    @property
    def takes_picture(self) -> bool:
        return self.options is not Options


_DEEPSTACK = (Service.detect_as_deepstack, deepstack.Predictions, deepstack.DeepStackOptions)
ENDPOINTS = (
    Endpoint("POST", "/detect", Service.detect, schemas.Detected, DetectOptions),
    Endpoint("POST", "/classify", Service.classify, schemas.Classified, ClassifyOptions),
    Endpoint("POST", "/v1/vision/detection", *_DEEPSTACK),
    Endpoint("POST", "/v1/vision/custom/list", Service.list_as_deepstack, deepstack.CustomModels),
    Endpoint("POST", "/v1/vision/custom/{name}", *_DEEPSTACK),
    Endpoint("GET", "/models", Service.list_models, schemas.Models),
    Endpoint("GET", "/metrics", Service.report_metrics, "text/plain; version=0.0.4"),
    Endpoint("GET", "/health", Service.health, schemas.Health, is_public=True),
    Endpoint("GET", "/", Service.page, "text/html", is_public=True),
)

"""Runs requests on the models: a lone one on every core, several on a core each, and in batches on a GPU."""

import asyncio
import io
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from PIL import ExifTags, Image
from starlette.exceptions import HTTPException

from dusknet.errors import DusknetError
from dusknet.inference.model import Model
from dusknet.serve.schemas import Task
from dusknet.vision.detections import Detections
from dusknet.vision.pictures import Pixels

Result = TypeVar("Result")

_RUNS_TO_RECORD = 3
"""A GPU records a batch size as a CUDA graph in this run of it."""


def overloaded() -> HTTPException:
    """The refusal of a request for which there is no room."""
    return HTTPException(503, "the server is overloaded; try again, or send fewer pictures", {"Retry-After": "1"})


def hung_up() -> HTTPException:
    """The end of a request whose client has gone. Only the metrics see its status, which is nginx's."""
    return HTTPException(499, "the client hung up")


def task_of(model: Model) -> Task:
    """What a model can be asked to do."""
    return "detect" if model.heads.decoders else "classify"


class _Waiting(NamedTuple):
    """A decoded picture that waits for a batch. Only pictures with the same model and keywords can share one."""

    call: tuple[Model, dict[str, Any]]
    pixels: Pixels
    future: Future[Detections]


class Scheduler:
    """A bounded queue before a pool of threads. Only the event loop's thread may call `check_room` and `run`."""

    def __init__(self, models: Collection[Model], queue: int) -> None:
        """Compiles everything that a request can need, and starts the threads."""
        self._models = models
        # While one batch runs, as many threads again decode the next.
        threads = max(model.threads if model.engine.batch == 1 else 2 * model.engine.batch for model in models)
        self.pending, self._capacity = 0, threads + queue
        self._pool = ThreadPoolExecutor(threads, "dusknet-serve", self._use_thread_contexts)
        self._lone = ThreadPoolExecutor(1, "dusknet-lone") if threads > 1 else self._pool
        self._device = ThreadPoolExecutor(1, "dusknet-device")
        self._waiting: dict[object, _Waiting] = {}
        for model in models:
            (self._lone if model.engine.batch == 1 else self._device).submit(_warm_up, model).result()
        # An executor starts a thread only when the others are busy.
        barrier = threading.Barrier(threads)
        list(self._pool.map(lambda _: barrier.wait(), range(threads)))

    def check_room(self) -> None:
        """Refuses a request if the queue is full."""
        if self.pending >= self._capacity:
            raise overloaded()

    async def run(self, work: Callable[[], Result], is_abandoned: Callable[[], bool]) -> Result:
        """Calls `work` in a thread when its turn comes, unless the client has given up by then."""

        def in_turn() -> Result:
            if is_abandoned():
                raise hung_up()
            return work()

        self.check_room()
        executor = self._pool if self.pending else self._lone
        self.pending += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(executor, in_turn)
        finally:
            self.pending -= 1

    def detect(self, model: Model, pixels: Pixels, keywords: dict[str, Any]) -> Detections:
        """`Model.detect`, for `work` to call. On an engine that takes batches, it joins the pictures that wait."""
        if model.engine.batch == 1:
            return model.detect_batch([pixels], **keywords)[0]
        future: Future[Detections] = Future()
        self._waiting[future] = _Waiting((model, keywords), model.engine.prepare_picture(pixels), future)
        self._device.submit(self._run_batch)
        return future.result()

    def classify(self, model: Model, pixels: Pixels, keywords: dict[str, Any]) -> list[tuple[str, float]]:
        """`Model.classify`, for `work` to call. PyTorch's settings are global, so only one thread ever runs it."""
        if model.engine.batch == 1:
            return model.classify(pixels, **keywords)
        return self._device.submit(model.classify, pixels, **keywords).result()

    def close(self) -> None:
        """Finishes the work that was accepted, and ends the threads."""
        for executor in (self._lone, self._pool, self._device):
            executor.shutdown()

    def _use_thread_contexts(self) -> None:
        for model in self._models:
            if model.engine.use_thread_context:
                model.engine.use_thread_context()

    def _run_batch(self) -> None:
        """Runs the oldest picture, and those that can share its batch. It never waits for more to come."""
        if not (waiting := list(self._waiting.copy().values())):
            return
        model, keywords = call = waiting[0].call
        batch = [item for item in waiting if item.call == call][: model.engine.batch]
        for item in batch:
            del self._waiting[item.future]
        try:
            results = model.detect_batch([item.pixels for item in batch], **keywords)
        except Exception as error:
            for item in batch:
                item.future.set_exception(error)
        else:
            for item, found in zip(batch, results, strict=True):
                item.future.set_result(found)


def _warm_up(model: Model) -> None:
    """Runs each pixel layout, which has its own resize kernel, and each batch size, which has its own CUDA graph."""
    pictures = [_blank(kind, orientation) for kind in ("JPEG", "PNG") for orientation in (1, 3, 6, 8)]
    for picture in pictures:
        getattr(model, task_of(model))(picture)
    if model.runner.state:
        raise DusknetError(f"{model.architecture.path}: a recurrent network would mix up its clients' pictures")
    if task_of(model) == "detect" and model.settings.device != "cpu":
        for size in [*range(1, model.engine.batch + 1)] * _RUNS_TO_RECORD:
            model.detect_batch(pictures[:1] * size)


def _blank(kind: str, orientation: int) -> bytes:
    file, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.new("RGB", (64, 48)).save(file, kind, exif=exif)
    return file.getvalue()

"""`load`, and the Model that it gives."""

import functools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from dusknet.engines.base import DeviceArray, EngineName, Precision, Timing
from dusknet.engines.factory import create_engine
from dusknet.errors import DusknetError, warn
from dusknet.formats.addresses import is_address
from dusknet.formats.files import PathLike
from dusknet.formats.weights import read_weights
from dusknet.graph.ops import Array
from dusknet.inference.loading import Names, class_names, find_files
from dusknet.inference.postprocess import Candidates, Heads, detect_in_tiles
from dusknet.inference.runner import Runner
from dusknet.inference.selection import DEFAULT_THRESHOLD, Classes, Selection, Threshold
from dusknet.inference.streaming import Frame, Streamer
from dusknet.layers.architecture import Architecture
from dusknet.layers.detection import Detection
from dusknet.layers.parameters import Parameters, seeded, unpack
from dusknet.layers.softmax import Softmax
from dusknet.utils.cores import default_threads
from dusknet.vision.detections import Detections
from dusknet.vision.fit import Fit, Size
from dusknet.vision.origin import Origin
from dusknet.vision.pictures import Picture, Pixels, packed, view_picture, with_channels
from dusknet.vision.sources import Sources, Video, find_sources

if TYPE_CHECKING:
    from dusknet.export.onnx_file import Exported


class Settings(NamedTuple):
    """How a model runs. `load` describes each setting."""

    size: Size | None = None
    letterbox: bool | None = None
    engine: EngineName | None = None
    device: str = "cpu"
    precision: Precision = "exact"
    threads: int | None = None
    exif: bool = True


def load(
    cfg: PathLike | None = None,
    weights: PathLike | None = None,
    names: Names = None,
    *,
    size: Size | None = None,
    letterbox: bool | None = None,
    engine: EngineName | None = None,
    device: str = "cpu",
    precision: Precision = "exact",
    threads: int | None = None,
    exif: bool = True,
    encoding: str = "utf-8",
) -> "Model":
    """Loads a Darknet model for inference, from its files, by name, or from the folder of a training run.

    `cfg` and `names` default to the files of the same stem beside `weights`. `names` may be a .names
    file, a .data file or a list. `size` is (width, height); it and `letterbox` default to the cfg's.
    The engine is by default the native one on the CPU, and PyTorch on any other device. `precision="fast"`
    allows 16-bit arithmetic. `threads` defaults to the usable cores. `exif` turns pictures upright.
    """
    files = find_files(cfg, weights)
    architecture = Architecture(files.cfg)
    if files.weights is None:
        raise DusknetError(f"{files.cfg}: a model needs its weights too; give the .weights file")
    parameters = unpack(architecture.specs_at(size), read_weights(files.weights))
    labels = class_names(files.names if names is None else names, architecture.classes, encoding)
    return Model(architecture, parameters, labels, Settings(size, letterbox, engine, device, precision, threads, exif))


def seeded_model(cfg: PathLike, settings: Settings) -> "Model":
    """A model with stand-in weights, for timing."""
    architecture = Architecture(Path(cfg))
    names = class_names(None, architecture.classes)
    return Model(architecture, seeded(architecture.specs_at(settings.size)), names, settings)


class Model:
    """A network with its weights, ready to run. It may be shared by threads, forked and pickled."""

    def __init__(
        self, architecture: Architecture, parameters: Parameters, names: Sequence[str], settings: Settings
    ) -> None:
        engine = settings.engine or ("native" if settings.device == "cpu" else "torch")
        settings = settings._replace(engine=engine)
        self.architecture, self.parameters, self.names, self.settings = architecture, parameters, names, settings
        self._net = net = architecture.build(settings.size, stateful=True)
        _, self.channels, height, width = net.input.shape
        self.size = (width, height)
        self.letterbox = _letterboxes(architecture, settings.letterbox)
        self.threads = default_threads() if settings.threads is None else settings.threads
        self.engine = create_engine(engine, parameters, settings.device, settings.threads, settings.precision)
        self.runner, self.heads = Runner(net, self.engine), Heads(net, self.engine)
        self._outputs = architecture.choose(None)
        self.runner.compiled(self._outputs)
        # Detections hold their picture weakly. The latest calls' pictures live on here, for detect(imread(...)).draw().
        self._recent = deque[object](maxlen=4)

    def __repr__(self) -> str:
        size = f"{self.size[0]}x{self.size[1]}"
        return f"<Model {self.architecture.path.stem}: {size}, {len(self.names)} classes, {self.settings.engine}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.architecture, self.parameters, self.names, self.settings), (self.runner.state,)

    def __setstate__(self, state: tuple[dict[str, Array]]) -> None:
        (self.runner.state,) = state

    def forward(self, x: Array, layers: Sequence[int] | None = None, steps: int | None = None) -> list[Array]:
        """The outputs of `layers` for a float32 NCHW batch; by default, of every head or else the last layer.

        A recurrent network takes `steps` x batch rows, time-major, and keeps its state until `reset`.
        """
        x, chosen = self.as_input(x), self.architecture.choose(layers)
        steps = self.architecture.steps_for(len(x), steps) if self._net.states else 1
        return self.runner(x, chosen, steps) if chosen else []

    def as_input(self, x: Array) -> Array:
        """Checks the shape and the type of a batch for `forward`, and gives it as an NCHW array."""
        x, shape = np.asarray(x), self._net.input.shape[1:]
        if x.ndim == 2 and shape[1:] == (1, 1):
            x = x[..., None, None]
        if x.shape[1:] != shape or not len(x):
            raise DusknetError(f"the input's shape is {x.shape}, but the model takes (batch, {str(shape)[1:]}")
        if x.dtype.kind != "f":
            raise DusknetError(f"the input is {x.dtype}; give float32 values from 0 to 1")
        return x

    def reset(self) -> None:
        """Clears recurrent state."""
        self.runner.reset()

    def free_parameters(self) -> None:
        """Saves memory, since the engine has its own copy. The model then cannot be pickled, nor run other layers."""
        self.parameters.clear()

    @overload
    def detect(self, picture: Picture, threshold: Threshold = ..., nms: float = ..., **options: Any) -> Detections: ...

    @overload
    def detect(
        self, picture: list[Any] | tuple[Any, ...], threshold: Threshold = ..., nms: float = ..., **options: Any
    ) -> list[Detections]: ...

    def detect(  # type: ignore[misc]  # the overloads leave the keywords to this signature
        self,
        picture: Picture | list[Any] | tuple[Any, ...],
        threshold: Threshold = DEFAULT_THRESHOLD,
        nms: float = 0.45,
        *,
        classes: Classes = None,
        agnostic_nms: bool = False,
        bgr: bool = False,
        clip: bool = True,
        exif: bool | None = None,
        tile: bool = False,
    ) -> Detections | list[Detections]:
        """The boxes that score above `threshold` in a picture, at a picture's address, or in each picture of a list.

        `threshold` may map class names to their own. `classes` are the names or ids to report. `nms` is the overlap
        above which the worse box of a class goes, or of any class with `agnostic_nms`; 0 keeps all.
        `tile` also looks at overlapping tiles, for small objects in large pictures.
        """
        selection, reading = self.selection(threshold, nms, classes, agnostic_nms), self._reading(bgr, exif)
        pictures = picture if isinstance(picture, list | tuple) else [picture]
        found, size = list[Detections](), 1 if self._net.states else self.engine.batch
        for start in range(0, len(pictures), size):
            batch = list(map(_downloaded, pictures[start : start + size]))
            views = [self._view(each, bgr, exif) for each in batch]
            results = self._detect(views, selection, clip, tile)
            for each, pixels, result in zip(batch, views, results, strict=True):
                result.origin = Origin(each, (pixels, result.relative), **reading)
            found += results
        self._recent.append(picture)
        return found if pictures is picture else found[0]

    def detect_batch(
        self,
        pictures: Sequence[Picture],
        threshold: Threshold = DEFAULT_THRESHOLD,
        nms: float = 0.45,
        *,
        classes: Classes = None,
        agnostic_nms: bool = False,
        tile: bool = False,
    ) -> list[Detections]:
        """`detect` for 1 to `engine.batch` pictures, in one run of the network. No picture is remembered."""
        selection = self.selection(threshold, nms, classes, agnostic_nms)
        return self._detect([self._view(picture, False, None) for picture in pictures], selection, True, tile)

    def stream(
        self,
        sources: Sources,
        threshold: Threshold = DEFAULT_THRESHOLD,
        nms: float = 0.45,
        *,
        classes: Classes = None,
        agnostic_nms: bool = False,
        bgr: bool = False,
        clip: bool = True,
        exif: bool | None = None,
        tile: bool = False,
        every: int = 1,
        track: bool = False,
        on_error: Callable[[DusknetError], object] | None = None,
    ) -> Iterator[Frame]:
        """Detects in each picture of a folder, glob, list file, video, camera or iterable.

        Pictures and videos come in order, and live sources are watched together. An iterable is read in another thread.
        An unreadable picture raises in its turn, or is handed to `on_error` and passed over.
        `every=5` takes every fifth frame of a video. `track` gives each object a `track_id`.
        """
        reported = self.selection(threshold, nms, classes, agnostic_nms)
        # The tracker sees every class, so that it follows an object through the frames that mistake it for another.
        selection = self.selection(threshold, nms, None, False) if track else reported
        if not isinstance(every, int) or every < 1:
            raise DusknetError(f"every is {every}; it must be a whole number, 1 or more")

        def detect(pictures: Sequence[Pixels]) -> list[Detections]:
            results = self._detect(pictures, selection, clip, tile)
            for pixels, result in zip(pictures, results, strict=True):
                result.origin = Origin(pixels)
            return results

        read = functools.partial(self._view, bgr=bgr, exif=exif)
        # A picture to each thread beats every thread on each picture, unless order matters to the network.
        start_thread = None if self._net.states else self.engine.use_thread_context
        batch = 1 if self._net.states or tile else self.engine.batch
        frames = Streamer(read, detect, self.threads, start_thread, batch, every).frames(sources, on_error)
        if not track:
            return frames
        from dusknet.inference.tracking import tracked

        return tracked(frames, reported, self.heads.nms_exponent)

    def selection(self, threshold: Threshold, nms: float, classes: Classes, agnostic_nms: bool) -> Selection:
        """Checks the options of `detect` that choose boxes against this model."""
        if not self.heads.decoders:
            raise DusknetError(f"{self.architecture.path}: this network has no detection head; use classify")
        return Selection(self.names, threshold, nms, classes, agnostic_nms)

    def classify(
        self, picture: Picture, top: int = 5, *, bgr: bool = False, exif: bool | None = None
    ) -> list[tuple[str, float]]:
        """The `top` classes with their probabilities. The short side is scaled to fit, and the centre cropped."""
        if top < 1:
            raise DusknetError(f"top is {top}; it must be 1 or more")
        probabilities = self.probabilities(picture, bgr=bgr, exif=exif)
        best = np.argsort(-probabilities, kind="stable")[:top]
        return [(self.names[index], float(probabilities[index])) for index in best]

    def probabilities(self, picture: Picture, *, bgr: bool = False, exif: bool | None = None) -> Array:
        """The probability of each class, which `classify` ranks."""
        if self.heads.decoders:
            raise DusknetError(f"{self.architecture.path}: this network is a detector; use detect")
        pixels = self._view(picture, bgr, exif)
        (output,) = self.run(pixels, self.fit(pixels))
        if output.size != len(self.names):
            raise DusknetError(f"{self.architecture.path}: the output is a map, not classes; use forward")
        last = self.architecture.layers[self._outputs[0]]
        return last.absolute(output) if isinstance(last, Softmax) else output.ravel()

    def read(self, picture: Picture, *, bgr: bool = False, exif: bool | None = None) -> Pixels:
        """A picture's pixels, decoded and turned upright as `detect` sees them, so that its boxes refer to them."""
        return packed(self._view(picture, bgr, exif))

    def fit(self, pixels: Pixels) -> Fit:
        """How this model lays a picture onto its input."""
        lay = Fit.cover if not self.heads.decoders else Fit.letterbox if self.letterbox else Fit.stretch
        return lay((pixels.shape[1], pixels.shape[0]), self.size)

    def run(self, pixels: Pixels, fit: Fit, threshold: float | None = None) -> list[Array]:
        """What `forward` gives for one picture; but cells whose objectness does not pass `threshold` may be zeros."""
        return self.runner(self._preprocess([pixels], [fit]), self._outputs, 1, threshold)

    def export(self, path: PathLike, **options: Any) -> "Exported":
        """Writes the model as a checked ONNX file.

        The options are the command's: `layout`, `raw`, `batch`, `half`, `int8`, `threshold` and `nms`.
        """
        from dusknet.export.onnx_file import export

        return export(self, path, **options)

    def profile(self, layers: Sequence[int] | None = None) -> list[Timing]:
        """The time of each stage, in one run. Only the native engine has a profile."""
        return self.runner.profile(self.architecture.choose(layers))

    def _reading(self, bgr: bool, exif: bool | None) -> dict[str, bool]:
        """The keywords of `view_picture` for this model."""
        return {"alpha": self.channels == 4, "bgr": bgr, "exif": self.settings.exif if exif is None else exif}

    def _view(self, picture: Picture, bgr: bool, exif: bool | None) -> Pixels:
        return self.engine.prepare_picture(view_picture(picture, **self._reading(bgr, exif)))

    def _detect(self, pictures: Sequence[Pixels], selection: Selection, clip: bool, tile: bool) -> list[Detections]:
        def detect(*parts: Pixels) -> list[Candidates]:
            fits = list(map(self.fit, parts))
            outputs = self.runner.on_device(self._preprocess(parts, fits), self._outputs, 1, selection.lowest)
            found = self.heads.batch_candidates(outputs, fits, selection.lowest)
            return [selection.apply(candidates, self.heads.nms_exponent) for candidates in found]

        def in_tiles(pixels: Pixels) -> Candidates:
            merged = detect_in_tiles(lambda part: detect(part)[0], pixels, self.size, selection.nms)
            return selection.apply(merged, self.heads.nms_exponent) if selection.agnostic else merged

        if tile and self._net.states:
            raise DusknetError(f"{self.architecture.path}: a recurrent network cannot look at tiles")
        return [
            Detections(*found, self.names, (pixels.shape[1], pixels.shape[0]), clip)
            for pixels, found in zip(pictures, map(in_tiles, pictures) if tile else detect(*pictures), strict=True)
        ]

    def _preprocess(self, pictures: Sequence[Pixels], fits: Sequence[Fit]) -> DeviceArray:
        return self.engine.preprocess([with_channels(pixels, self.channels) for pixels in pictures], fits)


def _downloaded(picture: Picture) -> Picture:
    """The file at a picture's address. Any other picture stays as it is."""
    if not (isinstance(picture, str) and is_address(picture)):
        return picture
    from dusknet.vision.video.reader import VideoReader

    (video,) = find_sources(picture)
    assert isinstance(video, Video)
    with VideoReader(video) as reader:
        if reader.kind != "picture":
            raise DusknetError(f"{video}: this is a video; use stream")
        return reader.picture()


def _letterboxes(architecture: Architecture, wanted: bool | None) -> bool:
    letterbox = architecture.net.letter_box if wanted is None else wanted
    if letterbox and any(isinstance(head, Detection) for head in architecture.heads.values()):
        warn(f"{architecture.path}: Darknet cannot letterbox for a [detection] head, so pictures are stretched")
        return False
    return letterbox

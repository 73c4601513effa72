"""`dusknet.train`, and the run that it returns."""

import base64
import functools
import operator
import warnings
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Literal

from dusknet.data.discovery import open_dataset
from dusknet.engines.base import EngineName, Precision
from dusknet.errors import DusknetError, DusknetWarning, warn
from dusknet.evaluation.scoring import Scores, evaluate
from dusknet.formats.files import PathLike, replacing, user_path
from dusknet.inference.model import Model, load
from dusknet.layers.architecture import Size
from dusknet.training.options import Options, seconds_in

if TYPE_CHECKING:
    from dusknet.training.loop import Training
    from dusknet.training.records import Progress


class Run:
    """A training run that has ended or was stopped."""

    def __init__(self, training: "Training", data: Path, options: Options) -> None:
        folder, self._data, self._options = training.folder, data, options
        self.folder: Path = folder.path
        self.cfg: Path = training.cfg
        self.weights: Path = folder.last if training.state.best is None else folder.best
        """The weights that scored best; without a validation set, the latest."""
        self.score: float | None = training.state.best
        """The validation score of `weights`: a detector's mAP50, or a classifier's top-1 accuracy."""
        self.notes: list[str] = training.notes
        """What was chosen, and why."""
        self.is_finished: bool = training.state.iteration >= training.iterations
        self.report: Path | None = None
        """The page that shows the mistakes of `weights`, if the run finished with a score."""
        self._chart, self._device = folder.chart, str(training.device)
        self._names = list(training.task.names) or None

    def __repr__(self) -> str:
        return f"<Run {self.folder}{'' if self.score is None else f': score {self.score:.4f}'}>"

    def _repr_html_(self) -> str:
        from markupsafe import Markup

        html = Markup("<p>Run <code>{}</code>, with the weights <code>{}</code></p>").format(self.folder, self.weights)
        if self._chart.is_file():
            chart = base64.b64encode(self._chart.read_bytes()).decode()
            html += Markup('<img alt="The loss and the score" src="data:image/png;base64,{}">').format(chart)
        return str(html) + (self.scores._repr_html_() if self.report else "")

    @functools.cached_property
    def model(self) -> Model:
        """The model of `weights`, on the CPU."""
        return self._load("cpu")

    @functools.cached_property
    def scores(self) -> Scores:
        """Every figure of `model` on the validation pictures."""
        options, model = self._options, self.model if self._device == "cpu" else self._load(self._device)
        return evaluate(model, open_dataset(self._data, options.encoding, options.names, options.exif))

    def _load(self, device: str) -> Model:
        options = self._options
        return load(self.cfg, self.weights, self._names, device=device, threads=options.threads, exif=options.exif)

    def _write_report(self, path: Path) -> None:
        """Writes the page of `scores`. The weights are saved by now, so a failure is only a warning."""
        try:
            # The run has given the dataset's warnings already.
            with warnings.catch_warnings(action="ignore", category=DusknetWarning), replacing(path) as draft:
                draft.write_bytes(self.scores.page())
            self.report = path
        except DusknetError as error:
            warn(f"{path} is not written: {error}")


def train(
    data: PathLike,
    *,
    cfg: PathLike | None = None,
    model: PathLike | None = None,
    weights: PathLike | None = None,
    names: PathLike | None = None,
    epochs: int | None = None,
    time: str | float | timedelta | None = None,
    size: Size | None = None,
    backup: PathLike | None = None,
    resume: bool = False,
    clear: bool = False,
    overwrite: bool = False,
    seed: int | None = None,
    device: str | None = None,
    engine: EngineName | Literal["auto"] = "auto",
    precision: Precision = "exact",
    threads: int | None = None,
    exif: bool = True,
    encoding: str = "utf-8",
    on_start: Callable[["Training"], object] | None = None,
    progress: Callable[["Progress"], object] | None = None,
) -> Run:
    """Trains a model on a dataset. The keywords are the options of `dusknet train`.

    Without `cfg`, the recipe is chosen from the data. `time` is a text such as "10m", a timedelta, or seconds.
    `on_start` gets the checked run before it trains, with its `notes` and its `stop()`. `progress` gets the figures of
    each iteration.
    """
    started = monotonic()
    _check_choices(cfg, epochs, time, size)
    _check_numbers(epochs=(epochs, 1), threads=(threads, 1), seed=(seed, 0))
    cfg, weights, names, backup = (None if path is None else user_path(path) for path in (cfg, weights, names, backup))
    options = Options(
        weights,
        names,
        resume,
        clear,
        overwrite,
        backup,
        seed,
        device,
        engine,
        precision,
        threads,
        exif,
        encoding,
        model=model if model is None or isinstance(model, str) else user_path(model),
        size=size,
        epochs=epochs,
        deadline=None if time is None else started + seconds_in(time),
        split=True,
    )
    from dusknet.training.loop import Training  # PyTorch takes seconds to import, and they count towards `time`

    training = Training(user_path(data), cfg, options)
    if on_start:
        on_start(training)
    first = training.state.iteration
    for figures in training:
        if progress:
            progress(figures)
    run = Run(training, user_path(data), options)
    if run.is_finished and run.score is not None and training.state.iteration > first and training.group.is_leader:
        run._write_report(training.folder.report)
    return run


def _check_choices(cfg: object, epochs: object, time: object, size: object) -> None:
    if epochs is not None and time is not None:
        raise DusknetError("give --epochs or --time, not both")
    given = [name for name, value in (("epochs", epochs), ("time", time), ("size", size)) if value is not None]
    if cfg is not None and given:
        keys = "width and height" if given[0] == "size" else "max_batches"
        remedy = f"change its {keys}, or leave out --cfg"
        raise DusknetError(f"{cfg} is obeyed as it is, so --{given[0]} cannot apply; {remedy}")


def _check_numbers(**numbers: tuple[int | None, int]) -> None:
    """Each keyword has its value, and the least that it may be."""
    for name, (value, least) in numbers.items():
        if value is not None and not (hasattr(value, "__index__") and least <= operator.index(value) < 2**64):
            raise DusknetError(f"{name} is {value!r}; give a whole number, {least} or more")

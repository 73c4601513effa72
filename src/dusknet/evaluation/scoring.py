"""`evaluate`, which scores a model on any dataset, and the Scores that it gives."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from dusknet.data.annotated_sets import coco_annotations
from dusknet.data.data_file import DataFile
from dusknet.data.datasets import SPLITS, ClassifierSample, Dataset, DetectorSample
from dusknet.data.discovery import open_dataset
from dusknet.data.findings import Findings
from dusknet.data.pixel_boxes import to_samples
from dusknet.data.splits import with_saved_lists
from dusknet.errors import DusknetError, warn
from dusknet.evaluation.analysis import analyse_classifier, analyse_detector
from dusknet.evaluation.class_matching import are_numbers, by_name, match_classes
from dusknet.evaluation.classifier import ClassifierScores, score_classifier
from dusknet.evaluation.detector import NMS, DetectorScores, Track, score_detector
from dusknet.evaluation.mistakes import Diagnosis
from dusknet.formats.annotations import Annotation
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.outputs import writing
from dusknet.inference.model import Model, load


@dataclass(frozen=True, repr=False)
class Scores:
    """How well a model does on one split of a dataset."""

    report: dict[str, Any]
    """Every figure, as `dusknet eval --json` writes them."""
    samples: Sequence[DetectorSample] | Sequence[ClassifierSample]
    """The pictures that were scored, with their labels in the model's class ids."""
    counts: DetectorScores | ClassifierScores
    """What the figures come from: the confusion matrix, and a detector's precision-recall curves."""
    title: str
    """The names of the model and the dataset."""
    exif: bool
    """Whether the pictures were turned upright."""

    @property
    def split(self) -> str:
        return str(self.report["split"])

    @property
    def map50(self) -> float:
        """A detector's mean AP at an IoU of 0.5, as Darknet computes it."""
        return float(self._figure("map50"))

    @property
    def top1(self) -> float:
        """The share of the pictures for which a classifier's first answer is right."""
        return float(self._figure("top1"))

    @property
    def classes(self) -> list[dict[str, Any]]:
        """A row for each class: its `name` and `truths`, with `ap`, `tp`, `fp`, `fn` and more, or with `top1`."""
        return list(self.report["classes"])

    @property
    def thresholds(self) -> dict[str, float]:
        """A detector's threshold with the best F1 for each class that it found, as `detect` takes them."""
        return dict(self._figure("thresholds"))

    @property
    def mistakes(self) -> dict[str, dict[str, Any]]:
        """For each kind of mistake: its `count`, that by `classes`, and a detector's `map_gain` if it were mended."""
        return dict(self.report["mistakes"])

    @property
    def worst_pictures(self) -> list[dict[str, Any]]:
        """Each picture that has mistakes, worst first: its `path`, `mistakes` and `hits`."""
        return list(self.report["worst_pictures"])

    @property
    def suspects(self) -> list[dict[str, Any]]:
        """The confident mistakes that are more likely missing or wrong labels, surest first."""
        return list(self.report["suspects"])

    def page(self) -> bytes:
        """The HTML page of `dusknet eval --report`. The pictures that it shows are read again."""
        from dusknet.evaluation.report import render_page

        return render_page(self.report, self.title, self.exif).encode("utf-8", "replace")

    def save_report(self, path: PathLike) -> None:
        """Writes the HTML page, unless a file that is not dusknet's own is in the way."""
        page = self.page()
        with writing(user_path(path)) as draft:
            draft.write_bytes(page)

    def _figure(self, key: str) -> Any:
        if key not in self.report:
            raise AttributeError(f"these scores have no {key}, but {next(iter(self.report))}; see their report")
        return self.report[key]

    def _repr_html_(self) -> str:
        from dusknet.evaluation.report import render_table

        return render_table(self.report)

    def __repr__(self) -> str:
        key, value = next(iter(self.report.items()))
        return f"<Scores: {key} {value:.4f} on {len(self.samples)} pictures of {self.split}>"


def evaluate(
    model: Model | PathLike,
    data: PathLike | Dataset,
    *,
    split: Literal["train", "valid", "test"] | None = None,
    iou: float = 0.5,
    threshold: float = 0.25,
    nms: float | None = None,
    tile: bool = False,
    points: Literal[0, 11, 101] = 0,
    coco: bool = False,
    annotations: PathLike | None = None,
    top: int | None = None,
    encoding: str = "utf-8",
    progress: Callable[[int, int], object] | None = None,
) -> Scores:
    """Scores a model, or whatever `load` takes, on a dataset. The keywords are `dusknet eval`'s options.

    `split` is by default the first that exists of valid, test and, except in a .data file, train. Where the dataset
    has no valid split, the one that the model's run made of it counts. `progress` is called after each picture, with
    those done and their total.
    """
    if split not in (None, *SPLITS) or points not in (0, 11, 101) or not (0 <= iou <= 1 and 0 <= threshold <= 1):
        raise DusknetError("split is train, valid or test; points is 0, 11 or 101; iou and threshold run from 0 to 1")
    if top is not None and top < 1:
        raise DusknetError("top is a whole number, 1 or more")
    model = model if isinstance(model, Model) else load(model, encoding=encoding)
    whole = data if isinstance(data, Dataset) else open_dataset(data, encoding, exif=model.settings.exif)
    data = whole if "valid" in whole.splits else with_saved_lists(whole, model.architecture.path) or whole
    defaults = ("valid", "test") if isinstance(data, DataFile) else ("valid", "test", "train")
    chosen: str = split or next((each for each in defaults if each in data.splits), "valid")
    if chosen == "train" and not split:
        warn(
            f"{data.path} has no validation split, so all of it is scored; if the model learned from it, that flatters"
        )
    track = _tracker(progress) if progress else None
    about = f"{model.architecture.path.stem} on {data.path.absolute().name}", model.settings.exif

    if not model.architecture.heads:
        if coco or annotations:
            raise DusknetError(f"{model.architecture.path}: COCO's AP is for detectors, and this is a classifier")
        if tile or nms is not None:
            raise DusknetError(f"{model.architecture.path}: tiles and NMS are for detectors, and this is a classifier")
        own, ids, names = _classes(whole, model)
        listed = data.classifier_samples(chosen, own)
        known = [ClassifierSample(path, new) for path, old in listed if (new := ids[old]) is not None]
        if not known:
            raise DusknetError(f"{data.path}: no picture in {chosen} is of a class that the model has")
        answers = score_classifier(model, known, top or data.count("top") or 5, track)
        answers.names = names
        return Scores(answers.report() | {"split": chosen} | analyse_classifier(answers, known), known, answers, *about)

    stored: Mapping[Path, Annotation] = whole.annotations
    if annotations:
        names = _classes(whole, model)[2] if are_numbers(model.names) else model.names
        own, stored = coco_annotations(user_path(annotations), data.pictures(chosen), encoding)
        ids, found = match_classes(own, names, annotations), Findings(data.command("check"))
        labelled = to_samples(stored, own, model.settings.exif, found)
        found.raise_or_warn()
    else:
        own, ids, names = _classes(whole, model)
        labelled = data.detector_samples(chosen, len(own))
    samples, extra = _renumbered(labelled, ids), {}
    if coco or annotations:
        from dusknet.evaluation.coco import coco_truths, score_coco

        truths = coco_truths(labelled, stored, own, ids, model.settings.exif)
        extra["coco"] = score_coco(model, [sample.path for sample in samples], truths, track, nms, tile)
    diagnoses: list[Diagnosis] = []
    nms = NMS if nms is None else nms
    matches = score_detector(model, samples, iou, threshold, track, nms=nms, tile=tile, diagnoses=diagnoses)
    matches.names = names
    report: dict[str, Any] = matches.report(points) | {"split": chosen} | extra
    # `detect` looks thresholds up by the model's own names, where it has any.
    rows = zip(names if are_numbers(model.names) else model.names, report["classes"], strict=True)
    report["thresholds"] = {name: row["best_f1_threshold"] for name, row in rows if row["best_f1"]}
    return Scores(report | analyse_detector(matches, diagnoses, points), samples, matches, *about)


def _classes(data: Dataset, model: Model) -> tuple[Sequence[str], Sequence[int | None], Sequence[str]]:
    """The dataset's class names, the model's id for each, and the names to show for the model's classes."""
    count = len(model.names)
    if isinstance(data, DataFile):
        # In Darknet, a .data file names the classes of the model that it is used with, perhaps in other words.
        with suppress(DusknetError):
            own = data.names(count)
            if all(found in (None, class_id) for class_id, found in enumerate(by_name(own, model.names))):
                return own, range(count), model.names if are_numbers(own) else own
    own = data.names()
    if are_numbers(model.names) and not are_numbers(own) and None in by_name(own, model.names):
        return own, range(count), data.names(count, model.architecture.path)
    return own, match_classes(own, model.names, data.path), model.names


def _renumbered(samples: Sequence[DetectorSample], ids: Sequence[int | None]) -> list[DetectorSample]:
    """The samples with each class changed to its entry in `ids`, or left out."""
    table = np.array([-1 if class_id is None else class_id for class_id in ids], np.float32)

    def renumber(labels: Any) -> Any:
        changed = np.column_stack([table[labels[:, 0].astype(int)], labels[:, 1:]])
        return changed[changed[:, 0] >= 0]

    return [DetectorSample(sample.path, *map(renumber, sample[1:])) for sample in samples]


def _tracker(progress: Callable[[int, int], object]) -> Track:
    def track(items: Iterable[Any], total: int) -> Iterator[Any]:
        for done, item in enumerate(items, 1):
            yield item
            progress(done, total)

    return track

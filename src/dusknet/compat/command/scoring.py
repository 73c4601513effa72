"""detector map, valid and recall, and classifier valid."""

import json
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from dusknet.cli.terminal import printable
from dusknet.compat.command import lines
from dusknet.compat.command.arguments import Arguments
from dusknet.compat.command.outputs import set_aside
from dusknet.data.data_file import DataFile
from dusknet.engines.native.nms import suppress
from dusknet.errors import DusknetError
from dusknet.evaluation.classifier import ClassifierScores
from dusknet.evaluation.detector import RESULTS_LOWEST_SCORE, RESULTS_NMS, score_detector
from dusknet.formats.files import locate
from dusknet.formats.outputs import check_replaceable, writing
from dusknet.inference.model import Model
from dusknet.vision.boxes import overlap
from dusknet.vision.detections import Detections

_COCO_CATEGORY_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def _validation_key(files: DataFile) -> str:
    """The .data key of the list to score. As in Darknet, `train` stands in for a missing `valid`."""
    return "valid" if "valid" in files.options or "train" not in files.options else "train"


def mean_average_precision(arguments: Arguments, data: str, cfg: str, weights: str) -> None:
    model, files, start = arguments.model(data, cfg, weights), arguments.data_file(data), time.monotonic()
    iou, threshold, points = arguments.get("iou_thresh", 0.5), arguments.get("thresh", 0.25), arguments.get("points", 0)
    if points == 1:
        raise DusknetError("-points takes 0, 11 or 101")
    samples = files.detector_samples(_validation_key(files), len(model.names))
    print("\n calculation mAP (mean average precision)...")
    lines.print_heads(model)
    scores = score_detector(model, samples, iou, threshold, c_counts=True)
    report, (_, whole) = scores.report(points), scores.curves()
    print(f"\n detections_count = {len(whole.scores)}, unique_truth_count = {whole.truths}  ")
    for index, entry in enumerate(report["classes"]):
        counts = f"(TP = {entry['tp']}, FP = {entry['fp']})"
        print(f"class_id = {index}, name = {printable(entry['name'])}, ap = {100 * entry['ap']:2.2f}%   \t {counts} ")
    at, mean = f" for conf_thresh = {threshold:1.2f}, ", report[f"map{round(100 * iou)}"]
    print("\n" + at + "precision = {precision:1.2f}, recall = {recall:1.2f}, F1-score = {f1:1.2f} ".format(**report))
    print(
        at + "TP = {tp}, FP = {fp}, FN = {fn}, average IoU = {0:2.2f} % ".format(100 * report["average_iou"], **report)
    )
    method = f"{points} Recall-points" if points else "Area-Under-Curve for each unique Recall"
    print(f"\n IoU threshold = {100 * iou:2.0f} %, used {method} ")
    print(f" mean average precision (mAP@{iou:0.2f}) = {mean:f}, or {100 * mean:2.2f} % ")
    print(f"Total Detection Time: {int(time.monotonic() - start)} Seconds", file=sys.stderr)


def valid(arguments: Arguments, data: str, cfg: str, weights: str) -> None:
    model, files = arguments.model(data, cfg, weights), arguments.data_file(data)
    folder = locate(files.options["results"]) if "results" in files.options else Path("results")
    kind, pictures = (
        files.options["eval"].text if "eval" in files.options else "voc",
        files.pictures(_validation_key(files)),
    )
    if kind in ("imagenet", "bdd", "kitti"):
        raise files.options["eval"].error(f"eval={kind} is not supported; use voc or coco")
    if kind == "coco":
        paths = [folder / f"{arguments.get('out', 'coco_results')}.json"]
    else:
        paths = [folder / f"{arguments.get('out', 'comp4_det_test_')}{stem}.txt" for stem in _file_stems(model.names)]
    if not arguments["out"]:
        set_aside(*paths)
    for path in paths:
        check_replaceable(path)
    if kind == "coco":
        _write_coco(model, pictures, paths[0])
    else:
        _write_voc(model, pictures, paths)


def _file_stems(names: Sequence[str]) -> list[str]:
    """A distinct stem for each class, which every file system takes, even one that ignores case."""
    stems = [re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name) for name in names]
    counts = Counter(stem.casefold() for stem in stems)
    return [stem if counts[stem.casefold()] == 1 else f"{stem}_{index}" for index, stem in enumerate(stems)]


def _results(model: Model, pictures: list[Path]) -> Iterator[Detections]:
    """Each picture's detections for `detector valid`, whose NMS works in pixels: that changes DIoU's distances."""
    for frame in model.stream(pictures, RESULTS_LOWEST_SCORE, nms=0):
        found = frame.detections
        boxes = found.relative * np.array(found.size * 2, np.float32)
        yield found[suppress(boxes, found.confidence, found.class_id, RESULTS_NMS, model.heads.nms_exponent)]


def _write_coco(model: Model, pictures: list[Path], path: Path) -> None:
    """Writes COCO results. An image_id is a file name's leading digits, or the stem where digits would clash."""
    digits = [re.match(r"[0-9]+", picture.stem) for picture in pictures]
    numbers = [int(match[0]) for match in digits if match]
    ids = numbers if len(set(numbers)) == len(pictures) else [picture.stem for picture in pictures]
    categories = _COCO_CATEGORY_IDS if len(model.names) == len(_COCO_CATEGORY_IDS) else range(1, len(model.names) + 1)
    with writing(path) as draft, draft.open("w") as file:
        separator = "[\n"
        for image_id, found in zip(ids, _results(model, pictures), strict=True):
            for class_id, box, score in zip(
                found.class_id, found.xywh.astype(float).round(6).tolist(), found.confidence.tolist(), strict=True
            ):
                entry = {
                    "image_id": image_id,
                    "category_id": categories[class_id],
                    "bbox": box,
                    "score": round(score, 6),
                }
                file.write(separator + json.dumps(entry))
                separator = ",\n"
        file.write("[]\n" if separator == "[\n" else "\n]\n")


def _write_voc(model: Model, pictures: list[Path], paths: list[Path]) -> None:
    """Writes Pascal VOC results, a file for each class. Its pixels count from 1."""
    rows: list[list[str]] = [[] for _ in paths]
    for picture, found in zip(pictures, _results(model, pictures), strict=True):
        for class_id, score, box in zip(
            found.class_id, found.confidence, (found.xyxy + 1).clip(1, found.size * 2), strict=True
        ):
            rows[class_id].append(f"{picture.stem} {score:f} " + " ".join(f"{edge:f}" for edge in box) + "\n")
    for path, of_class in zip(paths, rows, strict=True):
        with writing(path) as draft:
            draft.write_text("".join(of_class), "utf-8", "surrogateescape")


def recall(arguments: Arguments, data: str, cfg: str, weights: str) -> None:
    model, files = arguments.model(data, cfg, weights), arguments.data_file(data)
    proposals, best = 0, np.zeros(0)
    for index, (path, labels, *_) in enumerate(files.detector_samples(_validation_key(files), len(model.names))):
        pixels = model.read(path)
        fit = model.fit(pixels)
        boxes, objectness, _ = model.heads.rows(model.run(pixels, fit), RESULTS_LOWEST_SCORE)
        boxes = fit.to_picture(boxes)[suppress(boxes, objectness[:, 0], np.zeros(len(boxes), int), 0.4)]
        proposals, best = proposals + len(boxes), np.append(best, overlap(labels[:, 1:], boxes).max(1, initial=0))
        correct, total = (best > 0.5).sum(), max(1, len(best))
        shares = f"IOU: {100 * best.sum() / total:.2f}%\tRecall:{100 * correct / total:.2f}%"
        print(
            f"{index:5d} {correct:5d} {len(best):5d}\tRPs/Img: {proposals / (index + 1):.2f}\t{shares}", file=sys.stderr
        )


def valid_classifier(arguments: Arguments, data: str, cfg: str, weights: str) -> None:
    model, files = arguments.model(data, cfg, weights), arguments.data_file(data)
    scores = ClassifierScores(model.names, files.count("top") or 1)
    for index, (path, class_id) in enumerate(files.classifier_samples(_validation_key(files), model.names)):
        scores.add(model.probabilities(path), class_id)
        print(f"{index}: top 1: {scores.top_1:f}, top {scores.top}: {scores.top_k:f}")

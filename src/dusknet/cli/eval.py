"""Score a detector or a classifier on a .data file's validation pictures."""

import functools
import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from dusknet.cli import options
from dusknet.cli.terminal import counted, say, show_table, with_progress
from dusknet.errors import DusknetError

if TYPE_CHECKING:
    from dusknet.data.datasets import Dataset
    from dusknet.inference.model import Model

_CURVES, _CONFUSION = "precision_recall.png", "confusion.png"
_track = functools.partial(with_progress, description="Scoring")


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=options.path, metavar="DATA", help="a .data file")
    add("--json", type=options.path, metavar="FILE", help="for every figure")
    add("--plots", type=options.path, metavar="DIR", help="for precision-recall curves and a confusion matrix")
    add("--iou", type=options.share, default=0.5, help="that a hit must exceed (default: 0.5)")
    add("--points", type=int, choices=[0, 11, 101], default=0, help="recalls to average; 0 takes the area (default)")
    add("--threshold", type=options.share, default=0.25, help="for the counts, not for mAP (default: 0.25)")
    add("--coco", action="store_true", help="also give COCO's AP, from the same labels")
    add("--annotations", type=options.path, metavar="FILE", help="give COCO's AP against this COCO JSON instead")
    add("--top", type=options.count, help="k for a classifier's top-k (default: DATA's top, or 5)")
    options.add_exif(parser)
    options.add_model(parser, letterbox=True)
    options.add_engine(parser)


def run(arguments: Namespace) -> None:
    from dusknet.data.discovery import open_dataset
    from dusknet.formats.outputs import check_replaceable, writing

    plots = [arguments.plots / name for name in (_CURVES, _CONFUSION)] if arguments.plots else []
    for path in filter(None, [arguments.json, *plots]):
        check_replaceable(path)
    data = open_dataset(arguments.data, arguments.encoding, arguments.names)
    arguments.names = getattr(data, "model_names", arguments.names)
    model = options.load_model(arguments)
    model.free_parameters()
    report = (_report_detector if model.architecture.heads else _report_classifier)(model, data, arguments)
    if arguments.plots:
        say(f"Plots: {arguments.plots}")
    if arguments.json:
        with writing(arguments.json) as draft:
            draft.write_text(json.dumps(report, indent=1) + "\n", "utf-8")
        say(f"Results: {arguments.json}")


def _report_detector(model: "Model", data: "Dataset", arguments: Namespace) -> dict[str, Any]:
    from dusknet.evaluation.detector import score_detector

    classes = len(model.names)
    if arguments.coco or arguments.annotations:
        from dusknet.evaluation import coco
    if arguments.plots:
        from dusknet.evaluation import plots
    if arguments.annotations:
        pictures = data.pictures("valid")
        truth = coco.from_json(arguments.annotations, pictures, model.names)
        samples = coco.to_labels(truth, pictures, arguments.exif)
    else:
        samples = data.detector_samples("valid", classes)
        pictures = [sample.path for sample in samples]
        truth = coco.from_labels(samples, classes, arguments.exif) if arguments.coco else {}

    scores = score_detector(model, samples, arguments.iou, arguments.threshold, _track)
    report = scores.report(arguments.points)
    rows = (
        (c["name"], c["truths"], f"{c['ap']:.4f}", c["tp"], c["fp"], c["fn"], f"{c['average_iou']:.3f}")
        for c in report["classes"]
    )
    show_table(["class", ">truths", ">AP", ">TP", ">FP", ">FN", ">IoU"], rows)
    say(
        "At threshold {threshold:g}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}, TP {tp}, FP {fp}, "
        "FN {fn}, IoU {average_iou:.3f}. The best F1 is {best_f1:.3f}, at {best_f1_threshold:.3f}.".format(**report)
    )
    percent = round(100 * arguments.iou)
    say(f"mAP{percent} {report[f'map{percent}']:.4f} on {counted(len(samples), 'picture')}")
    if (absent := report["classes_without_truths"]) and absent < classes:
        mean = report[f"map{percent}_with_truths"]
        say(
            f"As in Darknet, that mean counts {counted(absent, 'class')} without truths as 0. "
            f"Over the {counted(classes - absent, 'class')} with truths, it is {mean:.4f}."
        )
    if truth:
        report["coco"] = coco.score_coco(model, pictures, truth, _track)
        say("COCO: " + ", ".join(f"{name} {value:.4f}" for name, value in report["coco"].items() if value is not None))
    if arguments.plots:
        plots.plot_curves(scores, arguments.plots / _CURVES)
        plots.plot_confusion(scores.confused, model.names, arguments.plots / _CONFUSION)
    return report


def _report_classifier(model: "Model", data: "Dataset", arguments: Namespace) -> dict[str, Any]:
    from dusknet.evaluation.classifier import score_classifier

    if arguments.coco or arguments.annotations:
        raise DusknetError(f"{model.architecture.path}: COCO's AP is for detectors, and this is a classifier")
    if arguments.plots:
        from dusknet.evaluation.plots import plot_confusion
    top = arguments.top or data.count("top") or 5
    scores = score_classifier(model, data.classifier_samples("valid", model.names), top, _track)
    report = scores.report()
    show_table(
        ["class", ">pictures", ">top 1"], ((c["name"], c["truths"], f"{c['top1']:.4f}") for c in report["classes"])
    )
    say(f"top 1 {scores.top_1:.4f}, top {scores.top} {scores.top_k:.4f} on {counted(report['pictures'], 'picture')}")
    if arguments.plots:
        plot_confusion(scores.confused, model.names, arguments.plots / _CONFUSION)
    return report

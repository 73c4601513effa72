"""Score a detector or a classifier on a dataset."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from dusknet.cli import options
from dusknet.cli.terminal import counted, progress_bar, say, show_table
from dusknet.errors import DusknetError

_CURVES, _CONFUSION = "precision_recall.png", "confusion.png"
_KEYWORDS = ("split", "iou", "threshold", "nms", "tile", "points", "coco", "annotations", "top", "encoding")


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("--split", choices=["valid", "test", "train"], help="default: the first of these that DATA or the run has")
    add(
        "--report", type=options.path, metavar="FILE.html", help="for a page that shows the mistakes and suspect labels"
    )
    add(
        "--json",
        type=options.path,
        metavar="FILE",
        help="for every figure and mistake, and each class's best threshold",
    )
    add("--plots", type=options.path, metavar="DIR", help="for precision-recall curves and a confusion matrix")
    add("--iou", type=options.share, default=0.5, help="that a hit must exceed (default: 0.5)")
    add("--points", type=int, choices=[0, 11, 101], default=0, help="recalls to average; 0 takes the area (default)")
    add("--threshold", type=options.share, default=0.25, help="for the counts, not for mAP (default: 0.25)")
    add("--nms", type=options.share, help="the overlap above which the worse box goes (default: 0.45; 0.6 for --coco)")
    add("--tile", action="store_true", help="also look at overlapping tiles, as detect --tile does")
    add("--coco", action="store_true", help="also give COCO's AP, from the same labels")
    add("--annotations", type=options.path, metavar="FILE", help="give COCO's AP against this COCO JSON instead")
    add("--top", type=options.count, help="k for a classifier's top-k (default: DATA's top, or 5)")
    options.add_exif(parser)
    options.add_model(parser, letterbox=True)
    options.add_engine(parser)


def run(arguments: Namespace) -> None:
    from dusknet.data.data_file import DataFile
    from dusknet.data.discovery import open_dataset
    from dusknet.evaluation.detector import DetectorScores
    from dusknet.evaluation.scoring import evaluate
    from dusknet.formats.outputs import check_replaceable, writing

    if arguments.plots:
        from dusknet.evaluation import plots

        check_replaceable(arguments.plots / _CURVES)
        check_replaceable(arguments.plots / _CONFUSION)
    if arguments.json and arguments.json == arguments.report:
        raise DusknetError(f"{arguments.json}: --json and --report need a file each")
    for path in filter(None, (arguments.json, arguments.report)):
        check_replaceable(path)
    data = open_dataset(arguments.data, arguments.encoding, exif=arguments.exif)
    if isinstance(data, DataFile) and arguments.names:  # --names is the model's, and also stands for names=
        data = open_dataset(arguments.data, arguments.encoding, arguments.names)
    model = options.load_model(arguments)
    model.free_parameters()
    with progress_bar("Scoring") as show:
        scores = evaluate(model, data, progress=show, **{key: getattr(arguments, key) for key in _KEYWORDS})

    pictures = f"{counted(len(scores.samples), 'picture')} of {scores.split}"
    if isinstance(scores.counts, DetectorScores):
        _show_detector(scores.report, round(100 * arguments.iou), pictures)
    else:
        rows = ((c["name"], c["truths"], f"{c['top1']:.4f}") for c in scores.classes)
        show_table(["class", ">pictures", ">top 1"], rows)
        say(f"top 1 {scores.top1:.4f}, top {scores.counts.top} {scores.counts.top_k:.4f} on {pictures}")
    if arguments.plots:
        if isinstance(scores.counts, DetectorScores):
            plots.plot_curves(scores.counts, arguments.plots / _CURVES)
        plots.plot_confusion(scores.counts.confused, scores.counts.names, arguments.plots / _CONFUSION)
        say(f"Plots: {arguments.plots}")
    if arguments.json:
        with writing(arguments.json) as draft:
            draft.write_text(json.dumps(scores.report, indent=1) + "\n", "utf-8")
        say(f"Results: {arguments.json}")
    if arguments.report:
        scores.save_report(arguments.report)
        say(f"Report: {arguments.report}, with {counted(len(scores.suspects), 'suspect label')}")


def _show_detector(report: dict[str, Any], percent: int, pictures: str) -> None:
    rows = (
        (c["name"], c["truths"], f"{c['ap']:.4f}", c["tp"], c["fp"], c["fn"], f"{c['average_iou']:.3f}")
        for c in report["classes"]
    )
    show_table(["class", ">truths", ">AP", ">TP", ">FP", ">FN", ">IoU"], rows)
    say(
        "At threshold {threshold:g}: precision {precision:.3f}, recall {recall:.3f}, F1 {f1:.3f}, TP {tp}, FP {fp}, "
        "FN {fn}, IoU {average_iou:.3f}. The best F1 is {best_f1:.3f}, at {best_f1_threshold:.3f}.".format(**report)
    )
    say(f"mAP{percent} {report[f'map{percent}']:.4f} on {pictures}")
    if (absent := report["classes_without_truths"]) and (present := len(report["classes"]) - absent):
        mean = report[f"map{percent}_with_truths"]
        say(
            f"As in Darknet, that mean counts {counted(absent, 'class')} without truths as 0. "
            f"Over the {counted(present, 'class')} with truths, it is {mean:.4f}."
        )
    if "coco" in report:
        say("COCO: " + ", ".join(f"{name} {value:.4f}" for name, value in report["coco"].items() if value is not None))

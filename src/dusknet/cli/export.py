"""Write a model as ONNX, after checking the file against dusknet's own results."""

from argparse import ArgumentParser, Namespace

from dusknet.cli import options
from dusknet.cli.terminal import counted, progress_bar, say

_KEYWORDS = ("layout", "raw", "threshold", "nms", "batch", "half")


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("out", type=options.path, metavar="OUT.onnx")
    layouts = "heads: boxes and scores for each head (default); yolo: one output, as Frigate reads; nms: finished boxes"
    add("--layout", choices=["heads", "yolo", "nms"], default="heads", help=layouts)
    add("--raw", action="store_true", help="give the heads' outputs instead of boxes and scores")
    add("--threshold", type=options.share, help="for nms: the score to exceed (default: 0.25)")
    add("--nms", type=options.share, help="for nms: the overlap above which the worse box goes (default: 0.45)")
    add("--batch", type=options.count, metavar="N", help="for runtimes that need fixed shapes (default: any batch)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--half", action="store_true", help="convolve in float16")
    either("--int8", type=options.path, metavar="DATA", help="quantize, with this dataset to calibrate and score on")
    options.add_exif(parser)
    options.add_model(parser, letterbox=True)


def run(arguments: Namespace) -> None:
    from dusknet.data.discovery import open_dataset
    from dusknet.export.onnx_file import export  # before any download, so that a missing extra is told first

    data = arguments.int8 and open_dataset(arguments.int8, arguments.encoding, exif=arguments.exif)
    model, keywords = options.load_model(arguments), {key: getattr(arguments, key) for key in _KEYWORDS}
    with progress_bar("Exporting") as show:
        path, difference, before, after = export(model, arguments.out, int8=data, progress=show, **keywords)
    if not (before and after):
        say(f"Wrote {path}. Under ONNX Runtime it matches dusknet to {difference:.0e} at batches 1 and 3.")
        return
    key, name = ("map50", "mAP50") if model.heads.layers else ("top1", "top 1")
    say(
        f"Wrote {path}. On {counted(len(after.samples), 'picture')} of {after.split}, "
        f"{name} is {before.report[key]:.4f} in float32 and {after.report[key]:.4f} in int8."
    )

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dusknet.cli import options
from dusknet.cli.terminal import say


def export(
    out: Annotated[Path, Argument(metavar="OUT.onnx", help="The file to write.")],
    cfg: options.Cfg = None,
    weights: options.Weights = None,
    names: options.Names = None,
    raw: Annotated[bool, Option("--raw", help="Give the heads' outputs instead of boxes and scores.")] = False,
    size: options.Size = None,
    letterbox: options.Letterbox = None,
    encoding: options.Encoding = "utf-8",
) -> None:
    """Write the model as ONNX, after checking it against dusknet's own results."""
    from dusknet import export as onnx_export
    from dusknet.cli.outputs import refuse_to_replace
    from dusknet.model import load

    refuse_to_replace(out, lambda _: out.suffix.lower() == ".onnx")
    model = load(cfg, weights, names, size=options.parse_size(size), letterbox=letterbox, encoding=encoding)
    error = onnx_export.export(model, out, raw=raw)
    say(f"Wrote {out}. Under ONNX Runtime it matches dusknet to {error:.0e} at batches 1 and 3.")

from typing import Annotated

from typer import Option

from dusknet.cli import options
from dusknet.cli.problems import Problems
from dusknet.cli.terminal import say, with_progress
from dusknet.errors import DusknetError


def classify(
    sources: options.Sources,
    cfg: options.Cfg = None,
    weights: options.Weights = None,
    names: options.Names = None,
    top: Annotated[int, Option(help="How many classes to show.")] = 5,
    exif: options.Exif = True,
    size: options.Size = None,
    encoding: options.Encoding = "utf-8",
    engine: options.Engine = "native",
    device: options.Device = "cpu",
    precision: options.Precision = "exact",
    threads: options.Threads = None,
) -> None:
    """Name the likeliest classes of pictures."""
    from dusknet.model import load

    problems = Problems()
    pictures = problems.find(sources)
    model = load(
        cfg, weights, names, size=options.parse_size(size), engine=engine, device=device, precision=precision,
        threads=threads, exif=exif, encoding=encoding,
    )  # fmt: skip
    for path in with_progress(pictures, len(pictures), "Classifying"):
        try:
            pixels = model.read(path)
        except DusknetError as error:
            problems.report(error)
            continue
        say(f"{path}: " + ", ".join(f"{name} {share:.1%}" for name, share in model.classify(pixels, top)))
    problems.finish()

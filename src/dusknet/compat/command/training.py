"""detector train, classifier train and rnn train."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from dusknet.cli.terminal import say
from dusknet.cli.train import announce, stopped_by_signals, where
from dusknet.compat.command.arguments import Arguments
from dusknet.compat.command.outputs import writing_fixed_name
from dusknet.errors import DusknetError, naming, warn
from dusknet.training.loop import Training
from dusknet.training.options import Options
from dusknet.training.records import Progress
from dusknet.training.start import EarlierRunError
from dusknet.vision.live import LiveServer
from dusknet.vision.pictures import read_picture, to_pillow

LineFormat = Callable[[Training, Progress], str]
"""Words one iteration's output as the C program does."""


def train_detector(arguments: Arguments, data: str, cfg: str, weights: str = "") -> int:
    def line(training: Training, p: Progress) -> str:
        text = f"\n {p.iteration}: {_figures(p, 'avg loss')}, {_images_and_hours(training, p)}"
        if p.score is None:
            return text
        at, best = f"mAP@{arguments.get('iou_thresh', 0.5):0.2f}", training.state.best or 0
        text += f"\n\n Last accuracy {at} = {100 * p.score:2.2f} %, best = {100 * best:2.2f} % "
        return text + f"\n\n mean_average_precision ({at}) = {p.score:f} " + "\nNew best mAP!" * (p.score >= best)

    return _train(arguments, data, cfg, weights, line, validate=bool(arguments["map"]))


def train_classifier(arguments: Arguments, data: str, cfg: str, weights: str = "") -> int:
    def line(training: Training, p: Progress) -> str:
        text = f"{p.iteration}, {_epochs(training, p):.3f}: {_figures(p, 'avg')}, {_images_and_hours(training, p)}"
        return text if p.score is None else f"{text}\n accuracy top 1 = {p.score:f} "

    return _train(arguments, data, cfg, weights, line, validate=bool(arguments["topk"]))


def train_rnn(arguments: Arguments, cfg: str, weights: str = "") -> int:
    def line(training: Training, p: Progress) -> str:
        return f"{p.iteration}: {_figures(p, 'avg')}, {_epochs(training, p):f} epochs"

    return _train(arguments, arguments.get("file", "data/shakespeare.txt"), cfg, weights, line, validate=False)


def _figures(p: Progress, average: str) -> str:
    return f"{p.loss:f}, {p.average_loss:f} {average}, {p.rate:f} rate, {p.seconds:f} seconds"


def _epochs(training: Training, p: Progress) -> float:
    return float(p.iteration * training.task.rows / training.task.epoch)


def _images_and_hours(training: Training, p: Progress) -> str:
    hours = (training.iterations - p.iteration) * p.seconds / 3600
    return f"{p.iteration * training.task.rows} images, {hours:f} hours left"


def _train(arguments: Arguments, data: str, cfg: str, weights: str, line: LineFormat, validate: bool) -> int:
    options = Options(
        Path(weights) if weights else None,
        resume=bool(arguments["resume"]),
        backup=Path(arguments["backup"]) if arguments["backup"] else None,
        encoding=arguments.encoding,
        save_every=arguments["save_weights"] or None,
        clear=bool(arguments["clear"]),
        overwrite=bool(arguments["overwrite"]),
        device=",".join(arguments.devices()) or None,
        stem=Path(cfg).name.partition(".")[0],
        by_header=True,
        validate=validate,
        score_epochs=arguments.get("mAP_epochs", 4),
        iou=arguments.get("iou_thresh", 0.5),
    )
    try:
        training = Training(Path(data), Path(cfg), options)
    except EarlierRunError as error:
        resuming = f"give {error.last} as the weights, without -clear, to go on with it, or " * bool(error.last)
        raise DusknetError(f"{error.path} is from an earlier run; {resuming}add -overwrite to start anew") from None
    if not announce(training, "-clear"):
        with stopped_by_signals(training):  # other ranks train in silence, and a leader without work must join them
            for _ in training:
                pass
        return 0
    print(f"Training on {where(training)}", file=sys.stderr)
    if arguments["show_imgs"]:
        say(f"An augmented batch: {training.folder.batch}")
    port = arguments.get("mjpeg_port", "-1")
    with (
        stopped_by_signals(training) as received,
        LiveServer(port, "mjpeg") if port != "-1" else nullcontext() as server,
    ):
        for progress in training:
            print(
                line(training, progress), file=sys.stdout if training.architecture.net.width else sys.stderr, flush=True
            )
            for path in training.saved:
                print(f"Saving weights to {path}", file=sys.stderr)
            if training.folder.last in training.saved:
                _publish_chart(training, server)
    return 128 + received[0] if received else 0


def _publish_chart(training: Training, server: LiveServer | None) -> None:
    """Copies the run's chart to where the C program draws it, and to the server. A failure does not end the run."""
    chart = training.folder.chart
    for name in ("chart.png", f"chart_{training.folder.stem}.png"):
        try:
            with naming(chart):
                content = chart.read_bytes()
            with writing_fixed_name(Path(name)) as draft:
                draft.write_bytes(content)
        except DusknetError as error:
            warn(str(error))
    if server:
        with suppress(DusknetError):
            server.show(to_pillow(read_picture(chart)))

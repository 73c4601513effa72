"""Train a detector, a classifier or a character model, as its cfg says."""

import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import AbstractContextManager
from datetime import timedelta
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.terminal import counted, say
from dusknet.training.signals import stopping_on_signals

if TYPE_CHECKING:
    from dusknet.training.loop import Training

_LOG_SECONDS = 10


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=options.path, metavar="DATA", help="a .data file, or any text for a character model")
    add("--cfg", type=options.path, required=True, help="the network and its recipe; dusknet new writes one")
    add(
        "--weights",
        type=options.path,
        help="to start from: a backbone or any model; the run's own _last file resumes it",
    )
    add("--model", metavar="NAME", help="start from a named model's weights")
    add("--names", type=options.path, help="a .names file (default: the one that DATA names)")
    add("--resume", action="store_true", help="go on from the backup folder's _last file, if it has one")
    add("--clear", action="store_true", help="start at iteration 0 even from a _last file")
    add("--overwrite", action="store_true", help="start anew; an earlier run's files move to a subfolder")
    add(
        "--backup", type=options.path, metavar="DIR", help="for weights, metrics and chart (default: DATA's, or backup)"
    )
    add("--seed", type=_seed, help="repeats a run (default: random)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--device", help="default: cuda if there is a GPU, else cpu; several, as in cpu,cpu, share the batch")
    either("--gpus", dest="device", type=_gpus, metavar="0,1", help="GPUs that share the batch")
    add("--engine", choices=["auto", "native", "torch"], default="auto", help="default: native where it is faster")
    options.add_precision(add)
    add("--threads", type=options.count, help="default: one for each core")
    options.add_encoding(parser)
    options.add_exif(parser)


def _seed(text: str) -> int:
    if (seed := options.natural(text)) >= 2**64:
        raise ArgumentTypeError("a seed must be below 2**64")
    return seed


def _gpus(text: str) -> str:
    """Turns 0,1 into cuda:0,cuda:1."""
    return ",".join(f"cuda:{options.natural(index.strip())}" for index in text.split(","))


def run(arguments: Namespace) -> int:
    from dusknet.training.loop import Training
    from dusknet.training.options import Options
    from dusknet.zoo import fetch

    if arguments.model and not arguments.weights:
        arguments.weights = fetch(arguments.model).weights
    chosen = {key: value for key, value in vars(arguments).items() if key in Options._fields}
    training = Training(arguments.data, arguments.cfg, Options(**chosen))
    task, folder = training.task, training.folder
    if not begin(training, "--clear"):
        return 0
    with stopped_by_signals(training) as received:
        say(
            f"Training {folder.stem} on {where(training)}: {counted(task.epoch, 'sample')}, "
            f"{counted(training.iterations, 'iteration')} of {task.rows}, seed {training.state.seed}"
        )
        _show(training)
        state = training.state
        if state.iteration < training.iterations:
            # With --clear, --resume would start from these weights at iteration 0.
            words = "--resume" + " in place of --clear" * arguments.clear
            say(f"Stopped after iteration {state.iteration} and saved {folder.last}. Go on with {words}.")
            return 128 + received[0] if received else 1
        best = "" if state.best is None else f"; the best {task.metric}, {state.best:.4f}, has {folder.best}"
        say(f"Saved {folder.weights('final')}{best}")
        say(f"Chart: {folder.chart}")
    return 0


def begin(training: "Training", clear_flag: str) -> bool:
    """Prints the run's notes, and returns whether the caller has a run to show. Other ranks train here, in silence."""
    done, wanted = training.state.iteration, training.iterations
    if training.group.is_leader:
        for note in training.notes:
            say(note)
        if done < wanted:
            return True
        say(f"Nothing is left to train: these weights have had {done} iterations, and max_batches is {wanted}.")
        overwrite = f" {clear_flag.replace('clear', 'overwrite')}" if training.folder.saved_weights() else ""
        say(f"Raise it, or start from them at iteration 0 with {clear_flag}{overwrite}.")
    with stopped_by_signals(training):  # a leader with nothing to train must still join the other ranks
        for _ in training:
            pass
    return False


def where(training: "Training") -> str:
    """The run's devices and method, in words."""
    others = f" and {counted(training.group.size - 1, 'other device')}" * (training.group.size > 1)
    return f"{training.device}{others} ({training.method})"


def stopped_by_signals(training: "Training") -> AbstractContextManager[list[int]]:
    """While it is open, Ctrl-C and its like have the run save and stop. Yields the signals that came."""
    return stopping_on_signals(training.stop)


def _show(training: "Training") -> None:
    """Trains, with a live line on a terminal, or in a log a line every so often and at each score."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    live, first, start = sys.stdout.isatty(), training.state.iteration, time.monotonic()
    score, logged = "", -float("inf")
    with Progress(BarColumn(None), MofNCompleteColumn(), TextColumn("{task.description}"), disable=not live) as bar:
        line = bar.add_task("", total=training.iterations, completed=first)
        for progress in training:
            now, left = time.monotonic(), training.iterations - progress.iteration
            if progress.score is not None:
                score = f"  {training.task.metric} {progress.score:.4f} (best {training.state.best or 0:.4f})"
            remaining = timedelta(seconds=round((now - start) / (progress.iteration - first) * left))
            text = f"loss {progress.average_loss:.4g}  rate {progress.rate:.3g}{score}  {remaining} left"
            bar.update(line, completed=progress.iteration, description=text)
            if progress.score is not None or (not live and (now - logged > _LOG_SECONDS or not left)):
                say(f"{progress.iteration}/{training.iterations}  {text}")
                logged = now

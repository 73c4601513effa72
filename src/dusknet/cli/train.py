"""Train a model on a dataset, with a recipe that is chosen for it, or as a cfg says."""

import sys
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from datetime import timedelta
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.terminal import counted, say
from dusknet.errors import DusknetError
from dusknet.training.signals import stopping_on_signals

if TYPE_CHECKING:
    from dusknet.training.loop import Training
    from dusknet.training.records import Progress
    from dusknet.training.run import Run

_LOG_SECONDS, _TIMED_ITERATIONS = 10, 1000


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    options.add_data(parser)
    add("--epochs", type=options.count, help="passes over the data (default: chosen for its size)")
    add("--time", help="how long the command takes, as in 90s, 10m or 1h30m")
    add("--size", type=options.size, metavar="WxH", help="of the network's input (default: chosen for the data)")
    add("--model", metavar="NAME", help="to start from: a named model, or a run's folder")
    add("--cfg", type=options.path, help="a network and recipe to obey, in place of a chosen one")
    add(
        "--weights",
        type=options.path,
        help="to start from: a backbone or any model; the run's own _last file resumes it",
    )
    add("--names", type=options.path, help="a .names file (default: the one that DATA names)")
    add("--resume", action="store_true", help="go on from the backup folder's _last file, if it has one")
    add("--clear", action="store_true", help="start at iteration 0 even from a _last file")
    add("--overwrite", action="store_true", help="start anew; an earlier run's files move to a subfolder")
    add("--backup", type=options.path, metavar="RUN", help="the run's folder (default: runs/NAME; with --cfg, backup)")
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
    from dusknet.training.run import train

    with ExitStack() as stack:
        console = _Console(stack, arguments)
        keywords = {key: value for key, value in vars(arguments).items() if key != "run"}
        return console.finish(train(**keywords, on_start=console.start, progress=console.show))


class _Console:
    """Shows a run from its first note to the next command. While it trains, signals make it save and stop."""

    def __init__(self, stack: ExitStack, arguments: Namespace) -> None:
        self._stack, self._arguments = stack, arguments
        self._bar = ExitStack()
        self._show: Callable[[Progress], None] | None = None

    def start(self, training: "Training") -> None:
        self._training, task, arguments = training, training.task, self._arguments
        has_work = announce(training, "--clear", is_recipe=not arguments.cfg)
        self._received = self._stack.enter_context(stopped_by_signals(training))
        if has_work:
            length = f"{counted(training.iterations, 'iteration')} of {task.rows}"
            if not arguments.cfg:
                epochs = counted(round(training.iterations * task.rows / task.epoch), "epoch")
                length = f"for {arguments.time}" if arguments.time else f"{length} ({epochs}) or until the score stalls"
            say(
                f"Training {training.folder.stem} on {where(training)}: "
                f"{counted(task.epoch, 'sample')}, {length}, seed {training.state.seed}"
            )
            self._show = self._stack.enter_context(self._bar).enter_context(_progress_lines(training))

    def show(self, progress: "Progress") -> None:
        if self._show:
            self._show(progress)

    def finish(self, run: "Run") -> int:
        """Says how the run ended, and returns the exit code."""
        self._bar.close()
        training, folder = self._training, self._training.folder
        if not self._show:
            return 0
        if not run.is_finished:
            # With --clear, --resume would start from these weights at iteration 0.
            words = "--resume" + " in place of --clear" * self._arguments.clear
            say(f"Stopped after iteration {training.state.iteration} and saved {folder.last}. Go on with {words}.")
            return 128 + self._received[0] if self._received else 1
        if training.state.is_cooling:
            say("The score had stopped rising, so the run ended early")
        best = "" if run.score is None else f"; the best {training.task.metric}, {run.score:.4f}, has {run.weights}"
        say(f"Saved {folder.weights('final')}{best}")
        say(f"Chart: {folder.chart}")
        if run.report:
            say(f"Report: {run.report}")
        say(f"Next: {_next_command(training, run)}")
        return 0


def _next_command(training: "Training", run: "Run") -> str:
    """A command that tries the new model: on a picture that it was not trained on, if there is one."""
    from dusknet.data.datasets import quoted
    from dusknet.inference.loading import find_files
    from dusknet.training.tasks.base import PictureTask

    model: tuple[object, ...] = ("--cfg", run.cfg, "--weights", run.weights)
    with suppress(DusknetError):  # the folder may hold other runs too
        if find_files(str(run.folder), None)[:2] == (run.cfg, run.weights):
            model = ("--model", run.folder)
    if not isinstance(task := training.task, PictureTask):
        return quoted("dusknet", "generate", *model)
    picture = (task.valid or task.train)[0].path
    return quoted("dusknet", "detect" if task.architecture.heads else "classify", picture, *model)


def announce(training: "Training", clear_flag: str, *, is_recipe: bool = False) -> bool:
    """Prints the run's notes, and returns whether there is training to show. Only the leader prints."""
    if not training.group.is_leader:
        return False
    for note in training.notes:
        say(note)
    done, wanted = training.state.iteration, training.iterations
    if done < wanted:
        return True
    if is_recipe:
        epochs = -(-2 * done * training.task.rows // training.task.epoch)
        say(f"Nothing is left to train after {done} iterations. For as many again, give --resume --epochs {epochs}")
        return False
    say(f"Nothing is left to train: these weights have had {done} iterations, and max_batches is {wanted}.")
    overwrite = f" {clear_flag.replace('clear', 'overwrite')}" if training.folder.saved_weights() else ""
    say(f"Raise it, or start from them at iteration 0 with {clear_flag}{overwrite}.")
    return False


def where(training: "Training") -> str:
    """The run's devices and method, in words."""
    others = f" and {counted(training.group.size - 1, 'other device')}" * (training.group.size > 1)
    return f"{training.device}{others} ({training.method})"


def stopped_by_signals(training: "Training") -> AbstractContextManager[list[int]]:
    """While it is open, Ctrl-C and its like have the run save and stop. Yields the signals that came."""
    return stopping_on_signals(training.stop)


@contextmanager
def _progress_lines(training: "Training") -> Iterator[Callable[["Progress"], None]]:
    """Yields a function that shows an iteration: as a live line on a terminal, or in a log every so often."""
    import rich.progress as rich

    live, score, logged = sys.stdout.isatty(), "", -float("inf")
    times: deque[float] = deque(maxlen=_TIMED_ITERATIONS)  # from the end of the first iteration, which compiles
    columns = rich.BarColumn(None), rich.MofNCompleteColumn(), rich.TextColumn("{task.description}")

    def show(progress: "Progress") -> None:
        nonlocal score, logged
        now, left = time.monotonic(), training.iterations - progress.iteration
        if progress.score is not None:
            score = f"  {training.task.metric} {progress.score:.4f} (best {training.state.best or 0:.4f})"
        times.append(now)
        text = f"loss {progress.average_loss:.4g}  rate {progress.rate:.3g}{score}"
        if len(times) > 1:
            text += f"  {timedelta(seconds=round((now - times[0]) / (len(times) - 1) * left))} left"
        bar.update(line, total=training.iterations, completed=progress.iteration, description=text)
        if progress.score is not None or (not live and (now - logged > _LOG_SECONDS or not left)):
            say(f"{progress.iteration}/{training.iterations}  {text}")
            logged = now

    with rich.Progress(*columns, disable=not live) as bar:
        line = bar.add_task("", total=training.iterations, completed=training.state.iteration)
        yield show

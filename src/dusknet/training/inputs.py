"""What a run trains: its checked dataset, its cfg or recipe, and its folder. Nothing is written here."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dusknet import zoo
from dusknet.data.data_file import DataFile
from dusknet.data.datasets import Dataset
from dusknet.data.discovery import open_dataset
from dusknet.data.splits import list_path, with_validation
from dusknet.data.survey import Survey
from dusknet.errors import DusknetError
from dusknet.inference.loading import find_files
from dusknet.layers.architecture import Architecture
from dusknet.training.checkpoint import is_resumable
from dusknet.training.folder import RunFolder
from dusknet.training.options import Options
from dusknet.training.recipe import choose_recipe
from dusknet.training.recorder import SavePeriods
from dusknet.training.support import check_trainable
from dusknet.training.tasks.base import Task
from dusknet.training.tasks.characters import CharacterTask
from dusknet.training.tasks.classifier import ClassifierTask
from dusknet.training.tasks.detector import DetectorTask


class Inputs(NamedTuple):
    """Everything that a run reads before it makes its network."""

    task: Task
    folder: RunFolder
    periods: SavePeriods
    options: Options
    """The run's options, with `weights` set to the file that a model's name or the recipe stands for."""
    notes: Sequence[str]
    companions: Mapping[Path, str]
    """The text of each file that makes the folder complete: the cfg, the names and the lists."""


def read_inputs(path: Path, cfg: Path | None, options: Options, threads: int) -> Inputs:
    """Reads and checks the data at `path`, and chooses a recipe for it unless there is a `cfg`."""
    architecture = _trainable(cfg) if cfg else None
    if architecture and not architecture.net.width:
        folder = RunFolder(options.backup or Path("backup"), options.stem or architecture.path.stem)
        periods, options = SavePeriods(None, options.save_every), _with_weights(options, architecture, folder)
        return Inputs(CharacterTask(architecture, path), folder, periods, options, [], {folder.cfg: architecture.text})

    data = open_dataset(path, options.encoding, options.names, options.exif)
    folder = RunFolder(options.backup or _default_folder(data, cfg), options.stem or (cfg.stem if cfg else data.name))
    is_resuming = _is_resuming(options, folder)
    if is_resuming and not architecture:
        architecture = _saved_recipe(folder, options)
    if architecture and isinstance(data, DataFile):  # a .data file need not say which kind of network it is for
        data.is_classifier = not architecture.heads
    notes = []
    # A resumed run that has trained on every picture has none left to set aside.
    if options.split and (not is_resuming or list_path(folder.cfg, "valid").exists()):
        data, note = with_validation(data, threads, folder.cfg if is_resuming else None)
        notes += [note] if note else []
    splits = ["train", "valid"] if options.validate and "valid" in data.splits else ["train"]
    survey = Survey(data, architecture, splits, threads)
    survey.raise_or_warn()

    if architecture:
        options = _with_weights(options, architecture, folder)
    else:
        architecture, weights, reasons = choose_recipe(
            survey, folder.cfg, model=options.model, weights=options.weights, size=options.size, epochs=options.epochs
        )
        notes += [f"{folder.last} does not exist yet, so a new run starts"] * (options.resume and not options.clear)
        options, notes = options._replace(weights=weights, clear=True, resume=False), notes + reasons
    task = _task(architecture, survey, options, threads)
    if isinstance(task, DetectorTask) and (most := task.largest_scale) > 1:
        notes.append(f"With random, sides grow up to {most:g} times; if memory runs out, raise subdivisions")
    periods = SavePeriods(data.count("savelast"), options.save_every or data.count("saveweights"))
    return Inputs(task, folder, periods, options, notes, _companions(folder, architecture, survey, options))


def _trainable(cfg: Path) -> Architecture:
    architecture = Architecture(cfg)
    check_trainable(architecture)
    is_classifier = architecture.net.width and not architecture.heads
    if is_classifier and architecture.build().outputs[-1].size != architecture.classes:
        raise DusknetError(f"{cfg}: it gives a map; a classifier needs [avgpool] or [connected]")
    return architecture


def _default_folder(data: Dataset, cfg: Path | None) -> Path:
    """Runs with cfgs share Darknet's backup folder. A recipe's run gets its own, unless a .data file names one."""
    return data.backup if cfg or (isinstance(data, DataFile) and "backup" in data.options) else Path("runs", data.name)


def _is_resuming(options: Options, folder: RunFolder) -> bool:
    is_asked = options.resume or (options.weights is not None and options.weights.resolve() == folder.last.resolve())
    return is_asked and not options.clear and is_resumable(folder.last)


def _saved_recipe(folder: RunFolder, options: Options) -> Architecture:
    """The cfg that a stopped run was following."""
    if not folder.cfg.exists():
        raise DusknetError(f"{folder.cfg} is missing, so the run cannot go on; name its cfg with --cfg")
    architecture = _trainable(folder.cfg)
    if options.size not in (None, (width_and_height := architecture.size())):
        own = "x".join(map(str, width_and_height))
        raise DusknetError(f"{folder.path}: this run trains at {own}; leave out --size to go on with it")
    return architecture


def _with_weights(options: Options, architecture: Architecture, folder: RunFolder) -> Options:
    """Without `weights`, a new run starts from `model`, or else from the model that the cfg names."""
    if options.weights or _is_resuming(options, folder):
        return options
    if options.model:
        return options._replace(weights=find_files(options.model, None).weights)
    if line := architecture.net_section.options.get("pretrained"):
        try:
            return options._replace(weights=zoo.fetch(line.text).weights)
        except DusknetError as error:
            raise line.error(str(error).partition(", or give")[0]) from None
    return options


def _task(architecture: Architecture, survey: Survey, options: Options, threads: int) -> Task:
    """The task that the cfg's heads call for."""
    rest = options.exif, threads
    if not architecture.heads:
        pictures = survey.classifier_samples
        return ClassifierTask(architecture, survey.names, pictures["train"], pictures.get("valid", []), *rest)
    boxes = survey.detector_samples
    detector = DetectorTask(architecture, survey.names, boxes["train"], boxes.get("valid", []), *rest)
    detector.iou = options.iou
    return detector


def _companions(folder: RunFolder, architecture: Architecture, survey: Survey, options: Options) -> dict[Path, str]:
    # The names are in UTF-8. A byte-order mark keeps them right under the --encoding that the dataset needs.
    mark = "\N{BYTE ORDER MARK}" * (options.encoding != "utf-8")
    texts = {folder.cfg: architecture.text, folder.names: mark + "".join(f"{name}\n" for name in survey.names)}
    for split, samples in survey.samples.items():
        texts[list_path(folder.cfg, split)] = "".join(f"{sample.path.absolute()}\n" for sample in samples)
    return texts

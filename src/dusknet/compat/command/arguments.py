"""Darknet's command line: flags go anywhere on it, each with its value as the next word."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dusknet.compat.devices import gpu_or_cpu
from dusknet.errors import DusknetError, suggestion
from dusknet.formats.addresses import is_address, public_name
from dusknet.formats.files import user_path

if TYPE_CHECKING:
    from dusknet.data.data_file import DataFile
    from dusknet.inference.model import Model


def shown(word: str) -> str:
    """A word of the command line as messages may repeat it: an address loses its password."""
    return public_name(word) if is_address(word) else word


def file_name(word: str) -> str:
    """A word that must name a file, with ~ expanded."""
    if is_address(word):
        raise DusknetError(f"{public_name(word)}: a file belongs here, not an address; see darknet help")
    return str(user_path(word)) if word.startswith("~") else word


def _within(kind: Callable[[str], float], low: float, high: float) -> Callable[[str], float]:
    def parse(word: str) -> float:
        if not low <= (value := kind(word)) <= high:
            raise ValueError
        return value

    return parse


def _class_ranges(word: str) -> list[range]:
    bounds = (part.split("-", 1) for part in word.split(","))
    return [range(int(ends[0]), int(ends[-1]) + 1) for ends in bounds]


SWITCHES = (
    *("dont_show", "ext_output", "save_labels", "letter_box", "benchmark", "benchmark_layers", "dontdraw_bbox"),
    *("map", "topk", "clear", "overwrite", "resume", "show", "show_imgs", "nogpu", "help", "version"),
)
IGNORED = (
    *("dontuse_opencv", "cuda_debug_sync", "verbose", "trace", "colour", "nocolour", "random", "heatmaps"),
    *("fuse", "dontfuse", "boxes", "noboxes", "fp16", "fp32"),
)
"""Switches that change no result of the C programs' `darknet` command."""
_KINDS: list[tuple[str, Callable[[str], Any], str]] = [
    ("thresh hier iou_thresh nms", _within(float, 0, 1), "a number from 0 to 1"),
    ("temp", _within(float, 0, math.inf), "a number, 0 or more,"),
    ("i s srand time_limit_sec", int, "a whole number"),
    ("c t len avgframes mAP_epochs save_weights points", _within(int, 0, 10**7), "a whole number, 0 or more,"),
    ("num_of_clusters width height", _within(int, 1, 10**6), "a whole number, 1 or more,"),
    ("skip_classes", _class_ranges, "class numbers, as in 2,5-8,"),
    ("out out_filename prefix json_file_output chart file log backup", file_name, "a path"),
    ("json_port mjpeg_port gpus seed encoding", str, "a value"),
]
VALUED = {flag: (parse, needed) for flags, parse, needed in _KINDS for flag in flags.split()}
"""Each flag that takes a value, with the value's parser and its description."""
REFUSED = ("http_post_host", "tokenized", "tokens")


def _letters(flag: str) -> str:
    """What counts of a flag's spelling. As in hank-ai's fork, -dont_show, -dontshow and --dont-show are one flag."""
    return re.sub(r"[-_]", "", flag.lower())


_FLAGS = {_letters(flag): flag for flag in (*SWITCHES, *IGNORED, *VALUED, *REFUSED)} | {
    "noshow": "dont_show",
    "showdetails": "verbose",
    "color": "colour",
    "nocolor": "nocolour",
    "h": "help",
    "threshold": "thresh",
    "nmsthresh": "nms",
    "camera": "c",
    "nofuse": "dontfuse",
    "heatmap": "heatmaps",
}


class Arguments:
    """A parsed command line. `arguments["thresh"]` is a flag's value, or None if the flag is not given."""

    def __init__(self, words: Sequence[str]) -> None:
        self.positional: list[str] = []
        self._flags: dict[str, Any] = {}
        remaining = (cleaned for word in words if (cleaned := re.sub(r"[\t\r\n]", "", word)))
        for word in remaining:
            typed, _, attached = word.partition("=")
            flag = _FLAGS.get(_letters(typed))
            if not re.match(r"-+[A-Za-z]", word):
                self.positional.append(word)
            elif flag is None:
                nearest = suggestion(typed, (f"-{name}" for name in (*SWITCHES, *VALUED)))
                raise DusknetError(f"there is no flag {shown(typed)}{nearest or '; see darknet help'}")
            elif flag in REFUSED:
                raise DusknetError(f"{typed} is not supported; leave it out")
            elif flag in VALUED:
                parse, needed = VALUED[flag]
                try:
                    value = attached or next(remaining)
                    if value.startswith("-") and parse is file_name and _letters(value) in _FLAGS:
                        raise ValueError
                    self._flags.setdefault(flag, parse(value))
                except (StopIteration, ValueError):
                    raise DusknetError(f"{typed} needs {needed} after it") from None
            elif attached:
                raise DusknetError(f"{typed} takes no value; give it alone, or leave it out")
            else:
                self._flags[flag] = True
        self.encoding: str = self.get("encoding", "utf-8")
        self.data_file = functools.cache(functools.partial(_data_file, self.encoding))

    def __getitem__(self, flag: str) -> Any:
        return self.get(flag, None)

    def get(self, flag: str, default: Any) -> Any:
        return self._flags.get(flag, default)

    def devices(self) -> list[str]:
        """The devices that -gpus, -i or -nogpu ask for; none without those flags."""
        gpus = self.get("gpus", str(self.get("i", "")))
        if self["nogpu"]:
            return ["cpu"]
        if gpus and not re.fullmatch(r"-?[0-9]{1,9}(,[0-9]{1,9})*", gpus):
            raise DusknetError("-gpus needs the GPUs' numbers after it, as in 0,1")
        found = dict.fromkeys(gpu_or_cpu(int(index)) for index in gpus.split(",") if index)
        return [name for name in found if name != "cpu"] or list(found)

    def model(self, data: str | None, cfg: str, weights: str) -> "Model":
        """Loads the model as the flags ask, and checks that the command is the one for its kind."""
        from dusknet.compat.hierarchy import check_tree_threshold
        from dusknet.inference.model import load

        names, device = self.data_file(data).model_names if data else None, [*self.devices(), "cpu"][0]
        model = load(Path(cfg), weights, names, letterbox=self["letter_box"], device=device, encoding=self.encoding)
        check_tree_threshold(model, self.get("hier", 0.5))
        if (detects := bool(model.architecture.heads)) != self.positional[0].startswith("detect"):
            remedy = "use darknet detector test" if detects else "use darknet classifier predict"
            raise DusknetError(f"{cfg}: this network has {'a' if detects else 'no'} detection head; {remedy}")
        return model


def _data_file(encoding: str, name: str) -> "DataFile":
    from dusknet.data.data_file import DataFile
    from dusknet.data.datasets import Request

    return DataFile(Request(Path(name), encoding))

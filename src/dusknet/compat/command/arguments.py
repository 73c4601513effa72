"""Darknet's flags: one dash, anywhere on the line, with the value as the next word."""

import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dusknet.compat.devices import gpu_or_cpu
from dusknet.errors import DusknetError, suggestion

if TYPE_CHECKING:
    from dusknet.data.datasets import DataFile
    from dusknet.inference.model import Model

SWITCHES = {
    *("dont_show", "ext_output", "save_labels", "letter_box", "benchmark", "benchmark_layers", "dontdraw_bbox"),
    *("map", "topk", "clear", "overwrite", "show", "show_imgs", "dontuse_opencv", "nogpu", "cuda_debug_sync"),
}
VALUED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("thresh", "hier", "iou_thresh", "temp"), float),
    **dict.fromkeys(("i", "c", "s", "t", "points", "mAP_epochs", "time_limit_sec", "avgframes", "len", "srand"), int),
    **dict.fromkeys(("num_of_clusters", "width", "height"), int),
    **dict.fromkeys(("out", "out_filename", "prefix", "json_file_output", "json_port", "mjpeg_port"), str),
    **dict.fromkeys(("gpus", "chart", "file", "seed"), str),
}
REFUSED = {"http_post_host", "tokenized", "tokens"}


class Arguments:
    def __init__(self, words: Sequence[str]) -> None:
        self.positional: list[str] = []
        self._flags: dict[str, Any] = {}
        self.data_file = functools.cache(_data_file)
        remaining = (cleaned for word in words if (cleaned := re.sub(r"[\t\r\n]", "", word)))
        for word in remaining:
            flag = word[1:]
            if not re.match(r"-+[A-Za-z]", word):
                self.positional.append(word)
            elif flag in SWITCHES:
                self._flags[flag] = True
            elif flag in VALUED:
                try:
                    self._flags.setdefault(flag, VALUED[flag](next(remaining)))
                except (StopIteration, ValueError):
                    raise DusknetError(
                        f"{word} needs a{' value' if VALUED[flag] is str else ' number'} after it"
                    ) from None
            elif flag in REFUSED:
                raise DusknetError(f"{word} is not supported")
            else:
                raise DusknetError(
                    f"there is no flag {word}{suggestion(word, ('-' + name for name in (*SWITCHES, *VALUED)))}"
                )

    def __getitem__(self, flag: str) -> Any:
        return self.get(flag, None)

    def get(self, flag: str, default: Any) -> Any:
        return self._flags.get(flag, default)

    def devices(self) -> list[str]:
        """Empty unless a flag asks for some."""
        gpus = self.get("gpus", str(self.get("i", "")))
        if self["nogpu"]:
            return ["cpu"]
        if gpus and not re.fullmatch(r"-?[0-9]+(,[0-9]+)*", gpus):
            raise DusknetError(f"-gpus {gpus}: give the GPUs' numbers, as in 0,1")
        found = dict.fromkeys(gpu_or_cpu(int(index)) for index in gpus.split(",") if index)
        return [name for name in found if name != "cpu"] or list(found)

    def model(self, data: str | None, cfg: str, weights: str) -> "Model":
        from dusknet.compat.hierarchy import check_tree_threshold
        from dusknet.inference.model import load

        names, device = self.data_file(data).names_file if data else None, [*self.devices(), "cpu"][0]
        model = load(Path(cfg), weights, names, letterbox=self["letter_box"], device=device)
        check_tree_threshold(model, self.get("hier", 0.5))
        return model


def _data_file(name: str) -> "DataFile":
    from dusknet.data.datasets import DataFile

    return DataFile(Path(name))

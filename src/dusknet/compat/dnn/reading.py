"""cv2.dnn.readNet and readNetFromDarknet."""

import os
import tempfile
from pathlib import Path
from typing import Any

from dusknet.compat.dnn.net import Net
from dusknet.errors import DusknetError


def readNetFromDarknet(
    cfgFile: Any = None, darknetModel: Any = "", *, bufferCfg: Any = None, bufferModel: Any = None
) -> Net:
    """Reads a cfg and weights, given as paths or as the files' contents."""
    cfg = cfgFile if bufferCfg is None else bufferCfg
    weights = darknetModel if bufferModel is None else bufferModel
    if cfg_path := _path(cfg):
        return Net(cfg_path, _path(weights))
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "net.cfg"), Path(folder, "net.weights")
        for file, content in zip(files, (cfg, weights), strict=True):
            file.write_bytes(content if len(content) else b"")
        return Net(*files)


def readNet(
    model: Any = "",
    config: Any = "",
    framework: Any = "",
    engine: Any = None,
    *,
    bufferModel: Any = None,
    bufferConfig: Any = None,
) -> Net:
    """Reads a cfg and weights in either order, or takes "darknet" and then the contents of the weights and the cfg."""
    if not is_darknet(model, config, framework):
        raise DusknetError(f"{model}: only Darknet's .cfg and .weights files can be read here")
    if _names_darknet(model):
        model, config = config, framework
    cfg, weights = (model, config) if _suffix(model) == ".cfg" or _suffix(config) == ".weights" else (config, model)
    return readNetFromDarknet(cfg, weights, bufferCfg=bufferConfig, bufferModel=bufferModel)


def is_darknet(model: Any = "", config: Any = "", framework: Any = "", *_: Any, **__: Any) -> bool:
    """Whether these arguments of `readNet` stand for a Darknet model."""
    suffixes = {_suffix(model), _suffix(config)}
    return _names_darknet(model) or _names_darknet(framework) or bool(suffixes & {".cfg", ".weights"})


def _names_darknet(framework: Any) -> bool:
    return isinstance(framework, str) and framework.lower() == "darknet"


def _path(file: Any) -> Path | None:
    """The path that an argument gives; None if it is empty or a file's contents."""
    is_path = isinstance(file, str | os.PathLike) or (
        isinstance(file, bytes) and b"\0" not in file and b"\n" not in file
    )
    return Path(os.fsdecode(file)) if is_path and file else None


def _suffix(file: Any) -> str:
    return path.suffix.lower() if (path := _path(file)) else ""

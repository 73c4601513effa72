"""Serve models over HTTP, to Frigate, Home Assistant and your own programs."""

import gc
import os
import re
import warnings
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from dusknet.cli import options
from dusknet.cli.terminal import complain
from dusknet.errors import DusknetError, needing
from dusknet.serve.limits import Limits
from dusknet.zoo import DEFAULT

if TYPE_CHECKING:
    from dusknet.inference.model import Model


def declare(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", default="32168", metavar="[HOST:]PORT", help="default: 32168, for this machine only")
    add("--key-file", type=options.path, metavar="FILE", help="holds the key that clients must send")
    options.add_detection(parser)
    options.add_exif(parser)
    options.add_model(parser, letterbox=True, several=True)
    options.add_engine(parser)
    add = parser.add_argument_group("limits").add_argument
    for flag, field, meaning in (
        ("--queue", "queue", "requests that may wait for a core"),
        ("--max-megabytes", "megabytes", "of a request's body"),
        ("--max-megapixels", "megapixels", "of a picture"),
        ("--timeout", "timeout", "seconds for a client to send its request, or to read the answer"),
    ):
        text, default = f"{meaning} (default: %(default)s)", getattr(Limits(), field)
        add(flag, dest=field, type=options.count, default=default, metavar="N", help=text)


def run(arguments: Namespace) -> None:
    import logging

    with needing("serve"):
        from dusknet.serve.access import read_key, resolve
        from dusknet.serve.app import App
        from dusknet.serve.schemas import DetectOptions
        from dusknet.serve.server import Server

    key = read_key(arguments.key_file) if arguments.key_file else None
    host, port = resolve(arguments.port, key is not None)
    limits = Limits(*(getattr(arguments, field) for field in Limits._fields))
    defaults = {name: getattr(arguments, name) for name in DetectOptions.model_fields if name != "model"}
    models = _load_models(arguments)
    server = Server(App(models, key, limits, defaults), host, port, limits.timeout)
    # Commands collect garbage rarely, but here each cycle may hold a request's body. Frozen objects are not searched.
    gc.freeze()
    gc.set_threshold(700)
    for library in ("PIL", "python_multipart"):  # a client's damaged file or form must not fill the log
        warnings.filterwarnings("ignore", module=library)
        logging.getLogger(library).setLevel(logging.CRITICAL)
    complain(f"Serving {', '.join(models)} at {server.url}")
    server.serve_until_stopped()


def _load_models(arguments: Namespace) -> dict[str, "Model"]:
    """Each model, under the NAME of its --model NAME=MODEL, or else that of its folder or file."""
    if len(given := arguments.model or [None]) > 1 and (arguments.weights or arguments.names):
        raise DusknetError("--weights and --names are for one model; give each .weights file as a --model")
    models = {}
    for text in given:
        named = text and not Path(text).exists() and re.fullmatch(r"([\w.-]+)=(.+)", text)
        name, model = named.groups() if named else (_name_of(arguments.weights or text or DEFAULT), text)
        if name in models or name == "list":  # /v1/vision/custom/list is an endpoint of its own
            raise DusknetError(f"the name {name} is taken; give another, as in --model other={model}")
        models[name] = options.load_model(Namespace(**{**vars(arguments), "model": model}))
        models[name].free_parameters()
    return models


def _name_of(model: str | Path) -> str:
    return Path(os.path.abspath(model)).name.removesuffix(".weights")  # noqa: PTH100 (Path.resolve follows links)

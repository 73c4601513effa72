"""Writes the reference in layers.md from the layers' own definitions: python docs/make_layers.py"""

import dataclasses
import inspect
from pathlib import Path
from typing import Literal, get_args, get_origin

from dusknet.graph.activations import ACTIVATIONS, Activation
from dusknet.layers.base import LAYERS, Layer
from dusknet.layers.hierarchy import Hierarchy
from dusknet.layers.net import Net
from dusknet.layers.options import option_fields
from dusknet.layers.values import LARGEST_COUNT, Count, LayerRef, Natural

PAGE = Path(__file__).with_name("layers.md")
MARK = "<!-- What follows is written by make_layers.py. -->\n"
KINDS = {
    Count: "1 or more",
    Natural: "0 or more",
    LayerRef: "a layer",
    int: "a whole number",
    float: "a number",
    bool: "0 or 1",
    Activation: "an activation",
    Hierarchy: "a tree file",
}


def takes(kind):
    if kind in KINDS:
        return KINDS[kind]
    if get_origin(kind) is Literal:
        return ", ".join(f"`{word}`" for word in get_args(kind))
    inner = takes(get_args(kind)[0])
    return f"a list, each {inner}" if get_origin(kind) is tuple else inner


def shown(value):
    if value is dataclasses.MISSING:
        return "required"
    if value == LARGEST_COUNT:
        return "no limit"
    if value in (None, (), ""):
        return "none"
    return f"{value:g}" if isinstance(value, int | float) else str(value)


def other_keys(kind, common=()):
    training = [f"`{key}` ({shown(value)})" for key, value in kind.training_keys().items() if key not in common]
    inert, refused = ([f"`{key}`" for key in keys if key not in common] for keys in (kind.inert_keys(), kind.refused))
    groups = {"For training": training, "Inert": inert, "Refused": refused}
    return [f"{title}: {', '.join(keys)}." for title, keys in groups.items() if keys]


def section(kind):
    rows = [
        f"| `{key}` | {takes(field.type)} | {field.metadata.get('shown') or shown(field.default)} |"
        for key, field in option_fields(kind).items()
    ]
    aliases = "".join(f", [{alias}]" for alias in kind.aliases)
    table = ["\n".join(["| Option | Takes | Default |", "|---|---|---|", *rows])] if rows else []
    common = () if kind is Net else (*Layer.training_keys(), *Layer.inert_keys())
    return [f"### [{kind.kind}]{aliases}", inspect.cleandoc(kind.__doc__), *table, *other_keys(kind, common)]


def page():
    parts = ["## Activations", ", ".join(f"`{name}`" for name in ACTIVATIONS) + ".", "## Keys that every layer takes"]
    parts += [*other_keys(Layer), "## Sections"]
    for kind in (Net, *sorted(set(LAYERS.values()), key=lambda layer: layer.kind.lower())):
        parts += section(kind)
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n" + "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

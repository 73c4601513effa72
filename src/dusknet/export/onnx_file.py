"""ONNX files, checked against the native engine before they are put in place."""

from collections.abc import Container, Sequence
from numbers import Integral
from pathlib import Path
from typing import NamedTuple

from dusknet.errors import DusknetError, needing

with needing("export"):
    import onnx

    from dusknet.export.quantization import Progress, quantize

from dusknet.data.datasets import Dataset
from dusknet.data.discovery import open_dataset
from dusknet.evaluation.scoring import Scores
from dusknet.export.layouts import choose_layout, raw_outputs
from dusknet.export.onnx_graph import to_onnx
from dusknet.export.verification import differences
from dusknet.formats.files import PathLike, user_path
from dusknet.formats.outputs import check_replaceable, writing
from dusknet.inference.model import Model

_LARGEST_FILE = 2**31 - 2**24
"""The bytes of weights that fit in a protobuf message of 2 GB, beside the graph."""


class Exported(NamedTuple):
    """An exported file, and what was measured of it."""

    path: Path
    difference: float
    """The largest difference from dusknet before any quantization, as a share of an output's largest value."""
    before: Scores | None = None
    """With `int8`, the scores in float32."""
    after: Scores | None = None
    """With `int8`, the scores of the quantized file."""


def export(
    model: Model,
    path: PathLike,
    *,
    layout: str = "heads",
    raw: bool = False,
    threshold: float | None = None,
    nms: float | None = None,
    batch: int | None = None,
    half: bool = False,
    int8: PathLike | Dataset | None = None,
    progress: Progress | None = None,
    layers: Sequence[int] | None = None,
) -> Exported:
    """Does the work of `Model.export`. `layers` asks for the raw outputs of those layers, in place of the heads'."""
    path, architecture = user_path(path), model.architecture
    is_recurrent = bool(architecture.build(model.size).states)
    _check_request(model, path, batch)
    if int8 is not None:
        if half or is_recurrent:
            raise DusknetError(f"int8 does not go with {'half' if half else 'a recurrent network'}; leave it out")
        check_replaceable(path)
        int8 = int8 if isinstance(int8, Dataset) else open_dataset(int8, exif=model.settings.exif)

    exact = model.settings._replace(engine="native", device="cpu", precision="exact", letterbox=model.letterbox)
    model = Model(architecture, model.parameters, model.names, exact)
    form = choose_layout(model, layout, raw or layers is not None, threshold, nms)
    steps = architecture.net.time_steps if is_recurrent else 1
    net = architecture.build(model.size, steps=steps)
    last = {index: net.outputs[index] for index in architecture.choose(layers)}
    outputs, metadata = form.outputs(last), form.metadata(batch) | {"time_steps": str(steps)}
    # Until it has been checked and scored, the graph also gives the last layers' raw outputs.
    probed = outputs | raw_outputs(last)
    proto = to_onnx(probed, net.input, model.parameters, metadata, input_name=form.input_name, half=half)

    found = list(differences(proto, form, last, steps, half))
    for share, name, tolerance in found:
        if not share <= tolerance:
            remedy = "; leave out --half" if half else ""
            raise DusknetError(f"{path}: not written, because {name} differs from dusknet's own by {share:.1e}{remedy}")
    before = after = None
    if int8 is not None:
        proto, before, after = quantize(proto, model, int8, progress)

    _drop_outputs(proto, probed.keys() - outputs.keys())
    if batch:
        for value in (*proto.graph.input, *proto.graph.output):
            value.type.tensor_type.shape.dim[0].dim_value = steps * int(batch)
    onnx.checker.check_model(proto, full_check=True)
    with writing(path) as draft:
        draft.write_bytes(proto.SerializeToString())
    return Exported(path, max(found).share, before, after)


def _check_request(model: Model, path: Path, batch: int | None) -> None:
    if path.suffix.lower() not in (".onnx", ""):
        raise DusknetError(f"{path}: dusknet exports only ONNX, not {path.suffix}; name it {path.with_suffix('.onnx')}")
    if sum(array.nbytes for array in model.parameters.values()) > _LARGEST_FILE:
        raise DusknetError(f"{path}: not written, because an ONNX file cannot hold more than 2 GB of weights")
    if batch is not None and not (isinstance(batch, Integral) and batch >= 1):
        raise DusknetError(f"batch is {batch!r}; it must be a whole number, 1 or more")


def _drop_outputs(proto: onnx.ModelProto, names: Container[str]) -> None:
    """Removes outputs, and the Identity nodes of the same names that give them."""
    for entries in (proto.graph.output, proto.graph.node):
        for entry in [entry for entry in entries if entry.name in names]:
            entries.remove(entry)

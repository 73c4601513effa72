import numpy as np
import onnx
import onnxruntime
import pytest

import dusknet
from dusknet.export.onnx_graph import to_onnx
from dusknet.graph.ops import BATCH, Input
from dusknet.graph.tensor import Tensor, if_greater
from dusknet.layers.parameters import seeded

from support import CASES, Case, architecture, assert_close, noise, write_detector

COMMON = set("Add Concat Conv Exp Identity LeakyRelu MaxPool Mul Reshape Resize Sigmoid Slice Sub Transpose".split())
"""All that a YOLO needs, but for its activation."""
RARER = set("Abs Clip Div Elu Floor Gather MatMul Max Min Pad Pow ReduceMax ReduceMean Relu Softplus Sqrt Tanh".split())


def ops_of(proto):
    assert {node.domain for node in proto.graph.node} == {""}
    return {node.op_type for node in proto.graph.node}


def test_no_layer_needs_an_op_that_converters_lack():
    used = set()
    for name in CASES:
        case = Case(name)
        net = (network := architecture(case.cfg)).build(None)
        outputs = {str(index): net.outputs[index] for index in network.choose(None)}
        used |= ops_of(to_onnx(outputs, net.input, seeded(network.specs_at(None)), {}))
    assert COMMON - {"Exp"} <= used <= COMMON | RARER


@pytest.mark.parametrize("name", ["yolo_two_scales", "yolo_new_coords", "yolo_scale_x_y"])
@pytest.mark.parametrize("layout", ["heads", "yolo"])
def test_a_yolo_needs_only_the_commonest_ops(tmp_path, name, layout):
    case = Case(f"heads/{name}")
    exported = dusknet.load(case.cfg, case.weights).export(tmp_path / "m.onnx", layout=layout)
    assert ops_of(onnx.load(exported.path)) <= COMMON


def test_a_choice_is_exact_at_equality_and_just_past_it():
    values = np.array([[-1e30, -1, 0.5, np.nextafter(np.float32(0.5), 1), 7, 1e30]], np.float32)
    x = Tensor(Input("input"), shape=(BATCH, 6))
    proto = to_onnx({"y": if_greater(x, 0.5, x * 3, 0.1 - x)}, x, {}, {})
    (got,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"input": values})
    assert (got == np.where(values > 0.5, values * 3, np.float32(0.1) - values)).all()


def test_half_convolves_in_float16_and_decodes_in_float32(tmp_path):
    model, x = dusknet.load(*write_detector(tmp_path)), noise(2, 3, 48, 64)
    full, half = (model.export(tmp_path / f"{half}.onnx", layout="yolo", half=half).path for half in (False, True))
    graph = onnx.shape_inference.infer_shapes(onnx.load(half)).graph
    types = {value.name: value.type.tensor_type.elem_type for value in graph.value_info}
    assert {types[node.name] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert {types[node.name] for node in graph.node if node.op_type in ("Exp", "Sigmoid")} == {onnx.TensorProto.FLOAT}
    assert [node.op_type for node in graph.node].count("Cast") == 2
    (got,), (wanted,) = (onnxruntime.InferenceSession(path).run(None, {"images": x}) for path in (half, full))
    assert_close(got[:, :4], wanted[:, :4], 2e-3)
    assert_close(got[:, 4:], wanted[:, 4:], 2e-3)

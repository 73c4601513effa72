import numpy as np
import onnxruntime
import pytest

import dusknet
from dusknet import DusknetError
from dusknet.export import onnx_graph

from support import assert_close, noise, write_detector, write_model


@pytest.fixture
def model(tmp_path):
    return dusknet.load(*write_detector(tmp_path))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "ssd"}, "use heads or yolo or nms"),
        ({"layout": "yolo", "raw": True}, "choose one"),
        ({"layout": "yolo", "threshold": 0.5}, "add --layout nms"),
        ({"layout": "nms", "nms": float("nan")}, "from 0 to 1"),
        ({"batch": 0}, "whole number"),
        ({"batch": 1.5}, "whole number"),
        ({"half": True, "int8": "."}, "int8 does not go with half"),
        ({"int8": "no/such/data"}, "cannot read it"),
    ],
)
def test_bad_options_write_nothing(model, tmp_path, options, message):
    with pytest.raises(DusknetError, match=message):
        model.export(tmp_path / "m.onnx", **options)
    assert not (tmp_path / "m.onnx").exists()


@pytest.mark.parametrize(
    ("table", "key", "wrong", "output"),
    [(onnx_graph._SLOPES, "leaky", 0.2, "layer_4"), (onnx_graph._FUNCTIONS, "exp", "Abs", "output0")],
)
@pytest.mark.parametrize("layout", ["yolo", "nms"])
def test_a_file_that_disagrees_is_not_put_in_place(model, tmp_path, monkeypatch, table, key, wrong, output, layout):
    earlier = model.export(tmp_path / "m.onnx").path.read_bytes()
    monkeypatch.setitem(table, key, wrong)
    with pytest.raises(DusknetError, match=f"{output} differs"):
        model.export(tmp_path / "m.onnx", layout=layout)
    assert (tmp_path / "m.onnx").read_bytes() == earlier


def test_weights_past_float16_are_refused_as_half(model, tmp_path):
    next(array for array in model.parameters.values() if array.ndim == 4)[0] *= 1e7
    with pytest.raises(DusknetError, match="leave out --half"):
        model.export(tmp_path / "m.onnx", half=True)


def test_how_the_model_runs_does_not_change_the_file(model, tmp_path):
    files = (tmp_path / "net.cfg", tmp_path / "net.weights")
    others = (dusknet.load(*files, precision="fast"), dusknet.load(*files, engine="torch"))
    assert len({each.export(tmp_path / "m.onnx").path.read_bytes() for each in (model, *others)}) == 1


def test_a_recurrent_network_is_unrolled_for_a_fixed_batch_and_keeps_its_state(tmp_path):
    model = dusknet.load(*write_model(tmp_path, "[rnn] output=4 hidden=4", width=1, height=1, net="time_steps=3"))
    x = noise(6, 3, 1, 1)
    (wanted,) = model.forward(x, steps=3)
    state = {name: array.copy() for name, array in model.runner.state.items()}
    session = onnxruntime.InferenceSession(model.export(tmp_path / "m.onnx", batch=2).path)
    assert session.get_inputs()[0].shape == [6, 3, 1, 1]
    assert_close(session.run(None, {"input": x})[0], wanted)
    np.testing.assert_equal(model.runner.state, state)
    with pytest.raises(DusknetError, match="recurrent"):
        model.export(tmp_path / "m.onnx", int8=tmp_path)

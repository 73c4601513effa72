import numpy as np
import onnxruntime
import pytest

from dusknet.export.nms import BOXES, CANDIDATES, ROUNDS, survivors
from dusknet.export.onnx_graph import to_onnx
from dusknet.graph.ops import BATCH, Input
from dusknet.graph.tensor import Tensor
from dusknet.inference.postprocess import Candidates
from dusknet.layers.decoder import Rows
from dusknet.layers.head import fields


def check(table, threshold=0.25, limit=0.45, exponent=None):
    """Compares the graph with the native NMS on a batch of rows of box and scores. Returns the survivors' counts."""
    table, counts = table.astype(np.float32), []
    x = Tensor(Input("input"), shape=(BATCH, *table.shape[1:]))
    proto = to_onnx({"y": survivors(fields(x, 0, 4), fields(x, 4), threshold, limit, exponent)}, x, {}, {})
    (results,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"input": table})
    for rows, got in zip(table, results, strict=True):
        candidates = Candidates.among(Rows(rows[:, :4], None, rows[:, 4:]), threshold)
        best = candidates.where(np.argsort(-candidates.scores)[:CANDIDATES])
        wanted = np.column_stack(best.after_nms(limit, exponent))[:BOXES]
        assert np.array_equal(got[: len(wanted)], wanted)
        assert not got[len(wanted) :].any()
        counts.append(len(wanted))
    return counts


def scattered(rows, classes):
    random = np.random.default_rng(0)
    table = random.random((3, rows, 4 + classes))
    table[..., 2:4] = table[..., 2:4] * 0.3 + 0.1
    table[1, :, 4:] *= 0.3
    table[2, :, 4:] *= 0.2
    return table


@pytest.mark.parametrize(("rows", "classes"), [(1, 1), (100, 1), (150, 3), (900, 2)])
@pytest.mark.parametrize(("limit", "exponent"), [(0.45, None), (0.45, 0.6), (0.1, 1.0), (0, None)])
def test_each_picture_gets_the_greedy_result(rows, classes, limit, exponent):
    many, _, none = check(scattered(rows, classes), limit=limit, exponent=exponent)
    assert (many > rows // 20 or rows == 1, none) == (True, 0)


def test_a_chain_in_which_each_box_beats_the_next():
    step = np.arange(ROUNDS + 1)
    table = np.column_stack([step * 0.02, *[np.full(len(step), 0.1)] * 3, 0.9 - step * 0.01])
    assert check(table[None]) == [ROUNDS // 2 + 1]


def test_boxes_without_area_beat_nothing():
    assert check(np.array([[[0.5, 0.5, 0, 0, 0.9], [0.5, 0.5, 0, 0, 0.8]]]), exponent=0.6) == [2]

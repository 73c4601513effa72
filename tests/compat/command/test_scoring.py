"""detector map, valid and recall."""

import json
import re
from pathlib import Path

MODEL = "obj.data net.cfg net.weights"


def test_map_valid_and_recall(darknet):
    out = darknet(f"detector map {MODEL} -points 101 -iou_thresh 0.3").out
    assert "unique_truth_count = 3  \n" in out
    assert re.search(r"class_id = 1, name = dog, ap = \d+\.\d\d%   \t \(TP = \d+, FP = \d+\) \n", out)
    assert re.search(
        r"30 %, used 101 Recall-points \n mean average precision \(mAP@0.30\) = 0\.\d{6}, or [\d.]+ % \n", out
    )
    darknet(f"detector valid {MODEL}")
    assert re.match(r"7_cat( \d+\.\d{6}){5}\n", Path("results/comp4_det_test_dog.txt").read_text())
    Path("obj.data").write_text(Path("obj.data").read_text() + "eval=coco")
    darknet(f"detector valid {MODEL}")
    assert {(e["image_id"], e["category_id"]) for e in json.loads(Path("results/coco_results.json").read_text())} == {
        (7, 1),
        (7, 2),
        (8, 1),
        (8, 2),
    }
    assert re.match(
        r"    0 +\d     2\tRPs/Img: [\d.]+\tIOU: [\d.]+%\tRecall:[\d.]+%\n", darknet(f"detector recall {MODEL}").err
    )


def test_classes_that_differ_only_in_case_get_a_file_each(darknet):
    Path("obj.names").write_text("a/b\nA:B")
    darknet(f"detector valid {MODEL} -out x_")
    assert {path.name for path in Path("results").glob("*.txt")} == {"x_a_b_0.txt", "x_A_B_1.txt"}


def test_an_unsupported_results_format_is_refused(darknet):
    Path("obj.data").write_text(Path("obj.data").read_text() + "eval=kitti")
    assert "obj.data:6: eval=kitti is not supported" in darknet(f"detector valid {MODEL}", 1).err

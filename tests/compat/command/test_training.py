"""detector train."""

import re
from pathlib import Path

from PIL import Image

from support import DETECTOR, write_cfg

MODEL = "obj.data net.cfg net.weights"


def test_train_resume_and_nothing_left(darknet):
    write_cfg(".", DETECTOR, 64, 48, net="batch=2 max_batches=3").rename("net.v2.cfg")
    result = darknet("detector train obj.data net.v2.cfg -map -dont_show")
    assert re.search(
        r"\n 3: [\d.]+, [\d.]+ avg loss, 0.001000 rate, [\d.]+ seconds, 6 images, 0.000000 hours left\n", result.out
    )
    assert "New best mAP!" in result.out
    assert f"Saving weights to {Path('backup/net_final.weights')}" in result.err
    assert Path("chart_net.png").exists()
    saved = {path: path.stat().st_mtime_ns for path in Path("backup").glob("*.weights")}
    assert "-clear" in darknet("detector train obj.data net.v2.cfg backup/net_final.weights").out
    assert "-overwrite" in darknet("detector train obj.data net.v2.cfg backup/net_final.weights -clear", 1).err
    assert {path: path.stat().st_mtime_ns for path in saved} == saved


def test_a_project_as_darkmark_writes_it(darknet, tmp_path):
    keys = "use_cuda_graph=0 flip=0 mosaic=0 cutmix=0 mixup=0 max_chart_loss=4.000000 angle=0 show_receptive_field=1"
    steps = "policy=steps steps=3,4 scales=0.2,0.1 batch=2 subdivisions=1 max_batches=4"
    write_cfg(".", f"{DETECTOR} counters_per_class=1,2", 64, 48, net=f"{keys} {steps}").rename("pets.cfg")
    paths = {"train": "list.txt", "valid": "list.txt", "names": "obj.names", "backup": ""}
    Path("pets.data").write_text("classes = 2\n" + "".join(f"{k} = {tmp_path / v}\n" for k, v in paths.items()))
    Path("chart.png").write_bytes(b"the C program's")
    line = "detector train -verbose -show_imgs -dont_show -map -gpus 0 pets.data pets.cfg --save-weights 2"
    assert "pets.cfg" not in darknet(f"{line} net.weights -clear").err
    assert {path.stem for path in Path().glob("pets_*.weights")} == {
        f"pets_{x}" for x in (2, 4, "best", "last", "final")
    }
    assert Path("chart.old.png").read_bytes() == b"the C program's"
    assert Image.open("chart.png").size == Image.open("chart_pets.png").size
    assert "pets_last.weights as the weights" in darknet(line, 1).err


def test_a_chart_that_cannot_be_written_does_not_end_the_run(darknet):
    write_cfg(".", DETECTOR, 64, 48, net="batch=2 max_batches=2")
    Path("chart.png").mkdir()
    assert "warning: chart.png" in darknet("detector train obj.data net.cfg -backup elsewhere -mjpeg_port 0").err
    assert Path("elsewhere/net_final.weights").exists()
    assert Path("chart_net.png").exists()


def test_the_flags_that_trainings_messages_suggest_work_as_typed(darknet):
    for iterations in (2, 3):
        write_cfg(".", DETECTOR, 64, 48, net=f"batch=2 max_batches={iterations}")
        out = darknet("detector train obj.data net.cfg --backup elsewhere --resume").out
    assert re.findall(r"^ (\d): ", out, re.MULTILINE) == ["3"]

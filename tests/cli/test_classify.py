"""`dusknet classify`, as typed."""

from pathlib import Path

from PIL import Image

import dusknet
from dusknet import cli

from support import photo, write_model


def test_each_picture_gets_its_best_classes_and_other_sources_are_named(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path, "[conv] filters=2 [avgpool] [softmax]")
    Path("net.names").write_text("x\ny\n")
    Image.fromarray(photo()).save("b.png")
    name, share = dusknet.load("net.weights").classify("b.png")[0]
    assert cli.run("classify gone.png b.png rtsp://me:pw@127.0.0.1/a --weights net.weights --top 1".split()) == 1
    out, err = capsys.readouterr()
    assert out == f"b.png: {name} {share:.1%}\n"
    assert err.splitlines()[1] == "error: rtsp://127.0.0.1/a: classify takes only picture files"

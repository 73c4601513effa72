"""detector demo."""

import json
from pathlib import Path

import av
import pytest

from support import write_video

MODEL = "obj.data net.cfg net.weights"


@pytest.mark.parametrize(
    "flags", ["-out_filename out.avi -ext_output", "-out_filename out.mp4 -avgframes 3 -dontdraw_bbox"]
)
def test_demo(darknet, flags):
    write_video("in.mp4", [0, 0.04, 0.08])
    outputs = "-prefix still -json_file_output r.json -mjpeg_port 0 -json_port 0"
    out = darknet(f"detector demo {MODEL} in.mp4 -dont_show {outputs} {flags}").out
    assert out.count("Objects:\n") == out.count("AVG_FPS:") == len(json.loads(Path("r.json").read_text())) == 3
    with av.open(flags.split()[1]) as container:
        assert len(list(container.decode(video=0))) == 3
    assert Path("still_00000003.jpg").exists()
    assert "this is the input" in darknet(f"detector demo {MODEL} in.mp4 -dont_show -out_filename in.mp4", 1).err

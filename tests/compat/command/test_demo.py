"""`darknet detector demo`."""

import json
from pathlib import Path

import av
import pytest
from videos import encoded, playable_frames, send, send_mjpeg, serving

from support import photo, write_video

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


def test_a_live_run_replaces_nothing_of_an_earlier_one(darknet):
    with serving(send_mjpeg) as address:
        line = f"detector demo {MODEL} {address} -dont_show -time_limit_sec 1 -thresh 1 -out_filename out.mp4"
        darknet(f"{line} -json_file_output r.json")
        earlier = Path("out.mp4").read_bytes()
        assert "choose another name" in darknet(f"{line} -json_file_output r.json", 1).err
        assert "this recording is out-2.mp4" in darknet(line).err
    assert Path("out.mp4").read_bytes() == earlier
    assert len(playable_frames("out.mp4")) == len(json.loads(Path("r.json").read_text()))


def test_classes_can_be_skipped(darknet):
    write_video("in.mp4", [0])
    line = f"detector demo {MODEL} in.mp4 -benchmark_layers -thresh 0.01"
    assert "cat: " in darknet(line).out
    out = darknet(f"{line} -skip_classes 0").out
    assert ("cat: " in out, "dog: " in out) == (False, True)


def test_what_is_not_one_video_is_refused(darknet):
    assert "takes one video" in darknet(f"detector demo {MODEL} list.txt", 1).err
    with serving(lambda request: send(request, encoded(photo()))) as address:
        assert "this is a picture" in darknet(f"detector demo {MODEL} {address} -dont_show", 1).err

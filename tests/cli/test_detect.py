"""`dusknet detect`, as typed."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from videos import SECRET, camera_that_goes_away, encoded, playable_frames, send, send_mjpeg, serving, visible_files

import dusknet
from dusknet import cli
from dusknet.cli import annotated
from dusknet.vision.video import watching

from support import photo, write_detector, write_video

NAMES = ['[bold]"猫"\\', "dog\x1b[2J"]
TIMES = [0, 0.04, 0.08, 0.3, 0.34, 1.0]


@pytest.fixture
def detect(tmp_path, monkeypatch, capsys):
    """Runs in a folder with net.cfg, net.weights, net.names, a.png and b.png."""
    monkeypatch.chdir(tmp_path)
    write_detector(tmp_path)
    Path("net.names").write_text("\n".join(NAMES), encoding="utf-8")
    write_pictures("a.png", "b.png")

    def detect(line, expect=0):
        assert cli.run(["detect", *line.split(), "--weights", "net.weights"]) == expect, capsys.readouterr().err
        return capsys.readouterr()

    return detect


def write_pictures(*names):
    for seed, path in enumerate(map(Path, names)):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo(seed=seed)).save(path)


def results():
    return json.loads(Path("r.json").read_text())


def test_it_draws_and_says_where(detect):
    out = detect("a.png").out
    assert NAMES[0] in out
    assert "\x1b" not in out
    assert out.endswith(f"Annotated: {Path('predictions/a.png')}\n")
    assert Image.open("predictions/a.png").size == (80, 60)


def test_json_is_darknets_and_a_bad_source_spoils_only_itself(detect):
    Path("bad.jpg").write_text("not a picture")
    result = detect("a.png bad.jpg gone.mp4 b.png none*.jpg --json r.json", expect=1)
    assert [line.split(":")[1].strip() for line in result.err.splitlines()] == ["none*.jpg", "bad.jpg", "gone.mp4"]
    first, second = results()
    assert (first["frame_id"], first["filename"], second["frame_id"], second["filename"]) == (1, "a.png", 4, "b.png")
    found = dusknet.load("net.weights").detect("a.png")
    box = dict(zip(["center_x", "center_y", "width", "height"], found.relative[0], strict=True))
    assert len(first["objects"]) == len(found)
    assert first["objects"][0] == {
        "class_id": found.class_id[0],
        "name": NAMES[found.class_id[0]],
        "relative_coordinates": pytest.approx(box, abs=1e-6),
        "confidence": pytest.approx(found.confidence[0], abs=1e-6),
        "box": pytest.approx(dict(zip(["left", "top", "right", "bottom"], found.xyxy[0], strict=True)), abs=0.01),
    }
    assert not Path("predictions").exists()
    assert json.loads(detect("a.png --json -").out) == [first]


def test_classes_that_darknet_hides_are_not_printed_drawn_or_written(detect):
    Path("net.names").write_text("dont_show_cat\ndog\n")
    found = dusknet.load("net.weights").detect("a.png")
    dogs = found[found.class_id == 1]
    assert 0 < len(dogs) < len(found)
    assert "dont_show" not in detect("a.png --json r.json --out out").out
    assert [entry["name"] for entry in results()[0]["objects"]] == ["dog"] * len(dogs)
    assert np.array_equal(Image.open("out/a.png"), dogs.draw("a.png"))


def test_shards_share_the_sources_and_their_numbers(detect):
    for shard in ("0/2", "1/2"):
        detect(f"a.png b.png --shard {shard} --json r.json --out out")
    assert visible_files("out") == ["0-of-2/a.png", "1-of-2/b.png"]
    assert json.loads(Path("r.1-of-2.json").read_text())[0]["frame_id"] == 2
    with pytest.raises(SystemExit):
        detect("a.png --shard 2/2")


def test_show_serves_the_view_and_writes_nothing(detect):
    assert "Live view: http://127.0.0.1:" in detect("a.png --show").err
    assert not Path("predictions").exists()


def test_the_first_picture_that_cannot_be_saved_ends_the_run_and_spoils_no_other(detect, monkeypatch):
    def save(picture, path, real=annotated.save_picture, **options):
        if path.stem >= "3":
            raise dusknet.DusknetError(f"{path.name}: the disk is full")
        time.sleep(0.05)
        real(picture, path, **options)

    monkeypatch.setattr(annotated, "save_picture", save)
    write_pictures(*(f"in/{seed}.png" for seed in range(9)))
    (line,) = detect("in --threads 3", expect=1).err.splitlines()
    assert "3.png: the disk is full" in line
    assert visible_files("predictions") == ["0.png", "1.png", "2.png"]
    model = dusknet.load("net.weights")
    for seed in range(3):
        assert np.array_equal(
            Image.open(f"predictions/{seed}.png"), model.detect(photo(seed=seed)).draw(photo(seed=seed))
        )


def test_copies_keep_their_subfolders(detect):
    write_pictures("in/mon/a.png", "in/tue/a.png", "in/tue/late/a.bmp")
    write_video("in/tue/a.mkv", TIMES)
    detect(f"in/tue/**/* {Path('in/mon').absolute()} --out out")
    assert visible_files("out") == ["mon/a.png", "tue/a.mp4", "tue/a.png", "tue/late/a.jpg"]


def test_finding_a_free_name_takes_no_longer_as_names_fill(detect, monkeypatch):
    looked_at, identity = [], annotated._identity
    monkeypatch.setattr(annotated, "_identity", lambda path: looked_at.append(path) or identity(path))
    detect("a.png " * 40 + "--threshold 1")
    assert len(visible_files("predictions")) == 40
    assert len(looked_at) <= 3 * 40


def test_outputs_replace_only_unchanged_earlier_results(detect):
    Path("a-2.png").write_text("somebody's file")
    Path("result.json").write_text('[\n{\n "frame_id":1, \n "filename":"a.png", \n "objects": [ \n ] \n}\n]')
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for _ in range(2):
        detect("a.png a.png --out .")
        assert set(Path().glob("[!.]*")) - set(before) == {Path("a-3.png"), Path("a-4.png")}
    before[Path("a-3.png")] = Path("a-3.png").read_bytes()
    detect("a-3.png --out .")
    for victim in ("a.png", "net.cfg", "result.json"):
        assert "choose another name" in detect(f"b.png --json {victim}", expect=1).err
    assert {path: path.read_bytes() for path in before} == before


def test_a_snapshot_is_never_replaced_and_its_name_holds_no_secret(detect):
    with serving(lambda request: send(request, encoded(photo()))) as address:
        for _ in range(2):
            assert SECRET not in detect(f"{address}/door.jpg?key={SECRET}").out
    assert len(names := visible_files("predictions")) == 2
    assert all("door" in name and name.endswith(".jpg") and SECRET not in name for name in names)


def test_an_annotated_video_keeps_its_timing_and_stands_upright(detect):
    write_video("turned.mov", TIMES, rotation=90)
    write_video("turned.mp4", TIMES[:2])
    for _ in range(2):
        detect("turned.mov turned.mp4 --out . --json r.json --threshold 1")
    assert sorted(path.name for path in Path().glob("*.mp4")) == ["turned-2.mp4", "turned-3.mp4", "turned.mp4"]
    frames = playable_frames("turned-2.mp4")
    assert [frame.time for frame in frames] == pytest.approx(TIMES, abs=1e-3)
    pixels = frames[0].to_ndarray(format="rgb24")
    assert pixels.shape == (64, 48, 3)
    assert pixels[-4, 4].min() > 200  # the white corner, turned anticlockwise
    assert [entry["time"] for entry in results()] == TIMES + TIMES[:2]


@pytest.mark.filterwarnings("ignore:.*reconnecting")
def test_each_run_on_a_camera_adds_a_recording(detect, monkeypatch):
    monkeypatch.setattr(watching, "_SECONDS_TO_GIVE_UP", 0)
    monkeypatch.setattr(watching, "_SECONDS_BETWEEN_TRIES", 0.2)
    for _ in range(2):
        with serving(camera_that_goes_away()) as address:
            assert "door-20" in detect(f"{address}/door --out out --show", expect=1).out
    assert [bool(playable_frames(Path("out", name))) for name in visible_files("out")] == [True, True]


@pytest.mark.skipif(os.name == "nt", reason="needs signals")
@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_two_cameras_recordings_and_json_outlast_the_process_and_the_next_run(detect, name):
    def seconds_so_far():
        lines = Path("r.json").read_text().splitlines()[1:-2] if Path("r.json").exists() else []
        return {entry["filename"]: entry["time"] for entry in (json.loads(line.rstrip(",")) for line in lines)}

    with serving(send_mjpeg) as address:
        line = f"detect {address}/{SECRET}1 {address}/{SECRET}2 --weights net.weights --out out --json r.json"
        with subprocess.Popen(
            [sys.executable, "-m", "dusknet", *line.split(), "--threshold", "1"],
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        ) as process:
            while process.poll() is None and sum(seconds > 1.5 for seconds in seconds_so_far().values()) < 2:
                time.sleep(0.05)
            process.send_signal(getattr(signal, name))
    assert process.returncode == (130 if name == "SIGHUP" else -9)
    first, second = (playable_frames(Path("out", file)) for file in visible_files("out"))
    assert min(first[-1].time, second[-1].time) > 0.5
    assert name == "SIGKILL" or len(first + second) == pytest.approx(len(results()), abs=1)
    assert SECRET not in str([results(), visible_files("out")])
    assert "choose another name" in detect("a.png --json r.json", expect=1).err

"""The automatic validation split, and a run's lists of it."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from dusknet.data.discovery import open_dataset
from dusknet.data.splits import list_path, with_saved_lists, with_validation
from dusknet.data.survey import Survey

from sample_data import BOX, write


def add(name, scene, shift=0, class_id=0):
    """A picture of a random scene, as a camera that has panned by `shift` pixels sees it."""
    coarse = np.random.default_rng(scene).integers(0, 256, (6, 12, 3), np.uint8)
    view = Image.fromarray(coarse).resize((256, 96), Image.Resampling.BICUBIC).crop((shift, 0, shift + 128, 96))
    view.save(write(f"{name}.txt", f"{class_id}{BOX[1:]}").with_suffix(".jpg"))


def opened(folder="set"):
    write(f"{folder}/classes.txt", "common\nrare\nunique")
    return open_dataset(folder)


def stems(data, split):
    return {picture.stem for picture in data.pictures(split)}


def test_the_split_has_every_class_spares_the_test_and_outlasts_new_pictures():
    for number in range(100):
        add(f"set/train/{number}", number, class_id={3: 1, 4: 1, 5: 2}.get(number, 0))
    add("set/test/held", 1000)
    data, note = with_validation(opened())
    train, valid = stems(data, "train"), stems(data, "valid")
    assert (train | valid, train & valid, stems(data, "test")) == (set(map(str, range(100))), set(), {"held"})
    assert 10 <= len(valid) <= 25 and len(valid & {"3", "4"}) == 1 and "5" in train
    assert f"{len(valid)} of the 100" in note and note.endswith("unique")
    assert {sample.path.stem for sample in data.detector_samples("valid", 3)} == valid
    for number in range(100, 150):
        add(f"set/train/{number}", number)
    grown, _ = with_validation(opened())
    assert stems(grown, "train") > train
    assert len(valid - stems(grown, "valid")) <= 1  # one that only topped the split up to its least size
    assert with_validation(grown) == (grown, None)


def test_the_frames_of_a_video_and_the_copies_of_a_picture_stay_together():
    for scene in range(12):
        for frame in range(8):
            add(f"set/{scene}_{frame}", scene, shift=2 * frame)
        for copy in range(2):
            add(f"set/p{scene}_jpg.rf.{copy}", 100 + 2 * scene + copy)
    data, _ = with_validation(opened())
    train, valid = ({stem.split("_")[0] for stem in stems(data, split)} for split in ("train", "valid"))
    assert valid and not train & valid


def test_a_single_video_gives_its_end():
    for frame in range(20):
        add(f"set/frame{frame}", 0, shift=frame)
    data, note = with_validation(opened())
    assert stems(data, "valid") == {"frame17", "frame18", "frame19"} and "flatter" in note


def test_warnings_outlast_the_split_and_count_once():
    for number in range(20):
        add(f"set/{number}", number)
    Path("set/0.jpg").unlink()
    Path("set/1.txt").unlink()
    survey = Survey(with_validation(opened())[0], None, ["train", "valid"], 1)
    assert [len(examples) for kind, examples in survey.warnings.items() if "label file" in kind] == [1, 1]


def test_one_picture_is_not_split():
    add("set/a", 0)
    data, note = with_validation(opened())
    assert data.splits == ("train",) and "too few" in note


def test_saved_lists_follow_the_dataset_and_no_other():
    for number in range(30):
        add(f"set/{number}", number)
        add(f"other/{number}", 100 + number)
    data, _ = with_validation(opened())
    cfg = Path("run/net.cfg")
    for split in data.splits:
        write(list_path(cfg, split), "\n".join(str(picture.absolute()) for picture in data.pictures(split)))
    assert with_saved_lists(opened("other"), cfg) is None
    shutil.move("set", "moved")
    for number in range(30, 60):
        add(f"moved/{number}", number)
    assert stems(with_validation(opened("moved"), saved=cfg)[0], "valid") == stems(data, "valid")

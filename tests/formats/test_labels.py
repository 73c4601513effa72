"""YOLO label files."""

import random

import pytest

from dusknet import DusknetError
from dusknet.formats.labels import read_labels

from sample_data import write


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.25 0.125 1",
        "\ufeff\r\n 1\t.5  2.5e-1 0.125 1.0 \r\n\r\n",
        "1 0,5 0,25 0,125 1",
        "1,0.5,0.25,0.125,1",
        "1, 0.5, 0.25, 0.125, 1",
        "1;0,5;0,25;0,125;1\n;;;;",
        "1.0 0.5 0.25 0.125 1 0.93",
    ],
)
def test_labels_as_tools_write_them(tmp_path, text):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert read_labels(tmp_path / "a.txt", 2).tolist() == [[1, 0.5, 0.25, 0.125, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 0.5 0.5 0.1", "expected class"),
        ("dog 0.5 0.5 0.1 0.1", "expected class"),
        ("1 nan 0.5 0.1 0.1", "expected class"),
        ("1,0,5,0,5,0,1,0,1", "expected class"),
        ("0.5 0.5 0.1 0.1 1", "comes first"),
        ("2 0.5 0.5 0.1 0.1", "count from 0"),
        ("1 320 200 40 50", "divide pixels"),
        ("1 0.5 0.5 -0.1 0.1", "width is negative"),
        ("1 320 200 40 -50", "height is negative"),
        ("1 1.2 0.5 0.1 0.1", "centre is outside"),
        ("1 0.5 0.5 0.1 0.1 87", "confidence"),
        ("1 10 10 50 10 30 60", "pixels"),
    ],
)
def test_wrong_labels_are_named_with_their_line(tmp_path, row, message):
    (tmp_path / "a.txt").write_text(f"0 0.5 0.5 0.1 0.1\n{row}\n")
    with pytest.raises(DusknetError, match=rf"a\.txt:2: .*{message}"):
        read_labels(tmp_path / "a.txt", 2)


def test_any_line_gives_a_box_in_range_or_an_error(tmp_path):
    words = ["0", "1", "0.5", "0.5", "0.25", "-0.1", "1e999", "0,5", "nan", "", ";", "7"]
    draw, errors = random.Random(0), []
    lines = [" ".join(draw.choices(words, k=draw.randint(4, 7))) for _ in range(5000)]
    labels = read_labels(write(tmp_path / "a.txt", "\n".join(lines)), 2, errors.append)
    assert len(labels) and errors
    assert set(labels[:, 0]) == {0, 1}
    assert labels.min() >= 0 and labels.max() <= 1

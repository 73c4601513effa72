"""No command loses a file that is not its own."""

from pathlib import Path

import pytest

from dusknet.compat import command

MODEL = "obj.data net.cfg net.weights"
ANCHORS = "detector calc_anchors obj.data -num_of_clusters 2 -show"


@pytest.mark.parametrize(
    ("line", "name"),
    [
        (f"detector test {MODEL} 7_cat.png -dont_show", "predictions.jpg"),
        (f"detector valid {MODEL}", "results/comp4_det_test_dog.txt"),
        (ANCHORS, "anchors.txt"),
        (ANCHORS, "counters_per_class.txt"),
        (ANCHORS, "cloud.png"),
    ],
)
def test_a_file_under_a_fixed_name_is_set_aside(darknet, line, name):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    olds = {path.with_stem(f"{path.stem}.old"): b"the C program's", path.with_stem(f"{path.stem}.old1"): b"edited"}
    for old, content in olds.items():
        path.write_bytes(content)
        (warning,) = darknet(line).err.splitlines()
        assert f"kept as {old}" in warning
        assert path.read_bytes() != content
    assert not darknet(line).err
    assert {old: old.read_bytes() for old in path.parent.glob("*.old*")} == olds


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("partial net.cfg net.weights other.weights 1", "other.weights"),
        (f"detector test {MODEL} 7_cat.png -out result.json", "result.json"),
        (f"detector test {MODEL} 7_cat.png -log output.log", "output.log"),
        (f"detector valid {MODEL} -out mine_", "results/mine_dog.txt"),
    ],
)
def test_a_file_that_the_user_names_is_refused_unless_it_is_dusknets(darknet, line, name):
    path, content = Path(name), b'[\n{\n "frame_id":1'
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    (error,) = darknet(line, 1).err.splitlines()
    assert str(path) in error
    assert path.read_bytes() == content
    path.unlink()
    darknet(line)
    darknet(line)


def test_a_log_takes_the_output_and_the_errors_and_grows(darknet):
    assert not darknet(f"detector test {MODEL} 7_cat.png -log logs/output.log").out
    first = Path("logs/output.log").read_text()
    assert "Predicted in" in first
    error = darknet("detector test obj.data gone.cfg net.weights -log logs/output.log", 1).err
    assert "gone.cfg" in error
    assert Path("logs/output.log").read_text() == f"{first}{first.splitlines()[0]}\n{error}"


def test_a_log_on_a_full_disk_leaves_the_output_on_the_terminal(darknet, monkeypatch):
    monkeypatch.setattr(command.outputs, "open_log", lambda _: Path("list.txt").open("rb"))  # noqa: SIM115
    assert "Floating Point Operations" in darknet("ops net.cfg -log output.log").out

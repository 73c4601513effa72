import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dusknet import DusknetError
from dusknet.formats import manifest
from dusknet.formats.outputs import check_replaceable, is_replaceable, record, writing

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and /dev")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text, **options):
    with writing(Path(name), **options) as draft:
        draft.write_text(text)
    return Path(name)


def names_in(folder="."):
    return [path.name for path in Path(folder).iterdir()]


def start_afresh():
    manifest._manifests.kept.clear()


@pytest.mark.parametrize("name", ["a.json", "new/folder/a b%20é.json", "x" * 255])
def test_an_unchanged_output_is_replaced(name):
    write(name, "first")
    start_afresh()
    assert write(name, "second").read_text() == "second"
    assert sorted(names_in(Path(name).parent)) == [manifest.NAME, Path(name).name]


@pytest.mark.parametrize(
    "make",
    [
        lambda: Path("a").write_text("mine"),
        lambda: write("a", "ours").write_text("mine"),
        lambda: write("a", "mine", reproducible=False),
        lambda: write("b", "mine").rename("a"),
        lambda: write("a", "mine").chmod(0o444),
    ],
    ids=["another's", "edited", "not reproducible", "renamed to keep it", "read-only"],
)
def test_any_other_file_stays(make):
    make()
    assert not is_replaceable(Path("a"))
    for attempt in (lambda: check_replaceable(Path("a")), lambda: write("a", "new")):
        with pytest.raises(DusknetError, match=r"^a: .*choose another name"):
            attempt()
    assert Path("a").read_text() == "mine"
    assert set(names_in()) <= {"a", manifest.NAME}


def test_an_empty_file_or_the_same_bytes_are_no_conflict():
    Path("empty").touch()
    Path("same").write_text("text")
    assert write("empty", "text").read_text() == write("same", "text").read_text() == "text"


def test_a_file_written_in_place_can_be_recorded():
    Path("a").write_text("text")
    record(Path("a"))
    assert is_replaceable(Path("a"))


def test_a_moved_folder_and_another_letter_case_keep_the_proof():
    write("old/a.jpg", "text")
    shutil.move("old", "new")
    assert is_replaceable(Path("new/a.jpg").rename("new/A.JPG"))


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "a folder"), ("file/a", "cannot write"), ("x" * 300, "cannot write")]
)
def test_a_name_that_no_file_can_have(name, cause):
    Path("file").touch()
    with pytest.raises(DusknetError, match=cause):
        write(name, "text")


def test_a_failed_write_leaves_the_earlier_output_replaceable():
    path = write("a", "good")
    with pytest.raises(DusknetError, match=r"^a: cannot write it: No space"), writing(path) as draft:
        draft.write_text("bro")
        raise OSError(28, "No space left on device")
    assert (path.read_text(), is_replaceable(path), len(names_in())) == ("good", True, 2)


@pytest.mark.parametrize(("reproducible", "kept"), [(True, {"mine"}), (False, {"mine", "recording"})])
def test_a_file_that_appears_during_the_work_stays(reproducible, kept):
    with pytest.raises(DusknetError), writing(Path("a.mp4"), reproducible=reproducible) as draft:
        draft.write_text("recording")
        Path("a.mp4").write_text("mine")
    assert {path.read_text() for path in Path().glob("a*.mp4")} == kept


@posix
def test_links_and_permissions_stay():
    write("store/a", "first").chmod(0o600)
    Path("link").symlink_to("store/a")
    assert write("link", "second").is_symlink()
    assert (Path("store/a").read_text(), Path("store/a").stat().st_mode & 0o777) == ("second", 0o600)


@posix
def test_pipes_and_standard_output_are_written_to(capfd):
    os.mkfifo("pipe")
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(Path("pipe").read_text)
        assert write("pipe", "text").is_fifo()
        assert received.result() == "text"
    record(Path("pipe"))
    assert names_in() == ["pipe"]
    print("before")
    write("/dev/stdout", "text\n")
    print("after")
    assert capfd.readouterr().out == "before\ntext\nafter\n"


def test_a_damaged_manifest_costs_only_its_damaged_entries():
    Path(manifest.NAME).write_bytes(b"\xff\0 junk\n" + b"0" * 64 + b"  cut-sho")
    write("a", "text")
    start_afresh()
    assert is_replaceable(Path("a"))


def test_rewriting_a_folder_takes_linear_work_and_bounded_space(monkeypatch):
    parsed, parse = [], manifest._parse
    monkeypatch.setattr(manifest, "_parse", lambda file: parsed.extend(entries := parse(file)) or entries)
    Path("foreign").write_text("mine")
    for run in range(8):
        start_afresh()
        for index in range(200):
            assert not is_replaceable(Path("foreign"))
            write(f"{index}.jpg", f"run {run}")
    assert len(parsed) < 10 * 8 * 200  # reading it for each file would take hundreds of entries a write
    assert Path(manifest.NAME).read_text().count("\n") < 5 * 200


def test_the_entries_of_deleted_outputs_are_dropped():
    write("kept", "text")
    for index in range(600):
        write(f"{index}.jpg", "text").unlink()
    start_afresh()
    assert Path(manifest.NAME).stat().st_size < 16384
    assert is_replaceable(Path("kept"))


def test_threads_and_processes_share_a_folder():
    script = """if True:
        import sys
        from concurrent.futures import ThreadPoolExecutor
        from pathlib import Path
        from dusknet.formats.outputs import writing
        def rewrite(index):
            for run in range(10):
                with writing(Path(f"{sys.argv[1]}{index}")) as draft:
                    draft.write_text(str(run))
        list(ThreadPoolExecutor(3).map(rewrite, range(30)))
    """
    processes = [subprocess.Popen([sys.executable, "-c", script, prefix]) for prefix in "ab"]
    assert [process.wait() for process in processes] == [0, 0]
    assert sum(map(is_replaceable, Path().glob("[ab]*"))) == 60
